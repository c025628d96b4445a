"""The folder that `ladderlab build` writes. Its build.json says which files it may replace."""

import hashlib
import json
from pathlib import Path
from typing import Any

from ladderlab import InputError
from ladderlab.tracesets.disk import replacing

MANIFEST = "build.json"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_plain(out: Path, name: str) -> bool:
    """Whether a path is inside `out`, and reached through no link and no file."""
    path = out.resolve() / name
    folders = (parent for parent in path.parents if parent.exists())
    return out.resolve() in path.parents and path.resolve() == path and next(folders).is_dir()


def own_files(out: Path, summary: dict[str, Any]) -> set[str]:
    """The files that an earlier build of this image left in `out`, if still unchanged."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder")
    if not (out / MANIFEST).exists():
        return set()
    try:
        earlier = json.loads((out / MANIFEST).read_bytes())
        scheme, board, files = earlier["scheme"], earlier["board"], earlier["files"].items()
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{out / MANIFEST} is not a board build's: use another folder") from None
    if (scheme, board) != (summary["scheme"], summary["board"]):
        raise InputError(f"{out} holds a build of {scheme} for {board}: use another folder")
    return {MANIFEST} | {
        name
        for name, digest in files
        if _is_plain(out, name)
        and (out / name).is_file()
        and _digest((out / name).read_bytes()) == digest
    }


def write_build(out: Path, facts: dict[str, Any], files: dict[str, bytes]) -> dict[str, Any]:
    """Write `files`, then build.json with `facts` and their digests, which it returns."""
    summary = facts | {"files": {name: _digest(data) for name, data in files.items()}}
    files = files | {MANIFEST: (json.dumps(summary, indent=2) + "\n").encode()}
    own = own_files(out, summary)
    for name, data in files.items():
        path = out / name
        free = not path.exists() or name in own or (path.is_file() and path.read_bytes() == data)
        if not (_is_plain(out, name) and free):
            raise InputError(
                f"{path} is not this build's to replace: move it or use another folder"
            )
    for name in own - files.keys():
        (out / name).unlink()
    for name in files:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(out / name) as scratch:  # half a HEX file must never be flashed
            scratch.write_bytes(files[name])
    return summary
