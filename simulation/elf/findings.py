"""Where the runs of a user's firmware differed in more than their data, and what decided it."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ladderlab.simulation.cpu.taint import Dependence


class Finding(NamedTuple):
    """An instruction at which data decided a branch, an address or a time."""

    address: int
    instruction: str
    use: str
    callers: tuple[int, ...]  # the calls under way, innermost first


def uses(dependences: Iterable[Dependence]) -> list[Any]:
    """As `FindingLog.merge` takes them."""
    return [
        [*d.site[:2], d.use, [site.address for site in d.callers], d.labels, d.varied]
        for d in dependences
    ]


def pack(mask: NDArray[np.bool_]) -> str:
    return b64encode(zlib.compress(np.packbits(mask).tobytes(), 1)).decode()


class FindingLog:
    """Everything only grows, so a batch may be added twice, and batches in any order."""

    def __init__(self, samples: int) -> None:
        self.labels: dict[Finding, int] = {}
        self.varied: set[Finding] = set()  # where runs did differ
        self.parted: set[int] = set()  # the branches at which the campaign's own runs did
        self.skipped = np.zeros(samples, bool)  # by some run
        self.strays = False  # whether a run executed what the pilot did not, inside the window

    def state(self) -> dict[str, Any]:
        return {
            "uses": [[*key, labels, key in self.varied] for key, labels in self.labels.items()],
            "parted": sorted(self.parted),
            "skipped": [[0, pack(self.skipped)]] if self.skipped.any() else [],
            "strays": self.strays,
        }

    def merge(self, state: Mapping[str, Any]) -> bool:
        """Add any keys of another's `state`. True if there was something new."""
        before, grew = self._size(), False
        for address, instruction, use, callers, labels, varied in state.get("uses", ()):
            key = Finding(address, instruction, use, tuple(callers))
            self.labels[key] = self.labels.get(key, 0) | labels
            self.varied |= {key} if varied else set()
        self.parted |= set(state.get("parted", ()))
        self.strays |= state.get("strays", False)
        for at, text in state.get("skipped", ()):
            mask = np.unpackbits(np.frombuffer(zlib.decompress(b64decode(text)), np.uint8))
            known = self.skipped[at : at + len(mask)]
            mask = mask[: len(known)].view(bool)
            grew |= bool((mask & ~known).any())
            known |= mask
        return grew or self._size() != before

    def _size(self) -> tuple[int, ...]:
        counts = len(self.labels), sum(self.labels.values()), len(self.varied), len(self.parted)
        return *counts, self.strays
