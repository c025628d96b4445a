"""What the virtual instruments share: the probe's and trigger's cables, and injected faults."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from random import Random
from threading import Lock
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Pulse(Protocol):
    """One high period of the trigger, with the probe's signal around it."""

    @property
    def seconds(self) -> float: ...

    def volts(self, start: float, rate: float, count: int) -> NDArray[np.float32]:
        """Samples from `start` seconds after the rising edge; before it, if negative."""


class Cables:
    """A scope that is plugged in gets each pulse before the board reports the run's end."""

    def __init__(self) -> None:
        self.scope: Callable[[Pulse], None] = lambda pulse: None

    @contextmanager
    def plugged(self, scope: Callable[[Pulse], None]) -> Iterator[None]:
        before, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = before


class Faults:
    """Seeded faults by name. docs/scopes.md lists those that scopes know."""

    def __init__(self, rates: Mapping[str, float] | None = None, seed: int = 0) -> None:
        self.rates = dict(rates or {})
        self.struck: Counter[str] = Counter()
        self._rng, self._lock = Random(seed), Lock()

    def strikes(self, name: str) -> bool:
        with self._lock:
            hit = self._rng.random() < self.rates.get(name, 0)
            self.struck[name] += hit
            return hit

    def uniform(self, most: float) -> float:
        with self._lock:
            return self._rng.uniform(0, most)


class NoisyLine:
    """A serial line that, once it is spoilt, flips a bit in one of its next ten transfers."""

    def __init__(self, rng: Random) -> None:
        self._rng, self._left = rng, -1

    def spoil(self) -> None:
        self._left = self._rng.randint(1, 10)

    def carried(self, data: bytes) -> bytes:
        self._left -= bool(data)
        if self._left or not data:
            return data
        spoilt = bytearray(data)
        spoilt[self._rng.randrange(len(data))] ^= 1 << self._rng.randrange(8)
        return bytes(spoilt)
