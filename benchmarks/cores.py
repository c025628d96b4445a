"""The FPGA cores beside the papers': DSPs, and cycles as each core's own counter has them in RTL.

    uv run python benchmarks/cores.py [--all] [FAMILY]...

Every result is checked against the reference. --all takes every published configuration.
"""

import argparse
from random import Random

from harness import parse_arguments, print_row

from ladderlab.campaigns.explore.points import FAMILIES, operations, point_of
from ladderlab.curves.settings import Protection
from ladderlab.simulation.rtl.core import compute
from ladderlab.targets.computation import Computation
from ladderlab.targets.fpga import timeline
from ladderlab.targets.fpga.catalogue import Variety
from ladderlab.targets.fpga.design import designs_of
from ladderlab.targets.fpga.published import PUBLISHED

COMPACT = Variety("fpga-compact", "x25519")
# Sasdrich and Güneysu's slide "Side-channel countermeasures": the cycles that each adds to the
# setup and the ladder.
SASDRICH_COSTS = {"blinding": (17, 6150), "rpc": (45, 0), "scrambling": (22, 0)}


def headline(variety):
    if variety.sidh:
        return variety.multipliers == 6 or (variety.family, variety.multipliers) == ("p751", 12)
    return (variety.architecture, variety.width) in ((None, None), ("A2", 34), ("A3", 136))


def counted(design, protection, job):
    scheme, rng = design.scheme, Random(1)
    public = job == Computation.PUBLIC_KEY
    runs = [
        (
            scheme.sample_secret(rng),
            scheme.base_point if public else scheme.sample_points(rng, 1)[0],
            scheme.sample_randomness(rng, protection, fpga=True),
        )
        for _ in range(design.architecture.lanes)
    ]
    answers = compute(design, protection, job, runs)
    for (secret, point, _), (output, _) in zip(runs, answers, strict=True):
        assert output == (
            scheme.public_key(secret) if public else scheme.shared_secret(secret, point)
        )
    return answers[0][1]


def costs():
    """The slides' table of the countermeasures' costs, for the core with their address swap."""
    (design,) = designs_of(COMPACT)

    def cycles(protection):
        periods = design.periods(protection)
        setup = timeline.cycles(period for period in periods if period.region == "setup")
        twist = timeline.cycles(design.twist_test(protection))
        return setup - twist, counted(design, protection, Computation.SHARED_SECRET) - setup

    print()
    print_row("Countermeasure", "Setup", "Published", "Ladder", "Published")
    print_row("---", *["---:"] * 4)
    plain = cycles(Protection(swap="address"))
    for name, theirs in SASDRICH_COSTS.items():
        ours = cycles(Protection(frozenset([name]), "address", 24 if name == "blinding" else None))
        print_row(name, *(f"{n:,}" for i in (0, 1) for n in (ours[i] - plain[i], theirs[i])))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", default=FAMILIES)
    parser.add_argument("--all", action="store_true")
    arguments = parse_arguments(parser, families=["x25519"])
    print_row(
        "Core", "DSPs", "Published", "Cycles", "Published", "Ratio", "Lower bound", "Above it"
    )
    print_row("---", *["---:"] * 7)
    # A quick run compiles one core: the one that `costs` needs too.
    papers = [paper for paper in PUBLISHED if paper.variety == COMPACT]
    for paper in papers[:1] if arguments.quick else PUBLISHED:
        variety, protection = paper.variety, paper.protection
        if variety.family not in arguments.families or not (arguments.all or headline(variety)):
            continue
        designs, point = designs_of(variety), point_of(variety, protection)
        twist = timeline.cycles(designs[0].twist_test(protection))
        cycles = (
            sum(counted(design, protection, job) for design, job in operations(designs)) - twist
        )
        assert cycles == point.cycles, "the scheduler's prediction is off"
        print_row(
            ", ".join([variety.name, *sorted(protection.countermeasures)]),
            *map("{:,}".format, (point.dsp, paper.dsp)),
            f"{cycles:,} + {twist:,} for the twist test" if twist else f"{cycles:,}",
            f"{paper.cycles:,}",
            f"{cycles / paper.cycles:.2f}",
            f"{point.bound:,}",
            f"{cycles / point.bound - 1:.0%}",
        )
    if "x25519" in arguments.families:
        costs()


if __name__ == "__main__":
    main()
