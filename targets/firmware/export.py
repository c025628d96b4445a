"""Write a board's image, its sources and build.json to a folder."""

import shlex
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

from ladderlab.curves import Scheme
from ladderlab.targets.firmware.board_image import BoardImage, board_port, build_for_board
from ladderlab.targets.firmware.boards import Board
from ladderlab.targets.firmware.build import compiler_arguments
from ladderlab.targets.firmware.client import PROTOCOL_VERSION
from ladderlab.targets.manifest import own_files, write_build


def _sources(image: BoardImage) -> dict[str, bytes]:
    """All that was compiled, without the other boards' ports."""
    folder, port = image.path.parent, board_port(image.scheme, image.board)
    paths = [*(folder / "src").rglob("*"), *(folder / "generated").iterdir()]
    for name in {PurePosixPath(source).parent for source in port.sources}:
        paths += (folder / name).iterdir()
    return {
        f"sources/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for path in sorted(paths)
        if path.is_file()
    }


def _summary(image: BoardImage, stem: str) -> dict[str, Any]:
    scheme, board = image.scheme, image.board
    arguments = compiler_arguments(scheme, image.cpu, board_port(scheme, board), image.path.parent)
    return {
        "image": f"{stem}.hex",
        "elf": f"{stem}.elf",
        "scheme": scheme.name,
        "target": board.cpu,
        "board": board.name,
        "sha256": image.sha256,
        "sizes": image.sizes,
        "protocol": PROTOCOL_VERSION,
        "clock_hz": board.clock_hz,
        "baud": board.baud,
        "flash_command": board.flash_command.format(hex=f"{stem}.hex"),
        "ladderlab": version("ladderlab"),
        "compiler": image.compiler,
        "compile_command": shlex.join(["python", "-m", "ziglang", "cc", *arguments]),
    }


def export(
    scheme: Scheme, board: Board, out: Path, notify: Callable[[str], None] | None = None
) -> dict[str, Any]:
    """Returns what build.json holds. If any file is in the way, none is written."""
    own_files(out, {"scheme": scheme.name, "board": board.name})
    image = build_for_board(scheme, board, notify)
    stem = f"{scheme.name}-{board.name}"
    files = {f"{stem}.hex": image.hex.encode(), f"{stem}.elf": image.path.read_bytes()}
    files |= _sources(image)
    return write_build(out, _summary(image, stem), files)
