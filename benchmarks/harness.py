"""What the benchmarks share: the `--quick` option, timing, and rows of tables."""

import time

import numpy as np


def parse_arguments(parser, **quick_defaults):
    """Add `--quick` and parse the command line. With `--quick`, these defaults apply."""
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    if parser.parse_args().quick:
        print("Quick mode: this only checks that the benchmark runs. Its figures mean nothing.")
        parser.set_defaults(**quick_defaults)
    return parser.parse_args()


def best_times(functions, repeats, clock=time.perf_counter):
    """Each function's best time. They take turns, so that a busy moment slows them all."""
    times = np.empty((repeats, len(functions)))
    for repeat, index in np.ndindex(times.shape):
        start = clock()
        functions[index]()
        times[repeat, index] = clock() - start
    return times.min(axis=0)


def print_row(*cells):
    """One row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
