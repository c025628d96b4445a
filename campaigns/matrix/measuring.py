"""The matrix of countermeasure against attack and test: measuring it, or going on with it."""

from dataclasses import asdict, replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

from ladderlab import InputError
from ladderlab.analysis.png import save_png
from ladderlab.campaigns.engine.backend import Connect
from ladderlab.campaigns.engine.folder import STATE, locked, read_json, write_json
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.engine.resume import ELSEWHERE, changes, deciding, refuse
from ladderlab.campaigns.matrix.cells import Row
from ladderlab.campaigns.matrix.model import Cell, Matrix, Trial
from ladderlab.campaigns.matrix.table import Table
from ladderlab.campaigns.matrix.traces import HeldTraces
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.release import code_digest
from ladderlab.tracesets.disk import replacing

FILES = ("matrix.json", "matrix.md", "matrix.png")


def measure(
    matrix: Matrix,
    out: str | PathLike[str] = "runs/matrix",
    *,
    progress: Progress | None = None,
    connect: Connect | None = None,
) -> Table:
    """Measure the trials that `out` does not hold yet, and write the table and the heat map."""
    folder, progress = Path(out), progress or Progress()
    state = folder / STATE / "matrix.json"  # of the folder's first target
    with locked(folder, "matrix.lock"):
        if not state.exists() and (foreign := [n for n in FILES if (folder / n).exists()]):
            raise InputError(f"{folder} holds {foreign[0]}, which no matrix wrote. {ELSEWHERE}")
        # Every target is checked before any is measured.
        parts = [matrix.on(target) for target in matrix.targets]
        states = [_resumed(part, state, progress, connect) for part in parts]
        first, *others = (
            _complete(part, known, state, progress, connect)
            for part, known in zip(parts, states, strict=True)
        )
        table = replace(first, beside=tuple(others))
        write_report(table, folder)
    return table


def _origin(
    matrix: Matrix, scheme: str, connect: Connect | None, progress: Progress
) -> dict[str, Any]:
    held = HeldTraces(Plan(matrix.campaign(scheme, "none", 0, "point"), "row"), connect, progress)
    return {
        key: held.attributes.get(key) for key in ("ladderlab", "simulated", "model", "provenance")
    }


def _file_of(target: str, first: Path) -> Path:
    """Each target has its own settings and trials."""
    if first.exists() and read_json(first)["settings"]["target"] != target:
        return first.with_name(f"matrix-{target}.json")
    return first


def _resumed(
    matrix: Matrix, first: Path, progress: Progress, connect: Connect | None
) -> dict[str, Any]:
    """What the folder holds of one target, unless that was measured in another way."""
    path = _file_of(matrix.target, first)
    fresh = {"settings": matrix.identity(), "origins": {}, "trials": {}}
    state: dict[str, Any] = read_json(path) if path.exists() else fresh
    folder = path.parents[1]
    refuse(changes(state["settings"], matrix.identity()), f"{folder} holds another matrix")
    for scheme in matrix.schemes:
        origin = _origin(matrix, scheme, connect, progress)
        changed = changes(deciding(state["origins"].get(scheme, origin)), deciding(origin))
        refuse(changed, f"{folder} holds cells from another target")
        state["origins"][scheme] = origin
    if state.get("code") != code_digest():  # its simulator, attacks or rules may have differed
        if state["trials"]:
            progress.note(f"another release measured the cells in {folder}, so this starts anew")
        state |= {"code": code_digest(), "trials": {}}
    return state


def _complete(
    matrix: Matrix, state: dict[str, Any], first: Path, progress: Progress, connect: Connect | None
) -> Table:
    path, trials, keys = _file_of(matrix.target, first), state["trials"], range(matrix.keys)
    cells: dict[tuple[str, str, str], Cell] = {}
    for scheme in matrix.schemes:
        for number, row in enumerate(matrix.rows, 1):
            if lacking := tuple(matrix.lacks(scheme, row)):
                cells |= {(scheme, row, column): Cell((), lacking) for column in matrix.columns}
                continue
            progress.note(f"{scheme} on {matrix.target}, row {number} of {len(matrix.rows)}: {row}")
            measuring = Row(matrix, scheme, row, connect, progress)
            for key, column in product(keys, matrix.columns):
                if (name := f"{scheme} {row} {column} {key}") not in trials:
                    trials[name] = asdict(measuring.measure(column, key))
                    write_json(path, state)
            for column in matrix.columns:
                found = (trials[f"{scheme} {row} {column} {key}"] for key in keys)
                cells[scheme, row, column] = Cell(tuple(Trial(**trial) for trial in found))
    return Table(matrix, cells, {scheme: state["origins"][scheme] for scheme in matrix.schemes})


def write_report(table: Table, folder: Path) -> None:
    from ladderlab.campaigns.matrix.plot import heat_map  # matplotlib is slow to load

    write_json(folder / "matrix.json", table.summary())
    with replacing(folder / "matrix.md") as scratch:
        scratch.write_text(table.markdown(), encoding="utf-8")
    save_png(heat_map(table), folder / "matrix.png")
