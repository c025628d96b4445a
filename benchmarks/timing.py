"""Timing that the benchmarks share."""

import time

import numpy as np


def best_times(functions, repeats, clock=time.perf_counter):
    """The functions take turns, so that a busy moment does not fall on one of them alone."""
    times = np.empty((repeats, len(functions)))
    for repeat, index in np.ndindex(times.shape):
        start = clock()
        functions[index]()
        times[repeat, index] = clock() - start
    return times.min(axis=0)
