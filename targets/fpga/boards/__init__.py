"""The core on a board: bus bridges, pins, and the builds."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def recipe_hash() -> str:
    """Of every file here, since each has a say in what surrounds a core."""
    files = sorted(path for path in Path(__file__).parent.iterdir() if path.suffix in (".py", ".v"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
