"""False alarms far out in the tail, and missed leaks, by order and class size.

    uv run python benchmarks/calibrate.py

This derives `MINIMUM_CLASS`: per order, the least size from which on both stay within twice
their nominal rates, for every distribution, imbalance and level below. Misses on the sample with
two modes are also shown apart, because at order 2 its detectable effect is larger.

Such false-alarm rates are out of reach of plain Monte Carlo. Two-valued samples are enumerated.
For the others, each class is a multinomial histogram drawn from a mixture of distributions
tilted towards the tail, and weighted back by its likelihood ratio (importance sampling).
"""

import argparse
from itertools import product

import numpy as np
from harness import parse_arguments
from scipy import special, stats

from ladderlab.analysis import welch
from ladderlab.analysis.moments import ClassMoments

SIZES = (2, 5, 10, 20, 30, 50, 100, 200, 500, 1000, 2000, 5000)
IMBALANCES = (1, 1.2, 2, 5, 200)
LEVELS = (1e-7, 1e-9, 1e-12)  # per sample: α = 1e-5 over 100, 10^4 and 10^7 tests
TOLERANCE = 2  # times the nominal false-alarm rate
MISSES = 0.1  # twice the nominal 5%
CODES = np.arange(-24, 25.0)
SHAPES = {
    "Gaussian": stats.norm.pdf(CODES, 0, 4),
    "coarse": np.diff(stats.norm.cdf(np.arange(-24.5, 25), 0.2, 0.4)),
    "uniform": 1.0 * (abs(CODES) <= 8),
    "byte weight": stats.binom.pmf(CODES, 8, 0.5),
    "exponential": stats.expon.pdf(CODES, -24, 4),
    "two modes": stats.norm.pdf(CODES, -16, 1) + stats.norm.pdf(CODES, 16, 1),
    "glitches": 0.99 * stats.norm.pdf(CODES, -16, 2) + 0.01 * stats.norm.pdf(CODES, 12, 2),
}
TWO_VALUED = (0.5, 0.45, 0.35, 0.2, 0.1, 0.03, 0.01, 0.001)


def moments(histograms, values):
    count = int(histograms[0].sum())
    mean = histograms @ values / count
    centred, term, central = values - mean[:, None], histograms / count, {}
    term = term * centred
    for power in range(2, 7):
        term = term * centred
        central[power] = term.sum(axis=1)
    return ClassMoments(count, np.zeros_like(mean), mean, central)


def rates(fixed, random, weights, order, level):
    """Over the nominal rate: the rate at which plain Welch passes, and the rate of "leak"."""
    test = welch.welch(fixed, random, order)
    rows = np.flatnonzero(np.abs(test.t) > -special.ndtri(level / 2))
    test, weights = test.take(rows), weights[rows] / level
    plain = 2 * special.stdtr(test.degrees_of_freedom(), -np.abs(test.t)) < level
    leak = test.passes(level) & test.holds_up(level)
    return weights[plain].sum(), weights[leak].sum()


def enumerated(p, sizes, order, level):
    classes, weights = [], []
    for size in sizes:
        pmf = stats.binom.pmf(np.arange(size + 1), size, p)
        ones = np.flatnonzero(pmf > 1e-4 * level)
        # A very large class varies so little that some of its counts can stand for the others.
        step = 1 + len(ones) // 300 if size > 10 * sizes[0] else 1
        ones = ones[::step]
        classes.append(moments(np.stack([size - ones, ones], axis=1), np.array([0.0, 1.0])))
        weights.append(step * pmf[ones])
    i, j = np.indices([len(w) for w in weights]).reshape(2, -1)
    pairs = classes[0].take(i), classes[1].take(j)
    return rates(*pairs, weights[0][i] * weights[1][j], order, level)


def standard(y, pmf):
    return (y - pmf @ y) / np.sqrt(pmf @ (y - pmf @ y) ** 2)


def support(shape, order):
    """Values, their probabilities, and each value's standardised pull on this order's moment."""
    keep = shape > 1e-15 * shape.sum()
    values, pmf = CODES[keep], shape[keep] / shape[keep].sum()
    z = standard(values, pmf)
    influence = [z, z**2, z**3 - 3 * z - 1.5 * (pmf @ z**3) * z**2][order - 1]
    return values, pmf, standard(influence, pmf)


