"""The RTL simulator's rate on one core, with toggle counting and, as its peer, without.

    uv run python benchmarks/rtl.py [--target fpga-tiny] [SCHEME]...

Both run one compiled model on the ladder's first steps. Without counting, the observer is
CXXRTL's own empty one.
"""

import argparse
from random import Random
from time import process_time

import numpy as np
from harness import parse_arguments, print_row

from ladderlab.curves.settings import Protection, Window
from ladderlab.simulation.rtl.core import SimulatedCore, model_of
from ladderlab.targets.fpga.design import design_of

RPC = Protection(frozenset(["rpc"]))


def rates(design, repeats):
    core, scheme, rng = SimulatedCore(design, model_of(design)), design.scheme, Random(1)
    window = Window("ladder", 0, 40 if design.variety.sidh else 250)
    run = (
        scheme.sample_secret(rng),
        scheme.sample_points(rng, 1)[0],
        scheme.sample_randomness(rng, RPC),
    )
    cycles, best = design.cycles(RPC, window), {}
    for counting in [False, True] * repeats:
        toggles = np.zeros(cycles, np.uint32) if counting else None
        core.simulator.reset()
        core.client.configure(RPC, window)
        core.client.load(*run)
        core.client.start()
        start = process_time()
        core.simulator.hold(0, cycles, toggles=toggles)
        best[counting] = max(best.get(counting, 0), cycles / (process_time() - start))
    return best[False], best[True]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemes", nargs="*", default=["x25519", "kummer", "sidh-p751-alice"])
    parser.add_argument("--target", default="fpga-tiny")
    arguments = parse_arguments(parser, schemes=["x25519"], target="fpga-compact")
    print("| Core | Million cycles/s, counting | Not counting | Ratio |\n|---|---:|---:|---:|")
    for scheme in arguments.schemes:
        design = design_of(scheme, arguments.target)
        plain, counting = rates(design, 1 if arguments.quick else 7)
        figures = counting / 1e6, plain / 1e6, counting / plain
        print_row(design.name, *(f"{figure:.2f}" for figure in figures))


if __name__ == "__main__":
    main()
