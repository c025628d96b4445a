"""The MSP430 front end: the 16-bit instruction set, to micro-operations.

Semantics and cycles are the CPUX's, from sections 4.4 and 4.5.1 of TI's SLAU367, with no FRAM wait
states. Registers always hold 16 bits: extended.py adds the 20-bit instructions.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from ladderlab.simulation.isa.microcode import (
    ONE,
    SHADOW,
    SINK,
    ZERO,
    Assembler,
    C,
    FrontEnd,
    Instruction,
    Kind,
    Micro,
    N,
    Role,
    Unmodelled,
    V,
    Z,
)
from ladderlab.simulation.isa.msp430.multiplier import PORTS, SOONEST_ACCESS, Multiplier
from ladderlab.targets.firmware.cpus import MSP430_EABI

PC, SP, SR, CG = range(4)  # register SR holds the status bits that are not flags
CPUOFF = 0x10
_FLAG_BITS = {C: 1, Z: 2, N: 4, V: 0x100}
_FLAGS = sum(_FLAG_BITS.values())
_REGISTER_NAMES = ("pc", "sp", "sr", *(f"r{i}" for i in range(3, 16)))
DOUBLE = ("mov", "add", "addc", "subc", "sub", "cmp", "dadd", "bit", "bic", "bis", "xor", "and")
SINGLE = ("rrc", "swpb", "rra", "sxt", "push", "call")
_JUMPS = {"jne": "ne", "jeq": "eq", "jnc": "lo", "jc": "hs", "jn": "mi", "jge": "ge", "jl": "lt"}
_JUMPS["jmp"] = "al"
_ALIASES = {"mov @sp+, pc": "ret", "mov #0, r3": "nop", "bic #1, sr": "clrc", "bis #1, sr": "setc"}
_CONSTANTS = {(CG, 0): 0, (CG, 1): 1, (CG, 2): 2, (CG, 3): 0xFFFF, (SR, 2): 4, (SR, 3): 8}


class Mode(Enum):
    REGISTER = auto()
    CONSTANT = auto()  # from a constant generator
    IMMEDIATE = auto()
    INDIRECT = auto()
    INCREMENT = auto()
    INDEXED = auto()
    SYMBOLIC = auto()
    ABSOLUTE = auto()


class Operand(NamedTuple):
    mode: Mode
    register: int = ZERO
    value: int = 0  # the constant, the index or the address

    @property
    def is_constant(self) -> bool:
        return self.mode in (Mode.CONSTANT, Mode.IMMEDIATE)

    @property
    def cycles(self) -> int:
        """The cycles that it takes as a source, beyond those of a register."""
        if self.mode in (Mode.REGISTER, Mode.CONSTANT):
            return 0
        return 1 if self.mode in (Mode.IMMEDIATE, Mode.INDIRECT, Mode.INCREMENT) else 2

    def is_register(self, register: int) -> bool:
        return self.mode == Mode.REGISTER and self.register == register

    def __str__(self) -> str:
        signed = self.value if self.value >> 16 else (self.value ^ 0x8000) - 0x8000
        if self.is_constant:
            return f"#{signed}" if abs(signed) < 256 else f"#{self.value:#x}"
        if self.register == ZERO and self.mode == Mode.INDIRECT:
            return "@pc"
        if self.register == ZERO:
            name = PORTS.get(self.value, f"{self.value:#x}")
            return f"&{name}" if self.mode == Mode.ABSOLUTE else name
        index = signed if abs(signed) < 0x1000 else hex(self.value)
        forms = {Mode.INDIRECT: "@{}", Mode.INCREMENT: "@{}+", Mode.INDEXED: f"{index}({{}})"}
        return forms.get(self.mode, "{}").format(_REGISTER_NAMES[self.register])


class Translator(Assembler):
    """One instruction, which starts `time` cycles into its block."""

    WIDTH = 2  # of a register, as ADD_FLAGS counts it
    ADDRESSES = 0xFFFF

    def __init__(self, code: memoryview, address: int, multiplier: Multiplier, time: int) -> None:
        super().__init__()
        self.code, self.address, self.multiplier, self.time = code, address, multiplier, time
        self.length, self.cycles, self.size, self.text = 0, 1, 2, "?"

    @property
    def bits(self) -> int:
        return min(8 * self.size, 20)

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    def fetch(self) -> int:
        if self.length + 2 > len(self.code):
            raise Unmodelled("the code ends here")
        self.length += 2
        return int.from_bytes(self.code[self.length - 2 : self.length], "little")

    def operand(self, register: int, mode: int) -> Operand:
        here = self.address + self.length
        if (register, mode) in _CONSTANTS:
            return Operand(Mode.CONSTANT, value=_CONSTANTS[register, mode])
        if (register, mode) == (PC, 3):
            return Operand(Mode.IMMEDIATE, value=self.fetch())
        if (register, mode) == (PC, 2):
            return Operand(Mode.INDIRECT, value=here)
        if (register, mode) == (PC, 1):
            return Operand(Mode.SYMBOLIC, value=here + self.fetch() & 0xFFFF)
        if (register, mode) == (SR, 1):
            return Operand(Mode.ABSOLUTE, value=self.fetch())
        modes = Mode.REGISTER, Mode.INDEXED, Mode.INDIRECT, Mode.INCREMENT
        return Operand(modes[mode], register, self.fetch() if mode == 1 else 0)

    def is_port(self, place: Operand) -> bool:
        """Whether this is a multiplier register. Only absolute addresses reach those."""
        if place.register != ZERO or place.value & ~1 not in self.multiplier.ports:
            return False
        if self.size != 2 or place.value & 1:
            raise Unmodelled("the multiplier is modelled for whole words only")
        return True

    def step(self, register: int, amount: int) -> None:
        self.emit(Kind.ADD_FLAGS, register, register, imm=amount, e=N + SHADOW, size=self.WIDTH)

    def load(self, place: Operand, d: int | None = None, cycle: int = SOONEST_ACCESS) -> int:
        if self.is_port(place):
            return self.multiplier.read(self, d, place.value, self.time + cycle)
        d = self.load_at(d, *self.locate(place))
        if place.mode == Mode.INCREMENT and place.register != d:
            self.step(place.register, self.stride(place.register))
        return d

    def stride(self, register: int) -> int:
        return max(self.size, 2) if register == SP else self.size

    def locate(self, place: Operand) -> tuple[int, int]:
        """The operand's address, as a base register and an offset."""
        return place.register, place.value

    def load_at(self, d: int | None, a: int, imm: int) -> int:
        return self.emit(Kind.LOAD, d, a, imm=imm, size=self.size, aligned=True)

    def store_at(self, value: int, a: int, imm: int) -> None:
        self.emit(Kind.STORE, SINK, a, imm=imm, c=value, size=self.size, aligned=True)

    def store(self, place: Operand, value: int) -> None:
        if self.is_port(place):
            self.multiplier.write(self, value, place.value, self.time + self.cycles)
        else:
            self.store_at(value, *self.locate(place))

    def status(self) -> int:
        word = SR
        for flag, name in (C, "hs"), (Z, "eq"), (N, "mi"), (V, "vs"):
            into = None if word == SR else word
            word = self.emit(Kind.UMAAL, into, self.condition(name), imm=_FLAG_BITS[flag], c=word)
        return word

    def set_status(self, word: int) -> None:
        asleep = self.emit(Kind.AND, None, word, imm=CPUOFF)
        self.emit(Kind.REFUSE_IF, SINK, c=asleep)  # only an interrupt would wake it
        self.emit(Kind.AND, SR, word, imm=0xFFFF & ~_FLAGS)
        self.emit(Kind.AND, C, word, imm=1)
        self.emit(Kind.XOR, Z, self.emit(Kind.AND, Z, word, imm=2), imm=2)
        self.emit(Kind.LSL, N, word, imm=29)
        self.emit(Kind.LSL, V, word, imm=23)

    def read(self, place: Operand, cycle: int = SOONEST_ACCESS) -> int:
        """A register that holds the operand, cut to the instruction's size."""
        if place.is_constant or place.is_register(CG):
            return self.move(None, imm=place.value & self.mask) if place.value else ZERO
        if place.mode != Mode.REGISTER:
            return self.load(place, cycle=cycle)
        if place.register == PC:
            return self.move(None, imm=self.address + 2 & self.mask)
        word = self.status() if place.register == SR else place.register
        return word if self.size >= self.WIDTH else self.emit(Kind.AND, None, word, imm=self.mask)

    def target(self, place: Operand) -> int | None:
        """The register that a result can go straight into, if any."""
        return place.register if place.mode == Mode.REGISTER and place.register > CG else None

    def write(self, place: Operand, value: int) -> None:
        if place.mode != Mode.REGISTER:
            self.store(place, value)
        elif place.register == PC:
            self.jump(value)
        elif place.register == SP:
            self.emit(Kind.AND, SP, value, imm=self.ADDRESSES - 1)
        elif place.register == SR:
            self.set_status(value)
        elif place.register == CG:
            self.move(SINK)
        elif place.register != value or not self.micros:
            self.move(place.register, value)

    def jump(self, a: int = ZERO, imm: int = 0, c: int = ONE, role: Role = Role.JUMP) -> None:
        # The next block cannot know of a product under way, so it must not be able to meet one.
        self.multiplier.require_idle(self.time + self.cycles + SOONEST_ACCESS)
        self.emit(Kind.BRANCH, SINK, a, imm=imm, c=c, size=0, role=role)

    def push(self, value: int) -> None:
        self.store_at(value, SP, -self.stride(SP))
        self.step(SP, -self.stride(SP))

    def set_flags(self, result: int, carry: int | None = None, overflow: int = ZERO) -> None:
        """As the logical instructions do: unless it is given, C is the opposite of Z."""
        self.emit(Kind.LSL, N, result, imm=32 - self.bits)
        self.move(Z, result)
        self.emit(Kind.SELECT, C, ONE, c=result if carry is None else carry)
        self.emit(Kind.LSL, V, overflow, imm=32 - self.bits)

    def double_cycles(self, name: str, source: Operand, place: Operand) -> int:
        if place.mode != Mode.REGISTER:
            return source.cycles + (3 if name in ("mov", "bit", "cmp") else 4)
        if place.register == PC:
            return source.cycles + (2 if source.mode == Mode.IMMEDIATE else 3)
        return source.cycles + 1

    def double(self, name: str, source: Operand, place: Operand) -> None:
        """A double-operand instruction (format I)."""
        self.cycles = self.double_cycles(name, source, place)
        self.second = source.register if source.mode == Mode.REGISTER else None
        d = self.target(place)
        if name == "dadd":
            raise Unmodelled("decimal addition is not modelled")
        if name == "mov":
            if source.is_constant and place.is_register(PC):
                return self.jump(imm=source.value & self.mask)
            if source.is_constant and d:
                return self.write(place, self.move(d, imm=source.value & self.mask))
            if place.is_register(PC) and source == Operand(Mode.INCREMENT, SP):
                return self.jump(self.load(source), role=Role.RETURN)
            in_memory = not source.is_constant and source.mode != Mode.REGISTER
            return self.write(place, self.load(source, d) if in_memory else self.read(source))
        if place.is_register(SR) and name in ("bic", "bis") and source.is_constant:
            return self.change_status(source.value, name == "bis")
        if place.is_register(SR) and name not in ("bic", "bis", "bit", "cmp"):
            raise Unmodelled("both the result and its flags would go to SR")

        b, imm = (ZERO, source.value & self.mask) if source.is_constant else (self.read(source), 0)
        # As a destination, PC has passed the source's extra word too.
        now = Operand(Mode.CONSTANT, value=self.address + self.length)
        a = self.read(now if place.is_register(PC) else place, source.cycles + SOONEST_ACCESS)
        if name in ("add", "addc", "sub", "subc", "cmp"):
            kind = Kind.ADD_FLAGS if name.startswith("add") else Kind.SUB_FLAGS
            carry = C if name.endswith("c") else ZERO if name == "add" else ONE
            d = SINK if name == "cmp" else d
            result = self.emit(kind, d, a, b, imm, c=carry, e=N, size=min(self.size, 3))
        elif name == "bis":
            result = self.emit(Kind.OR, d, a, b, imm)
        elif name == "bic":
            result = self.emit(Kind.XOR, d, a, self.emit(Kind.AND, None, a, b, imm))
        elif name == "xor":
            both = self.emit(Kind.AND, None, a, b, imm)
            result = self.emit(Kind.XOR, d, a, b, imm)
            self.set_flags(result, overflow=both)
        else:
            result = self.emit(Kind.AND, d if name == "and" else None, a, b, imm)
            self.set_flags(result)
        return None if name in ("cmp", "bit") else self.write(place, result)

    def change_status(self, bits: int, on: bool) -> None:
        """Bit by bit, so that a cleared carry owes nothing to the other flags' taint."""
        if self.size == 1 or (on and bits & CPUOFF):
            raise Unmodelled("sleep and byte writes to SR are not modelled")
        for flag, value in (C, on), (Z, not on), (N, on << 31), (V, on << 31):
            if bits & _FLAG_BITS[flag]:
                self.move(flag, imm=value)
        others = bits & ~_FLAGS
        self.emit(Kind.OR if on else Kind.AND, SR, SR, imm=others if on else ~others)

    def call(self, place: Operand) -> None:
        a = ZERO if place.is_constant else self.move(None, self.read(place))
        self.push(self.move(None, imm=self.address + self.length))
        self.jump(a, place.value & self.mask if place.is_constant else 0, role=Role.CALL)

    def return_from_interrupt(self) -> None:
        """RETI. libgcc's multiplications push SR and return this way."""
        self.set_status(self.load(Operand(Mode.INCREMENT, SP)))
        self.jump(self.load(Operand(Mode.INCREMENT, SP)), role=Role.RETURN)

    def single(self, name: str, place: Operand) -> None:
        """A single-operand instruction (format II)."""
        if self.size == 1 and name in ("swpb", "sxt", "call"):
            raise Unmodelled("it has no byte form")
        if name == "push":
            self.cycles = 3 + place.cycles // 2
            return self.push(self.read(place))
        if name == "call":
            self.cycles = 4 + place.cycles // 2 + (place.mode == Mode.ABSOLUTE)
            return self.call(place)
        if place.is_constant or place.is_register(PC) or place.is_register(SR):
            raise Unmodelled("its destination is a constant")

        self.cycles = 2 + place.cycles if place.cycles else 1
        a, d, top = self.read(place), self.target(place), self.mask + 1 >> 1
        if name == "swpb":
            low, above = (self.emit(Kind.AND, None, a, imm=x) for x in (0xFFFF, 0xF_0000))
            turned = self.emit(Kind.LSR, None, self.emit(Kind.UMAAL, None, low, imm=0x10001), imm=8)
            result = self.emit(Kind.OR, d, self.emit(Kind.AND, None, turned, imm=0xFFFF), above)
        elif name == "sxt":
            result = self.emit(Kind.AND, d, self.sign_extend(None, a, 8), imm=self.ADDRESSES)
            self.set_flags(result)
        else:
            kind = Kind.UMAAL if name == "rrc" else Kind.AND
            entering = self.emit(kind, None, {"rrc": C, "rra": a, "rru": ZERO}[name], imm=top)
            leaving = self.emit(Kind.AND, None, a, imm=1)
            result = self.emit(Kind.OR, d, self.emit(Kind.LSR, None, a, imm=1), entering)
            self.set_flags(result, carry=leaving)
        if place.mode == Mode.INCREMENT:
            place = Operand(Mode.INDIRECT, place.register, -self.stride(place.register))
        return self.write(place, result)

    def translate(self, word: int) -> None:
        if word >> 13 == 1:
            name, condition = list(_JUMPS.items())[word >> 10 & 7]
            goal = self.address + 2 + 2 * ((word & 0x3FF ^ 0x200) - 0x200) & self.ADDRESSES
            self.text, self.cycles = f"{name} {goal:#x}", 2
            return self.jump(imm=goal, c=self.condition(condition))
        if word == 0x1300:
            self.text, self.cycles = "reti", 5
            return self.return_from_interrupt()
        if word < 0x1000 or 0x1300 < word < 0x2000:
            self.text = f"{word:#06x}"
            raise Unmodelled("only an MSP430X has this instruction")

        self.size, suffix = (1, ".b") if word & 0x40 else (2, "")
        if word < 0x2000:
            name, place = SINGLE[word >> 7 & 7], self.operand(word & 15, word >> 4 & 3)
            self.text = f"{name}{suffix} {place}"
            return self.single(name, place)
        name, source = DOUBLE[(word >> 12) - 4], self.operand(word >> 8 & 15, word >> 4 & 3)
        indexed = word >> 7 & 1
        place = self.operand(word & 15, 1) if indexed else Operand(Mode.REGISTER, word & 15)
        text = f"{name}{suffix} {source}, {place}"
        self.text = _ALIASES.get(text, text)
        if place.is_constant:
            raise Unmodelled("its destination is a constant")
        return self.double(name, source, place)


def decode(
    code: memoryview, address: int, translator: type[Translator] = Translator
) -> Iterator[Instruction]:
    multiplier, time = Multiplier(older_ports=translator is not Translator), 0
    while True:
        t = translator(code, address, multiplier, time)
        try:
            t.translate(t.fetch())
        except Unmodelled as reason:
            t.micros, t.text = [Micro(Kind.REFUSE)], f"{t.text} ; {reason}"
        yield Instruction(address, t.text, t.micros, t.cycles, t.length, second=t.second)
        code, address, time = code[t.length :], address + t.length, time + t.cycles


MSP430 = FrontEnd(decode, 16, MSP430_EABI, remembers=True, register_names=_REGISTER_NAMES)
