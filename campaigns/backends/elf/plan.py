"""The inputs of a user's own firmware: a scheme's, or random bytes."""

from functools import lru_cache
from random import Random

from ladderlab import InputError, TargetError
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.simulation.cpu.labels import POINT, RANDOMNESS, SECRET
from ladderlab.tracesets.fingerprint import fingerprint
from ladderlab.tracesets.source import Inputs, Rows, as_rows


class ElfPlan(Plan):
    """Without a scheme no output is wrong, so the survey asks instead what the outputs follow."""

    def __init__(self, campaign: Campaign, variant: str) -> None:
        assert campaign.firmware
        self.table, self.call = campaign.firmware, campaign.firmware.call
        super().__init__(campaign, variant)
        self._answer = lru_cache(4)(self._compute_answer)

    def sample_secret(self, rng: Random) -> bytes:
        if self.campaign.scheme:
            return super().sample_secret(rng)
        return rng.randbytes(self.call.size("secret"))

    def sample_points(self, rng: Random, count: int, like: bytes | None = None) -> list[bytes]:
        if (size := self.call.size("point")) and self.campaign.scheme:
            return super().sample_points(rng, count, like)
        return [rng.randbytes(size) for _ in range(count)]

    def sample_randomness(self, rng: Random) -> bytes:
        return rng.randbytes(self.call.randomness_size)

    @property
    def output_size(self) -> int:
        return self.call.size("out")

    def like_pilot(self, count: int, fresh: int, purpose: object) -> Inputs:
        """Runs of neither class, in which the inputs with these labels are fresh."""
        rng, runs = self._rng(f"survey {purpose}"), range(count)
        points = self.sample_points(rng, count, self.point) if fresh & POINT else None
        return Inputs(
            0,
            as_rows([self.sample_secret(rng) if fresh & SECRET else self.secret for _ in runs]),
            as_rows(points or [self.point] * count),
            as_rows(
                [
                    self._next_randomness(rng) if fresh & RANDOMNESS else self.randomness
                    for _ in runs
                ]
            ),
        )

    def _compute_answer(self, secret: bytes, point: bytes) -> bytes:
        return self.scheme.shared_secret(secret, point) if point else self.scheme.public_key(secret)

    def check(self, inputs: Inputs, outputs: Rows) -> None:
        if not (self.campaign.scheme and outputs.size):  # a run that stops early has none
            return
        for secret, point, output in zip(inputs.secret, inputs.point, outputs, strict=True):
            given = secret.tobytes(), point.tobytes()
            if output.tobytes() != (answer := self._answer(*given)):
                own = self.campaign.fixed_secret is not None and given[0] == self.secret
                shown = fingerprint(self.secret) if own else given[0].hex()
                raise TargetError(
                    f"{self.call.function} does not compute {self.campaign.scheme}, and so gets "
                    f"no verdict. {self._diagnose(*given, output.tobytes())} For secret "
                    f"{shown:.128} and point {given[1].hex() or 'none':.128} it gave "
                    f"{output.tobytes().hex():.128}, not {answer.hex():.128}"
                )

    def _diagnose(self, secret: bytes, point: bytes, output: bytes) -> str:
        if not any(output):
            return 'Its output is all zeros: is "out" the right one of the arguments?'
        try:
            if output == self.scheme.shared_secret(point, secret):
                return 'It takes "secret" and "point" in the other order.'
        except InputError:
            pass
        return "Check the order of the arguments, and that they are little-endian."
