"""Opening text, and writing so that no crash or full disk leaves a file that looks whole."""

import glob
import io
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from ladderlab import InputError

SCRATCH_SUFFIX = ".tmp"


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} PB"


def open_text(path: Path) -> TextIO:
    """UTF-8, or the UTF-16 that Windows calls Unicode. A code page's letters become U+FFFD."""
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), errors="replace")


def check_room(folder: Path, needed: int) -> None:
    """Refuse to start on `needed` bytes that the disk of `folder` cannot take."""
    folder = folder.absolute()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise InputError(
            f"not enough disk space in {folder}: "
            f"the run needs {size_text(needed)} and {size_text(free)} are free"
        )


@contextmanager
def replacing(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """A scratch name to write to, which becomes `path` once it is whole and on the disk.

    Each writer has its own. Without `overwrite`, only the first to finish gets `path`.
    """
    _remove_abandoned(path)
    scratch = path.with_name(f"{path.name}.{os.getpid()}-{os.urandom(4).hex()}{SCRATCH_SUFFIX}")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if not overwrite:
            try:
                path.touch(exist_ok=False)  # a hard link would be one step, but FAT has none
            except FileExistsError:
                raise InputError(f"{path} exists already") from None
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _remove_abandoned(path: Path) -> None:
    """Delete the scratch files that killed processes left for `path`."""
    for scratch in path.parent.glob(f"{glob.escape(path.name)}.*{SCRATCH_SUFFIX}"):
        if owner := re.fullmatch(r"\.(\d{1,9})-[0-9a-f]{8}", scratch.stem.removeprefix(path.name)):
            import psutil

            if not psutil.pid_exists(int(owner[1])):
                with suppress(OSError):
                    scratch.unlink()


class ShieldedFile(io.FileIO):
    """A file for HDF5, which can crash the process once one of its writes has failed.

    Here every write seems to succeed. `check`, and the end of `with`, raise the first failure.
    """

    _failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        with self._deferring():
            while rest and self._failure is None:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._deferring():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _deferring(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyboardInterrupt) as error:
            self._failure = self._failure or error.with_traceback(None)

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure

    def __exit__(self, *_: object) -> None:
        self.close()
        self.check()
