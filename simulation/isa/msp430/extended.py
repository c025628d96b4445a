"""The MSP430X front end: 20-bit registers, address instructions and extension words.

Encodings and cycles follow sections 4.5.2 and 4.6.1 of TI's guide to the CPUX (SLAU367, SLAU445).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ladderlab.simulation.isa.microcode import SINK, C, Kind, Role, Unmodelled
from ladderlab.simulation.isa.msp430 import decoder
from ladderlab.simulation.isa.msp430.decoder import CG, PC, SP, SR, Mode, Operand, Translator

_SUFFIXES = {1: ".b", 2: "", 4: ".a"}
_CALLA_CYCLES = {Mode.INDIRECT: 6, Mode.INCREMENT: 6, Mode.ABSOLUTE: 7}


def _signed(word: int) -> int:
    return (word ^ 0x8000) - 0x8000


def _register(number: int) -> Operand:
    return Operand(Mode.REGISTER, number)


class _Extended(Translator):
    WIDTH = 3
    ADDRESSES = 0xF_FFFF
    long = False  # whether an index has all 20 bits
    prefixed = False

    def operand(self, register: int, mode: int, high: int = 0) -> Operand:
        """`high` has bits 19:16, from an extension word."""
        here, place = self.address + self.length, super().operand(register, mode)
        value = place.value
        if place.mode == Mode.CONSTANT:
            all_ones = value == 0xFFFF and self.size == 4
            return place._replace(value=self.ADDRESSES) if all_ones else place
        if place.mode == Mode.SYMBOLIC and (self.prefixed or here > 0xFFFF):
            index = value - here & 0xFFFF
            value = here + (index | high << 16 if self.prefixed else _signed(index))
        elif place.mode in (Mode.IMMEDIATE, Mode.INDEXED, Mode.ABSOLUTE):
            value |= high << 16
        return place._replace(value=value & self.ADDRESSES)

    def locate(self, place: Operand) -> tuple[int, int]:
        """A 16-bit index is signed, and cannot lead out of the first 64 KB."""
        if place.mode != Mode.INDEXED or self.long:
            return place.register, place.value
        address = self.move(None, place.register, _signed(place.value))
        wrapped = self.emit(Kind.AND, None, address, imm=0xFFFF)
        above = self.emit(Kind.LSR, None, place.register, imm=16)
        return self.emit(Kind.SELECT, None, address, wrapped, c=above), 0

    def load_at(self, d: int | None, a: int, imm: int) -> int:
        if self.size < 4:
            return super().load_at(d, a, imm)
        low, high = (
            self.emit(Kind.LOAD, None, a, imm=imm + i, size=2, aligned=True) for i in (0, 2)
        )
        return self.emit(Kind.UMAAL, d, self.emit(Kind.AND, None, high, imm=15), imm=1 << 16, c=low)

    def store_at(self, value: int, a: int, imm: int) -> None:
        if self.size < 4:
            return super().store_at(value, a, imm)
        for i, half in (0, value), (2, self.emit(Kind.LSR, None, value, imm=16)):
            self.emit(Kind.STORE, SINK, a, imm=imm + i, c=half, size=2, aligned=True)
        return None

    def return_from_interrupt(self) -> None:
        """The top of the stacked SR has bits 19:16 of the address."""
        status, low = (self.load(Operand(Mode.INCREMENT, SP)) for _ in range(2))
        self.set_status(self.emit(Kind.AND, None, status, imm=0xFFF))
        high = self.emit(Kind.LSR, None, status, imm=12)
        self.jump(self.emit(Kind.UMAAL, None, high, imm=1 << 16, c=low), role=Role.RETURN)

    def double_cycles(self, name: str, source: Operand, place: Operand) -> int:
        """The cycles of a double-operand instruction, from tables 4-18 and 4-19."""
        cycles, stored = super().double_cycles(name, source, place), place.mode != Mode.REGISTER
        loaded = source.cycles > 0 and not source.is_constant
        if self.size == 4:
            cycles += loaded + stored * (1 if name in ("mov", "bit", "cmp") else 2)
        if not self.prefixed:
            return cycles + (self.long and name != "mov" and cycles == 2)
        quicker = place.is_register(PC) and source.cycles + source.is_constant == 2
        return cycles + 1 - (quicker and name in ("mov", "add", "sub"))

    def repeat(self, times: int | Operand, once: Callable[[], None]) -> None:
        """Repeat an instruction. A register holds the count less 1, and may split the lanes."""
        left, skips = self.temporary(), []
        if isinstance(times, Operand):
            self.emit(Kind.AND, left, self.read(times), imm=15)
        for i in range(16 if isinstance(times, Operand) else times):
            if i and isinstance(times, Operand):
                skips.append(len(self.micros))
                self.emit(Kind.SKIP, SINK, c=left)
                self.move(left, left, -1)
            self.free_temporaries(but=left)
            once()
        for i in skips:
            self.micros[i] = self.micros[i]._replace(imm=len(self.micros) - i - 1)
        if skips:
            self.move(SINK)

    def extended(self, prefix: int, word: int) -> None:
        single, self.long, self.prefixed = word < 0x4000, True, True
        self.text = f"{prefix:#06x} {word:#06x}"
        if single and not 0x1000 <= word < 0x1280:
            raise Unmodelled("no extension word can go before this")
        name = decoder.SINGLE[word >> 7 & 7] if single else decoder.DOUBLE[(word >> 12) - 4]
        sizes = (
            {(1, 0): 2, (0, 0): 4} if name in ("swpb", "sxt") else {(1, 0): 2, (1, 1): 1, (0, 1): 4}
        )
        self.size = sizes.get((prefix >> 6 & 1, word >> 6 & 1), 0)
        if not self.size:
            raise Unmodelled("its size is reserved")
        in_registers = not word & (0x30 if single else 0xB0)
        no_carry = in_registers and prefix & 0x100
        if single:
            operands = [self.operand(word & 15, word >> 4 & 3, prefix & 15)]
            name = "rru" if name == "rrc" and no_carry else name
        else:
            operands = [self.operand(word >> 8 & 15, word >> 4 & 3, prefix >> 7 & 15)]
            operands.append(
                self.operand(word & 15, 1, prefix & 15) if word & 0x80 else _register(word & 15)
            )
        self.text = f"{name}x{_SUFFIXES[self.size]} {', '.join(map(str, operands))}"
        times: int | Operand = 1
        if in_registers:
            times = _register(prefix & 15) if prefix & 0x80 else (prefix & 15) + 1
        if times != 1:
            self.text = f"rpt {'#' if isinstance(times, int) else ''}{times} {self.text}"
        if (
            _register(PC) in (operands[0], times)
            or (operands[-1].is_constant and name != "push")
            or (times != 1 and (word & 15 in (PC, SR) or name == "push"))
        ):
            raise Unmodelled("this operand is not modelled for an extended instruction")

        def once() -> None:
            if no_carry and name in ("addc", "subc"):
                self.move(C)
            (self.single if single else self.double)(name, *operands)

        self.repeat(times, once)
        place = operands[0]
        if name == "push":
            self.cycles += 1 + (self.size == 4) * (1 + (place.cycles > 0 and not place.is_constant))
            self.cycles += place.mode == Mode.INDEXED and place.register == SP
        elif single and not in_registers:
            self.cycles += 1 + 2 * (self.size == 4)
        elif single or times != 1:
            self.cycles = 1 + (times if isinstance(times, int) else 16)

    def rotate(self, word: int) -> None:
        name, times = ("rrc", "rra", "rla", "rru")[word >> 8 & 3], (word >> 10) + 1
        self.size, place = 2 if word & 16 else 4, _register(word & 15)
        self.text = f"{name}m{_SUFFIXES[self.size]} #{times}, {place}"
        if place.register in (PC, SR):
            raise Unmodelled("this operand is not modelled for an extended instruction")
        if name == "rla":
            self.repeat(times, lambda: self.double("add", place, place))
        else:
            self.repeat(times, lambda: self.single(name, place))
        self.cycles = times

    def address_instruction(self, word: int) -> None:
        first, form, last = word >> 8, word >> 4 & 15, word & 15
        self.size, self.long, self.text = 4, True, f"{word:#06x}"
        name = ("mov", "cmp", "add", "sub")[form & 3] if form >= 8 else "mov"

        def indexed(register: int) -> Operand:
            here, index = self.address + self.length, _signed(self.fetch())
            if register == PC:
                return Operand(Mode.SYMBOLIC, value=here + index)
            return Operand(Mode.INDEXED, register, index)

        source, place = _register(first), _register(last)
        if form < 2:
            source = Operand((Mode.INDIRECT, Mode.INCREMENT)[form], first)
        elif form == 2 or 8 <= form < 12:
            mode = Mode.ABSOLUTE if form == 2 else Mode.IMMEDIATE
            source = Operand(mode, value=first << 16 | self.fetch())
        elif form == 3:
            source = indexed(first)
        elif form == 7:
            place = indexed(last)
        elif form < 8:
            place = Operand(Mode.ABSOLUTE, value=last << 16 | self.fetch())
        self.text = "reta" if word == 0x0110 else f"{name}a {source}, {place}"
        if any(x.mode != Mode.REGISTER and x.register in (PC, SR, CG) for x in (source, place)):
            raise Unmodelled("this operand is not modelled for an extended instruction")
        self.double(name, source, place)

    def call_address(self, word: int) -> None:
        form, last = word >> 4 & 15, word & 15
        self.size, self.long, self.text = 4, True, f"{word:#06x}"
        if 4 <= form < 8 and last not in (PC, SR, CG):
            place = self.operand(last, form & 3)
            place = place._replace(value=_signed(place.value))
        elif form in (8, 11):
            mode = Mode.ABSOLUTE if form == 8 else Mode.IMMEDIATE
            place = Operand(mode, value=last << 16 | self.fetch())
        else:
            raise Unmodelled("this form of CALLA is not modelled")
        self.text = f"calla {place}"
        self.cycles = _CALLA_CYCLES.get(place.mode, 5) + (form == 5 and last == SP)
        self.call(place)

    def stack_many(self, word: int) -> None:
        """PUSHM names its highest register, and POPM encodes its lowest."""
        pops, count, self.size = word & 0x200, (word >> 4 & 15) + 1, 2 if word & 0x100 else 4
        lowest = word & 15 if pops else (word & 15) - count + 1
        registers = range(lowest, lowest + count)
        self.text = f"{'pop' if pops else 'push'}m{_SUFFIXES[self.size]} #{count}, r{registers[-1]}"
        if lowest <= CG or registers[-1] > 15:
            raise Unmodelled("this operand is not modelled for an extended instruction")
        for i, register in enumerate(registers if pops else reversed(registers)):
            if pops:
                self.load_at(register, SP, i * self.size)
            else:
                self.store_at(register, SP, -(i + 1) * self.size)
        self.step(SP, count * self.size * (1 if pops else -1))
        self.cycles = 2 + count * self.size // 2

    def translate(self, word: int) -> None:
        if word < 0x1000:
            (self.rotate if word >> 5 & 7 == 2 else self.address_instruction)(word)
        elif 0x1300 < word < 0x1800:
            (self.call_address if word < 0x1400 else self.stack_many)(word)
        elif 0x1800 <= word < 0x2000:
            self.extended(word, self.fetch())
        else:
            super().translate(word)


decode = partial(decoder.decode, translator=_Extended)
MSP430X = replace(decoder.MSP430, decode=decode, address_bits=20)
