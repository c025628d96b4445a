"""Room for the router on an ECP5.

nextpnr packs a design into three quarters of the LUTs around it, whatever `--placer-heap-beta`
says, and a wide datapath cannot be routed at that density. So rows are filled beforehand with LUTs
that connect to nothing, which leaves their wires to the neighbours. Whole rows, because carry
chains run along them.
"""

import json
from itertools import product
from pathlib import Path

# The logic tiles of an LFE5U-85F. Each twelfth row holds block RAMs or DSPs.
_COLUMNS = range(2, 125)
_ROWS = [row for row in range(2, 94) if row % 12 != 10]
_LUTS = [f"SLICE{letter}.K{number}" for letter in "ABCD" for number in (0, 1)]
_DENSITY = 0.6  # of a design in the rows that remain, at most, for the placer's sake
_MOST_BLOCKED = 2  # of five rows; more would only lengthen the wires


def spacer_sites(luts: int) -> list[str]:
    """For a design with this many LUTs."""
    share = luts / (len(_COLUMNS) * len(_ROWS) * len(_LUTS) * _DENSITY)
    blocked = min(_MOST_BLOCKED, int(5 * (1 - share)))
    rows = (row for i, row in enumerate(_ROWS) if i % 5 >= 5 - blocked)
    return [f"X{x}/Y{y}/{lut}" for y, x, lut in product(rows, _COLUMNS, _LUTS)]


def add_spacers(netlist: Path, luts: int) -> int:
    """Change Yosys's JSON in place, and return how many LUTs were added."""
    design, sites = json.loads(netlist.read_bytes()), spacer_sites(luts)
    design["modules"]["top"]["cells"] |= {
        f"spacer_{i}": {
            "type": "TRELLIS_COMB",
            "parameters": {"MODE": "LOGIC"},
            "attributes": {"BEL": site},
            "port_directions": {},
            "connections": {},
        }
        for i, site in enumerate(sites)
    }
    netlist.write_text(json.dumps(design), encoding="utf-8")
    return len(sites)
