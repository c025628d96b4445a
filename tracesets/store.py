"""Writing a whole trace set to a new file: ours, or another tool's.

Unlike a campaign's writer, this takes any columns and cannot resume. It writes under a scratch
name, so that a file under its real name is always whole.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

from ladderlab import InputError
from ladderlab.tracesets.disk import check_room, replacing
from ladderlab.tracesets.export import Export
from ladderlab.tracesets.formats.cwproject import write_cwp, write_zip
from ladderlab.tracesets.formats.ets import write_ets
from ladderlab.tracesets.formats.npy import write_npz
from ladderlab.tracesets.formats.trs import write_trs
from ladderlab.tracesets.outline import with_outline
from ladderlab.tracesets.traceset import TraceSet


def check_new(out: Path, suffixes: Iterable[str]) -> None:
    """Refuse a name of another kind, or one that is taken: nothing is ever overwritten."""
    if out.suffix.lower() not in suffixes or not out.parent.is_dir():
        kinds = " or ".join(suffixes)
        raise InputError(f"cannot write to {out}: name a {kinds} file in a folder that exists")
    data = out.with_name(f"{out.stem}_data") if out.suffix.lower() == ".cwp" else out
    for path in out, data:
        if path.is_symlink() or path.exists():
            raise InputError(f"{path} exists already")


def store(traces: TraceSet, out: Path, advance: Callable[[int], None]) -> list[str]:
    """Write in the format that the name gives, and return what could not be kept."""
    check_new(out, WRITERS)
    check_room(out.parent, traces.traces * traces.samples * traces.dtype.itemsize)
    warnings = []
    if traces.sample_map is not None and out.suffix.lower() != ".ets":
        traces = with_outline(traces)
        kept = " but for its regions and steps" if "outline" in traces.attributes else ""
        warnings.append(f"the sample map is left out{kept}: only an .ets file has a place for it")
    with replacing(out, overwrite=False) as scratch:
        WRITERS[out.suffix.lower()](Export(traces, out, advance, warnings), scratch)
    return warnings


WRITERS: dict[str, Callable[[Export, Path], None]] = {
    ".ets": write_ets,
    ".trs": write_trs,
    ".npz": write_npz,
    ".cwp": write_cwp,
    ".zip": write_zip,
}
