"""One-pass sums from which the centred product of two samples gets its mean and variance."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ladderlab.analysis.kernels import compiled
from ladderlab.analysis.means_sums import ColumnSums
from ladderlab.analysis.moments import Floats
from ladderlab.analysis.threads import by_columns

_ROWS, _STRIP = 32, 512  # of a block that stays in the cache while every distance is added


@compiled
def _add_pairs(block: Floats, rows: int, left: int, width: int, sums: Floats) -> None:
    """Add the pairs whose first sample is in block[:, :width]. `rows` is a multiple of 4."""
    for distance in range(1, len(sums) + 1):
        n = min(width, sums.shape[2] - left - distance)
        if n <= 0:
            break
        s = sums[distance - 1]
        xy, xxy = s[0, left : left + n], s[1, left : left + n]
        xyy, xxyy = s[2, left : left + n], s[3, left : left + n]
        for i in range(0, rows, 4):
            x0, x1, x2, x3 = block[i], block[i + 1], block[i + 2], block[i + 3]
            y0, y1, y2, y3 = x0[distance:], x1[distance:], x2[distance:], x3[distance:]
            for j in range(n):
                a, b, c, d = x0[j] * y0[j], x1[j] * y1[j], x2[j] * y2[j], x3[j] * y3[j]
                xy[j] += (a + b) + (c + d)
                xxy[j] += a * x0[j] + b * x1[j] + c * x2[j] + d * x3[j]
                xyy[j] += a * y0[j] + b * y1[j] + c * y2[j] + d * y3[j]
                xxyy[j] += a * a + b * b + c * c + d * d


class PairSums:
    """For one class: Σxy, Σx²y, Σxy² and Σx²y² about the pivots, by distance - 1 and sample x."""

    def __init__(self, samples: int, distances: int, dtype: DTypeLike) -> None:
        self.columns = ColumnSums(samples, dtype)
        self.sums = np.zeros((distances, 4, samples))

    def add(self, tile: NDArray[Any], members: NDArray[np.intp]) -> None:
        """Add these rows of the tile."""
        if len(members) == 0:
            return
        if self.columns.count == 0:
            self.columns.begin(tile[members[:3]])
            self.columns.count = 0
        self.columns.count += len(members)
        distances, _, samples = self.sums.shape

        @np.errstate(all="ignore")
        def work(first: int, last: int) -> None:
            for left in range(first, last, _STRIP):
                width = min(_STRIP, last - left)
                span = slice(left, left + width + distances)
                pivots = self.columns.pivots[span].astype(np.float64)
                block = np.empty((_ROWS, len(pivots)))
                for top in range(0, len(members), _ROWS):
                    rows = members[top : top + _ROWS]
                    np.subtract(tile[rows, span], pivots, out=block[: len(rows)])
                    block[len(rows) :] = 0
                    self.columns.add_centred(block[:, :width], slice(left, left + width))
                    _add_pairs(block, -(-len(rows) // 4) * 4, left, width, self.sums)

        by_columns(work, samples, len(members) * samples * distances)

    def moved(self, distance: int, by: Floats) -> Floats:
        """The four sums of x + by[x] and y + by[y], by the binomial theorem."""
        n, x, y = self.columns.count, slice(None, -distance), slice(distance, None)
        s1, s2, a, b = self.columns.sums, self.columns.squares, by[x], by[y]
        xy, xxy, xyy, xxyy = self.sums[distance - 1, :, x]
        # Move x, and then y.
        xxy, xxyy = xxy + a * (2 * xy + a * s1[y]), xxyy + a * (2 * xyy + a * s2[y])
        xy, xyy = xy + a * s1[y], xyy + a * s2[y]
        x1, x2 = s1[x] + n * a, s2[x] + a * (2 * s1[x] + n * a)
        xyy, xxyy = xyy + b * (2 * xy + b * x1), xxyy + b * (2 * xxy + b * x2)
        return np.array([xy + b * x1, xxy + b * x2, xyy, xxyy])

    def merge(self, other: "PairSums") -> None:
        if other.columns.count:
            gap = self.columns.merge(other.columns)
            for distance in range(1, len(self.sums) + 1):
                self.sums[distance - 1, :, :-distance] += other.moved(distance, gap)
