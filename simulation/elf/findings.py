"""Where inputs decided the branches, addresses or timing of a user's firmware."""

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
    """The dependences as JSON rows, which `FindingLog.merge` takes under the key "uses"."""
    return [
        [*d.site[:2], d.use, [site.address for site in d.callers], d.labels, d.varied]
        for d in dependences
    ]


def pack(mask: NDArray[np.bool_]) -> str:
    return b64encode(zlib.compress(np.packbits(mask).tobytes(), 1)).decode()


class FindingLog:
    """All findings of a campaign. Batches may be merged in any order, and more than once."""

    def __init__(self, samples: int) -> None:
        self.labels: dict[Finding, int] = {}
        self.varied: set[Finding] = set()  # those at which two runs really differed
        self.parted: set[int] = set()  # the branches at which the campaign's own runs split
        self.skipped = np.zeros(samples, bool)  # the samples that some run branched around
        self.strays = False  # whether a run executed what the pilot did not, inside the window

    def state(self) -> dict[str, Any]:
        return {
            "uses": [[*key, labels, key in self.varied] for key, labels in self.labels.items()],
            "parted": sorted(self.parted),
            "skipped": [[0, pack(self.skipped)]] if self.skipped.any() else [],
            "strays": self.strays,
        }

    def merge(self, state: Mapping[str, Any]) -> bool:
        """Add another log's `state`, or some of its keys. Returns whether anything was new."""
        before, grew = self._size(), False
        for address, instruction, use, callers, labels, varied in state.get("uses", ()):
            key = Finding(address, instruction, use, tuple(callers))
            self.labels[key] = self.labels.get(key, 0) | labels
            if varied:
                self.varied.add(key)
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