def sampled(shape, sizes, order, level, draws, rng):
    values, pmf, influence = support(shape, order)
    reach = -special.ndtri(level / 2) / np.sqrt(1 / sizes[0] + 1 / sizes[1])
    tilts = [np.zeros((2, len(values)))]
    for y, strength, sign in product((influence, standard(values, pmf)), (0.6, 1, 1.5), (1, -1)):
        u = sign * strength * reach * np.outer([1 / sizes[0], -1 / sizes[1]], y)
        # A self-normalised sum goes far by lacking outliers as well as by having them.
        tilts += [u - u**2 / 2, np.minimum(u, 1)]
    tilted = pmf * np.exp(np.maximum(tilts, -30))
    tilted /= tilted.sum(axis=2, keepdims=True)
    histograms = [
        np.concatenate([rng.multinomial(size, q[c], draws) for q in tilted])
        for c, size in enumerate(sizes)
    ]
    log_ratios = sum(h @ np.log(tilted[:, c] / pmf).T for c, h in enumerate(histograms))
    weights = np.exp(-special.logsumexp(log_ratios, axis=1)) / draws
    return rates(*(moments(h, values) for h in histograms), weights, order, level)


def missed(shape, size, order, level, rng):
    """How often a leak of the stated detectable effect stays under the threshold.

    The leak tilts the two classes apart. NaN if no tilt of this shape is so large an effect.
    """
    values, pmf, influence = support(shape, order)
    strengths = np.outer(np.geomspace(0.01, 5, 2000), np.clip(influence, -3, 3))
    classes = [special.softmax(np.log(pmf) + sign * strengths, axis=1) for sign in (1, -1)]
    exact = welch.welch(*(moments(1e9 * pmfs, values) for pmfs in classes), order)
    effects = np.abs(exact.difference) / np.sqrt(np.mean(exact.variances, axis=0))
    bimodality = 0
    if order == 2:  # as the median set without a leak states it
        quiet = (moments(rng.multinomial(size, pmf, 101), values) for _ in range(2))
        bimodality = np.median(welch.welch(*quiet, order).bimodality())
    stated = welch.detectable_effect((size, size), level, bimodality)
    enough = np.flatnonzero(effects >= (stated or np.inf))
    if len(enough) == 0:
        return np.nan
    drawn = (moments(rng.multinomial(size, pmfs[enough[0]], 4000), values) for pmfs in classes)
    return 1 - welch.welch(*drawn, order).passes(level).mean()


def worst(order, size, draws, rng):
    """The largest of each rate, and the case with the most false leaks."""
    cases = {}
    for imbalance, level in product(IMBALANCES, LEVELS):
        setting = (size, round(size * imbalance)), order, level
        for p in TWO_VALUED:
            cases[f"two-valued {p}, 1:{imbalance}, {level}"] = enumerated(p, *setting)
        for name, shape in SHAPES.items():
            cases[f"{name}, 1:{imbalance}, {level}"] = sampled(shape, *setting, draws, rng)
    return np.max(list(cases.values()), axis=0), max(cases, key=lambda case: cases[case][1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=150, help="per tilted distribution")
    parser.add_argument("--orders", type=int, nargs="+", default=[1, 2, 3])
    options = parse_arguments(parser, draws=2, orders=[2])
    rng = np.random.default_rng(1)
    shipped = dict(welch.MINIMUM_CLASS)
    print("False alarms, as a multiple of the nominal rate, and misses: each at its worst")
    print("order  class  plain Welch  ladderlab  missed  two modes  most false alarms")
    for order in options.orders:
        welch.MINIMUM_CLASS[order], least = 2, None  # judge at every size
        for size in (5, 100) if options.quick else SIZES:
            (plain, leak), case = worst(order, size, options.draws, rng)
            misses = {
                name: np.max([missed(shape, size, order, level, rng) for level in LEVELS])
                for name, shape in SHAPES.items()
            }
            bimodal = misses["two modes"]
            miss = np.nan if np.isnan(misses["Gaussian"]) else np.nanmax(list(misses.values()))
            least = (least or size) if leak <= TOLERANCE and miss <= MISSES else None
            print(f"{order:5} {size:6} {plain:12.2g} {leak:10.3g} {miss:7.3f}", end="")
            print(f"{bimodal:11.3f}  {case}", flush=True)
        print(f"order {order} needs {least}; shipped: {shipped[order]}")


if __name__ == "__main__":
    main()
