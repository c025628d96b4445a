"""A linked image: its memory, symbols, marks and source lines."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple, cast

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from ladderlab.targets.firmware.cpus import TargetCpu
from ladderlab.targets.firmware.dwarf import DebugInfo


class Section(NamedTuple):
    name: str
    address: int
    data: bytes
    writable: bool


class Extent(NamedTuple):
    address: int
    size: int


def stored_pieces(elf: Any) -> list[tuple[int, bytes]]:
    """What a programmer writes, and where: for initialised data, that is its copy's address."""
    return sorted(
        (segment["p_paddr"] + section["sh_offset"] - segment["p_offset"], section.data())
        for segment in elf.iter_segments("PT_LOAD")
        for section in elf.iter_sections()
        if section["sh_type"] != "SHT_NOBITS"
        and section["sh_size"]
        and segment.section_in_segment(section)
    )


class Image:
    def __init__(self, path: Path, cpu: TargetCpu, montgomery_factor: int = 1) -> None:
        self.path, self.cpu = path, cpu
        self.word_bits, self.montgomery_factor = cpu.word_bits, montgomery_factor
        self._elf = cast(Any, ELFFile(BytesIO(path.read_bytes())))
        self.sections = [
            Section(s.name, s["sh_addr"], s.data(), bool(s["sh_flags"] & SH_FLAGS.SHF_WRITE))
            for s in self._elf.iter_sections()
            if s["sh_flags"] & SH_FLAGS.SHF_ALLOC and s["sh_size"]
        ]
        self.symbols: dict[str, Extent] = {}
        self._functions: list[tuple[int, int, str]] = []
        for entry in self._elf.get_section_by_name(".symtab").iter_symbols():
            address, size = entry["st_value"], entry["st_size"]
            if entry["st_info"]["type"] == "STT_FUNC":
                address &= ~1  # the Thumb bit
                self._functions.append((address, address + size, entry.name))
            self.symbols[entry.name] = Extent(address, size)
        self._functions.sort()

    @cached_property
    def sha256(self) -> str:
        """A hash of the loaded sections. Debug information does not affect it."""
        digest = hashlib.sha256()
        for section in self.sections:
            digest.update(section.address.to_bytes(4, "little") + section.data)
        return digest.hexdigest()

    @cached_property
    def stored(self) -> list[tuple[int, bytes]]:
        return stored_pieces(self._elf)

    @cached_property
    def compiler(self) -> str:
        notes: list[str] = self._elf.get_section_by_name(".comment").data().decode().split("\0")
        return next(note for note in notes if "version" in note).partition(" (")[0]

    @cached_property
    def marks(self) -> dict[int, list[str]]:
        """The texts of marks.h at each address, in the order of the source."""
        section = self._elf.get_section_by_name(".marks")
        data = section.data() if section else b""
        marks = defaultdict(list)
        while data:
            address = int.from_bytes(data[:4], "little")
            text, _, data = data[4:].partition(b"\0")
            marks[address].append(text.decode())
        return dict(marks)

    @cached_property
    def _debug(self) -> DebugInfo:
        return DebugInfo(self._elf, lambda start, end: True)

    def function_at(self, address: int) -> str | None:
        i = bisect_right(self._functions, address, key=lambda row: row[0]) - 1
        return self._functions[i][2] if i >= 0 and address < self._functions[i][1] else None

    def line_at(self, address: int) -> tuple[str, int] | tuple[None, None]:
        return self._debug.line_at(address)
