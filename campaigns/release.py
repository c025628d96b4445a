"""Which code this is. Two checkouts can share a version number, and two numbers one code."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

_DECIDING = ("analysis", "campaigns", "curves", "simulation", "targets", "tracesets")


@cache
def code_digest(folders: tuple[str, ...] = _DECIDING) -> str:
    """Of the Python source, whatever its line ends. By default, all that makes or judges traces."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for folder in folders:
        for path in sorted((root / folder).rglob("*.py"), key=Path.as_posix):
            digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:12]


def release() -> str:
    return f"{version('ladderlab')} ({code_digest()})"
