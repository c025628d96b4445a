"""Building a scheme for a board, whether that has a CPU or an FPGA."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ladderlab import InputError
from ladderlab.acquisition.config import any_board
from ladderlab.curves import scheme_named
from ladderlab.targets.firmware import export as firmware
from ladderlab.targets.firmware.boards import Board, board_named
from ladderlab.targets.fpga.boards.build import load_design
from ladderlab.targets.fpga.boards.catalogue import SIZE_CHECK, FpgaBoard
from ladderlab.targets.fpga.catalogue import options_from

Lines = list[tuple[str, str]]


class Built(NamedTuple):
    record: dict[str, Any]  # what build.json holds
    lines: Lines  # the same in words, with labels
    page: str | None  # of the docs, on the board; None if cells were only counted


def build(
    scheme: str,
    target: str | None,
    board: str,
    out: Path,
    core: Sequence[str],
    notify: Callable[[str], None],
) -> Built:
    """`core` has an FPGA core's options, each KEY=VALUE."""
    chosen, named = None if board == SIZE_CHECK else any_board(board), scheme_named(scheme)
    if chosen is None or isinstance(chosen, FpgaBoard):
        design = load_design(scheme, target or "fpga-tiny", options_from(core), notify)
        from ladderlab.targets.fpga.boards.export import export  # it needs the extra

        record = export(design, chosen, out, notify)
        return Built(record, _fpga_lines(record, chosen, out), "fpga-boards" if chosen else None)
    chosen = board_named(board, target)
    if core:
        raise InputError(f"--core is for FPGA targets, and {board} is a board for {chosen.cpu}")
    record = firmware.export(named, chosen, out, notify)
    return Built(record, _firmware_lines(record, chosen, out), "boards")


def _firmware_lines(built: dict[str, Any], board: Board, out: Path) -> Lines:
    sizes = built["sizes"]
    source = ", from the capture device" if board.external_clock else ""
    return [
        ("Image", str(out / built["image"])),
        ("SHA-256", built["sha256"]),
        ("Flash", f"{sizes['flash']:,} of {sizes['flash_available']:,} bytes"),
        ("RAM", f"{sizes['ram']:,} of {sizes['ram_available']:,} bytes"),
        ("Clock", f"{board.clock_hz / 1e6:g} MHz{source}"),
        ("Serial", f"SimpleSerial 2.1 at {board.baud} baud; {board.pins}"),
        ("To flash", f"in {out}, run: {built['flash_command']}"),
    ]


def _fpga_lines(built: dict[str, Any], board: FpgaBoard | None, out: Path) -> Lines:
    from ladderlab.targets.fpga.boards import vivado
    from ladderlab.targets.fpga.boards.figures import usage

    available = built.get("available", {})
    used = {key: count for key, count in built.items() if key != "sprams" or key in available}
    rows = [
        ("Design", built["design"]),
        ("Size", f"{usage(used, available)}, by {built['counted_by']}"),
    ]
    if board is None:
        return rows
    reached = f"; it reaches {built['fmax_mhz']:g}" if built["fmax_mhz"] else ""
    link = f"ss2 at {board.baud} baud" if board.baud else "the register bus"
    rows += [("Clock", f"{board.clock_hz / 1e6:g} MHz{reached}"), ("Link", f"{link}; {board.pins}")]
    if built["image"]:
        rows += [("Image", str(out / built["image"])), ("SHA-256", built["sha256"])]
    else:
        rows.append(
            ("Image", f"none, as vivado is not on the PATH. In {out}, run: {vivado.COMMAND}")
        )
    return [*rows, ("To load", f"in {out}, run: {built['flash_command']}")]
