"""Records as VISA scopes describe and send them."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab.acquisition.scopes.base import MissedTrigger, ScopeFault
from ladderlab.tracesets.source import TraceFormat

# A false trigger splits a gap in two, so one part is half of it at most. A busy host only
# lengthens gaps, so they are measured against the lower quartile.
SHORT_GAP = 0.6


@dataclass(frozen=True)
class Layout:
    """A whole record, as the scope describes it."""

    format: TraceFormat
    start: float  # seconds from the trigger to the first sample

    @property
    def trigger_sample(self) -> float:
        return -self.start * self.format.sample_rate

    def __str__(self) -> str:
        f = self.format
        return (
            f"{f.samples:,} {f.dtype} samples at {f.sample_rate:g} S/s from {self.start:g} s, "
            f"of {f.volts_per_code:g} V a code plus {f.volts_offset:g} V"
        )


@dataclass(frozen=True, eq=False)
class Records:
    codes: NDArray[Any]  # every record held, cut to the window
    times: NDArray[np.float64] | None = None  # of their triggers, in seconds
    stamp: object = None  # the first trigger by the scope's clock

    @property
    def fingerprint(self) -> int | None:
        """A hash to detect stale records. None for a flat one without a stamp, which may recur."""
        first = self.codes[:1]
        if self.stamp is None and (first.size == 0 or first.min() == first.max()):
            return None
        return hash((self.stamp, first.tobytes()))


class GapCheck:
    """Finds a false trigger by its short gap. The count misses it if a real trigger is lost too."""

    def __init__(self, least: float | None) -> None:
        self._least = least
        self._recent: deque[float] = deque(maxlen=256)

    def __call__(self, times: NDArray[np.float64]) -> None:
        gaps, least = np.diff(times), self._least
        if not len(gaps):
            return
        self._recent.extend(gaps)
        if least is None:
            least = SHORT_GAP * float(np.quantile(self._recent, 0.25, method="higher"))
        if gaps.min() < least:
            raise MissedTrigger(
                f"two triggers came {gaps.min():.3g} s apart, so one was false; "
                "if runs can follow so closely, set trigger_gap below that"
            )


def rate_of(interval: float) -> float:
    """The sample rate, rounded to six digits because scopes report the interval imprecisely."""
    if not interval > 0:
        raise ScopeFault(f"the scope reports a sample interval of {interval:g} s")
    return float(f"{1 / interval:.6g}")


def paged(window: slice, most: int, read: Callable[[int, int], NDArray[Any]]) -> NDArray[Any]:
    """Read a window in pages. `read(first, count)` counts from 0, and may return fewer samples."""
    pages, at = [], window.start
    while at < window.stop:
        count = min(most, window.stop - at)
        pages.append(read(at, count)[:count])
        if not len(pages[-1]):
            raise ScopeFault(f"the scope sent no samples from number {at} on")
        at += len(pages[-1])
    return np.concatenate(pages)


def as_codes(data: bytes, dtype: str, count: int | None = None) -> NDArray[Any]:
    size = np.dtype(dtype).itemsize
    if len(data) % size or count not in (None, len(data) // size):
        raise ScopeFault(f"the scope sent {len(data):,} bytes, which are not its record's samples")
    return np.frombuffer(data, dtype)


def since_first(seconds_of_day: Sequence[float]) -> NDArray[np.float64]:
    return np.array([(second - seconds_of_day[0]) % 86_400 for second in seconds_of_day])
