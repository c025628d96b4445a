"""The source text of an ELF's lines, where the files can be found."""

from pathlib import Path

from ladderlab.targets.firmware.elf import Elf

# An ELF can name any file, and what is read here ends up in a report that gets passed around.
_SUFFIXES = {".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".s", ".asm", ".inc", ".rs", ".zig"}
_MAX_BYTES = 1 << 24
_MAX_WIDTH = 200


class Sources:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._files: dict[str, list[str]] = {}
        self.newer: set[str] = set()  # changed since the ELF was built, so their lines may be off

    def lines(self, file: str) -> list[str]:
        """Empty if the file is not here."""
        if file not in self._files:
            found = (self._read(file, path) for path in self._elf.source_paths(file))
            self._files[file] = next(filter(None, found), [])
        return self._files[file]

    def _read(self, file: str, path: Path) -> list[str]:
        try:
            path = path.resolve()
            if path.suffix.lower() not in _SUFFIXES or not path.is_file():
                return []
            if path.stat().st_size > _MAX_BYTES:
                return []
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            if path.stat().st_mtime > self._elf.path.stat().st_mtime:
                self.newer.add(file)
        except (OSError, ValueError):
            return []
        # Not splitlines(): a form feed ends no line for a compiler.
        return [line[:_MAX_WIDTH].rstrip() for line in text.split("\n")]

    def line(self, file: str | None, number: int | None) -> str | None:
        lines = self.lines(file) if file and number else []
        return lines[number - 1] if number and number <= len(lines) else None
