"""The folder that keeps what is slow to build: images, schedules, RTL models and bitstreams."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_cache_path

from ladderlab.tracesets.disk import replacing


def cache_folder() -> Path:
    return Path(os.environ.get("LADDERLAB_CACHE") or user_cache_path("ladderlab"))


def cached(name: str, make: Callable[[Path], Path]) -> Path:
    """The file or folder `name` in the cache.

    If it is not there, or damaged, `make` builds it in an empty folder and returns it. It arrives
    in one move, and other processes wait: none sees half of it, and none replaces a sound one.
    """
    path = cache_folder() / name
    seal = path.with_name(f"{path.name}.sha256")
    if not _is_sound(path, seal):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")), TemporaryDirectory(dir=path.parent) as scratch:
            if not _is_sound(path, seal):
                if path.exists():
                    logging.getLogger("ladderlab").info(f"{path} is damaged, so it is built again")
                    (shutil.rmtree if path.is_dir() else os.remove)(path)
                made = make(Path(scratch))
                _write_seal(made, seal)
                made.replace(path)
    return path


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _write_seal(path: Path, seal: Path) -> None:
    """Note the digest of each file. Those that a power cut loses afterwards will not match."""
    files = filter(Path.is_file, [path, *path.rglob("*")])
    digests = {file.relative_to(path).as_posix(): _digest(file) for file in files}
    with replacing(seal) as scratch:
        scratch.write_text(json.dumps(digests), "utf-8")


def _is_sound(path: Path, seal: Path) -> bool:
    if not path.exists():
        return False
    if not seal.exists():  # an earlier release built it, which may have taken an hour
        with suppress(OSError):
            _write_seal(path, seal)
        return True
    try:
        digests = dict(json.loads(seal.read_bytes()))
        return all(_digest(path / name) == digest for name, digest in digests.items())
    except (OSError, TypeError, ValueError):
        return False
