"""The multiplier generator's DSPs and cycles beside Table 2.2 of Koppermann's thesis.

    uv run python benchmarks/multiplier.py [--synthesise N]...

Ours are derived from the tiling. --synthesise adds Yosys's 7-series cells for the N-bit prime.
"""

import argparse

from harness import parse_arguments, print_row

from ladderlab.targets.fpga.standalone import xc7_cells
from ladderlab.targets.fpga.units.mersenne import MersenneMultiplier

# By (n, c), DSPs and cycles: Table 2.2, and section 4.3.2, which gives only the cycles.
THESIS = {
    (61, 1): (12, 7),
    (89, 1): (24, 7),
    (107, 1): (35, 7),
    (127, 1): (48, 7),
    (521, 1): (682, 9),
    (255, 19): ("", 8),
}
TILINGS = "standard", "non-standard"


def synthesised(unit):
    """DSPs, LUTs and flip-flops."""
    cells = xc7_cells(unit)
    return (
        sum(count for cell, count in cells.items() if cell.startswith(kind))
        for kind in ("DSP48E1", "LUT", "FD")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    primes = {n: 2**n - c for n, c in THESIS}
    parser.add_argument("--synthesise", action="append", type=int, choices=primes, default=[])
    arguments = parse_arguments(parser)
    sizes = arguments.synthesise or ([61] if arguments.quick else [])
    print_row("Prime", *(f"{t}: {x}" for t in ("Thesis", *TILINGS) for x in ("DSPs", "cycles")))
    for (n, c), published in THESIS.items():
        units = (MersenneMultiplier(primes[n], tiling=tiling) for tiling in TILINGS)
        print_row(f"2^{n} - {c}", *published, *(x for u in units for x in (u.dsp, u.depth)))
    if sizes:
        print()
        print_row("Bits", "Tiling", "DSP48E1", "LUTs", "Flip-flops")
    for n in sizes:
        for tiling in TILINGS[:1] if arguments.quick else TILINGS:
            print_row(n, tiling, *synthesised(MersenneMultiplier(primes[n], tiling=tiling)))


if __name__ == "__main__":
    main()
