"""Write a board's bitstream, or its Vivado project, and build.json to a folder."""

import hashlib
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ladderlab.targets.fpga.boards import vivado
from ladderlab.targets.fpga.boards.build import build, tool_versions
from ladderlab.targets.fpga.boards.catalogue import RESOURCES, SIZE_CHECK, FpgaBoard
from ladderlab.targets.fpga.boards.synthesis import VERILOG
from ladderlab.targets.fpga.registers import Register
from ladderlab.targets.manifest import own_files, write_build

if TYPE_CHECKING:
    from ladderlab.targets.fpga.design import Design

_KEPT = (
    *(VERILOG, vivado.CONSTRAINTS, vivado.SCRIPT, "utilization.txt", "timing.txt"),
    *("top.pcf", "top.lpf", "nextpnr.log"),
)


def defines() -> bytes:
    """As ChipWhisperer's `defines_files` wants them."""
    names = {Register.GO: "CRYPT_GO"}
    lines = (f"`define REG_{names.get(r, r.name)} 'h{r.value:02x}\n" for r in Register)
    return "".join(lines).encode()


def export(
    design: "Design",
    board: FpgaBoard | None,
    out: Path,
    notify: Callable[[str], None] = lambda text: None,
) -> dict[str, Any]:
    """Returns what build.json holds. A build that fails writes nothing."""
    identity = {"scheme": design.scheme.name, "board": board.name if board else SIZE_CHECK}
    own_files(out, identity)  # a folder that will be refused is so before the long wait
    built = build(design, board, notify)
    paths = (built.folder / name for name in (*_KEPT, *filter(None, [built.image])))
    files = {path.name: path.read_bytes() for path in paths if path.exists()}
    figures = built.figures
    facts = {
        "image": built.image,
        **identity,
        "target": design.variety.target,
        "design": design.name,
        "digest": design.digest.hex(),
        "sha256": built.image and hashlib.sha256(files[built.image]).hexdigest(),
        **{key: figures.used.get(key, 0) for key in RESOURCES},
        "fmax_mhz": figures.fmax_mhz and round(figures.fmax_mhz, 2),
        "counted_by": figures.counted_by,
        "cells": figures.cells,
        "ladderlab": version("ladderlab"),
        "tools": tool_versions(board),
    }
    if board:
        files["registers.v"] = defines()
        facts |= {
            "available": dict(board.capacity),
            "clock_hz": board.clock_hz,
            "baud": board.baud or None,
            "flash_command": board.loader.format(
                file="{scheme}-{board}".format(**identity) + board.suffix
            ),
        }
    return write_build(out, facts, files)
