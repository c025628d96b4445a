"""The MSP430 front end against mspdebug's simulator, and against TI's cycle tables."""

import re
import shutil
import struct
import subprocess
from itertools import product
from random import Random

import numpy as np
import pytest

from ladderlab.curves import scheme_named
from ladderlab.simulation.cpu.faults import SiteError
from ladderlab.simulation.cpu.machine import Machine
from ladderlab.simulation.cpu.program import Program
from ladderlab.simulation.firmware.machine import Firmware
from ladderlab.simulation.isa.microcode import C, Kind, N, V, Z
from ladderlab.simulation.isa.msp430.decoder import MSP430, PC, SP, SR, decode
from ladderlab.simulation.isa.msp430.extended import MSP430X
from ladderlab.targets.firmware.build import build_image

ROM, RAM, SIZE = 0x8000, 0x2000, 32
DOUBLE = "mov add addc subc sub cmp dadd bit bic bis xor and".split()  # noqa: SIM905
SINGLE = "rrc swpb rra sxt push call".split()  # noqa: SIM905
EDGES = [0, 1, 0x7F, 0x80, 0xFF, 0x100, 0x7FFF, 0x8000, 0xFF00, 0xFFFF]
FLAGS, CPUOFF = 0x107, 0x10
needs_mspdebug = pytest.mark.skipif(not shutil.which("mspdebug"), reason="mspdebug is absent")


def pack(*words):
    return struct.pack(f"<{len(words)}H", *(word & 0xFFFF for word in words))


def first(code):
    return next(decode(memoryview(code), ROM))


def mspdebug(commands, folder):
    """For each `md`, the registers as last printed and the memory."""
    (folder / "script").write_text("".join(f"{command}\n" for command in commands))
    command = ["mspdebug", "-n", "sim", "read script"]
    output = subprocess.run(command, cwd=folder, text=True, capture_output=True, check=True).stdout
    parts = re.split(r"((?:^ +\w+:.*\|\n)+)", output, flags=re.M)
    for before, dump in zip(parts[::2], parts[1::2], strict=False):
        values = re.findall(r": ([0-9a-f]{5})\)", before[before.rindex("( PC") :])
        registers = [int(values[4 * (i % 4) + i // 4], 16) for i in range(16)]
        yield registers, bytes.fromhex("".join(re.findall(r"^ +\w+:(.*?)\|", dump, re.M)))


def write(address, data):
    return [f"mw {address + i} {data[i : i + 64].hex(' ')}" for i in range(0, len(data), 64)]


class Case:
    """One instruction of a given form, with random operands that keep it inside RAM."""

    def __init__(self, rng, name, byte, source, target=None):
        self.rng, self.byte, self.words = rng, byte, []
        self.ram = pack(*(self.value() for _ in range(SIZE // 2)))
        general = dict(zip("ab", rng.sample(range(4, 16), 2), strict=True))
        self.names = {"pc": PC, "sp": SP, "sr": SR, "cg": 3} | general
        self.registers = {register: self.value() for register in general.values()}
        self.registers |= {SP: self.address() & ~1, SR: rng.getrandbits(9) & (FLAGS | 8)}
        register, mode = self.operand(*source)
        if target is None:
            opcode = 0x1000 | SINGLE.index(name) << 7 | register
        else:
            destination, indexed = self.operand(*target)
            opcode = DOUBLE.index(name) + 4 << 12 | register << 8 | indexed << 7 | destination
        self.code = pack(opcode | byte << 6 | mode << 4, *self.words)

    def value(self):
        return self.rng.choice([self.rng.choice(EDGES), self.rng.getrandbits(16)])

    def address(self):
        return RAM + self.rng.randrange(8, SIZE - 8, 1 if self.byte else 2)

    def operand(self, name, mode):
        register = self.names[name]
        if name in "ab" and mode:
            self.registers[register] = self.address()
        if mode == 1 and name != "cg":
            base = {"pc": ROM + 2 + 2 * len(self.words), "sr": 0}.get(name)
            self.words.append(
                self.rng.randrange(-4, 6, 2) if base is None else self.address() - base
            )
        elif (name, mode) == ("pc", 3):
            self.words.append(self.value())
        return register, mode

    def commands(self):
        sets = [f"set {r} {value}" for r, value in ({PC: ROM} | self.registers).items()]
        setup = *write(ROM, self.code + bytes(2)), *write(RAM, self.ram), *sets
        return [*setup, "step", f"md {RAM} {SIZE}"]

    def run(self, front_end):
        machine = Machine(Program(front_end, ROM, self.code + bytes(2)), RAM, self.ram)
        r, status = machine.registers, self.registers[SR]
        for register, value in self.registers.items():
            r[register] = value
        r[SR], r[C], r[Z] = status & ~FLAGS, status & 1, ~status & 2
        r[N], r[V] = (status & 4) << 29, (status & 0x100) << 23
        machine.jump(ROM)
        machine.run(1)
        after = dict(enumerate(r[:, 0].tolist()))
        after[SR] |= after[C] | (not after[Z]) << 1 | after[N] >> 31 << 2 | after[V] >> 31 << 8
        jumped = machine.cursor["micro"] < 0
        after[PC] = int(machine.cursor["pc"]) if jumped else ROM + len(self.code)
        assert not any(after[i] for i in range(3, 16) if i not in self.registers)
        return {i: after[i] for i in (PC, *self.registers)}, machine.read(RAM, SIZE)[0].tobytes()


def cases():
    rng = Random(1)
    sources = list(product(["a", "pc", "sp", "sr", "cg"], range(4)))
    targets = [*product(["a", "b", "pc", "sp", "sr"], range(2)), ("cg", 0)]
    for byte, source in product(range(2), sources):
        if byte and source == ("sp", 3):
            continue  # see test_bytes_on_the_stack
        yield from (Case(rng, name, byte, source, t) for name, t in product(DOUBLE, targets))
        names = SINGLE[4:] if source == ("pc", 2) else SINGLE  # the others would write to ROM
        yield from (
            Case(rng, name, byte, source) for name in names * 4 if (name, byte) != ("push", 1)
        )
    for name, byte in list(product(DOUBLE, range(2))) * 40:  # for the flags' corner cases
        yield Case(rng, name, byte, ("a", 0), ("b", 0))
    for opcode in [*range(0x2000, 0x4000, 29), *[0x1300] * 20]:  # the jumps, and reti
        case = Case(rng, "rra", 0, ("a", 0))
        case.code = pack(opcode)
        yield case


@needs_mspdebug
@pytest.mark.parametrize("front_end", [MSP430, pytest.param(MSP430X, marks=pytest.mark.whole)])
def test_every_form_against_mspdebug(front_end, tmp_path):
    accepted = [case for case in cases() if first(case.code).micros[0].kind != Kind.REFUSE]
    answers = mspdebug((line for case in accepted for line in case.commands()), tmp_path)
    wrong, names = [], set()
    for case, (registers, memory) in zip(accepted, answers, strict=True):
        text = first(case.code).text
        names.add(text.split()[0].removesuffix(".b"))
        if registers[SR] & CPUOFF:
            with pytest.raises(SiteError):
                case.run(front_end)
            continue
        ours, our_memory = case.run(front_end)
        if front_end is MSP430X:  # mspdebug has no bits 19:16, and SR has none above 11
            if text == "reti":
                registers[SR] &= 0xFFF
            ours = {
                i: x & 0xFFFF if text.startswith(("sxt", "reti")) else x for i, x in ours.items()
            }
        registers[PC] &= ~1  # mspdebug keeps these two bits, which the CPU does not have
        registers[SP] &= ~1
        if ours != {i: registers[i] for i in ours} or our_memory != memory:
            wrong.append((text, case.registers))
    assert not wrong
    assert len(names - {"ret", "nop", "clrc", "setc"}) == 26  # all 27 but dadd


def test_bytes_on_the_stack():
    """They take a whole word, and change half of it. mspdebug pops one byte, and pushes two."""
    machine = Machine(Program(MSP430, ROM, pack(0x1244, 0x4175)), RAM, b"\xaa" * 8)
    machine.registers[[SP, 4, 5]] = [[RAM + 4], [0x1234], [0xFFFF]]
    machine.jump(ROM)
    machine.run(1)  # push.b r4
    assert machine.registers[SP, 0] == RAM + 2
    machine.run(1)  # mov.b @sp+, r5
    assert machine.registers[[SP, 5], 0].tolist() == [RAM + 4, 0x34]
    assert machine.read(RAM, 4)[0].tobytes() == b"\xaa\xaa\x34\xaa"


@needs_mspdebug
@pytest.mark.parametrize(
    ("name", "routines"),
    [
        ("x25519", ["fe_add", "fe_sub", "fe_freeze", "fe_decode", "fe_encode", "multiply_row"]),
        ("kummer", ["fe4_hadamard", "swap_slots", "equal_mask", "copy_words", "__mspabi_mpyi"]),
        ("sidh-p751-bob", ["fp2_add", "fp2_sub", "fp2_times_4", "wide_sub_mod", "split_point"]),
    ],
)
def test_whole_routines_against_mspdebug(name, routines, tmp_path):
    """Those that need no more than its 16-bit multiplier, which is at other addresses."""
    rng, image = Random(2), build_image(scheme_named(name), "msp430")
    firmware, commands, ours = Firmware(image), ["simio add hwmult multiplier"], []
    program, machine = firmware.machine.program, firmware.machine
    code = bytearray(program.rom)
    moved = {0x4C0: 0x130, 0x4C8: 0x138, 0x4E4: 0x13A, 0x4E6: 0x13C}  # MPY, OP2, RES0, RES1
    for routine in "multiply_row", "__mspabi_mpyi":
        address, size = image.symbols[routine]
        place = slice(address - program.base, address - program.base + size)
        for ours_at, theirs_at in moved.items():
            code[place] = code[place].replace(pack(ours_at), pack(theirs_at))
    commands += [*write(program.base, bytes(code)), "setbreak 0xfff0"]

    size = 1200 if "sidh" in name else 300
    start, top = image.symbols["lab_stack"].address, firmware.stack_top
    for routine in routines * 4:
        data, buffers = rng.randbytes(size), [start + size // 3 * i for i in range(3)]
        count = {"fe_encode": 2, "equal_mask": 64, "copy_words": 64}.get(routine)
        arguments = *buffers[:2], count or buffers[2], rng.randrange(1, 40)
        machine.write(start, data)
        result = firmware.call(routine, *arguments)[0]
        ours.append((routine, result, machine.read(start, size)[0].tobytes()))
        registers = {PC: image.symbols[routine].address, SP: top - 2, SR: 0}
        registers |= dict(enumerate(arguments, 12))
        commands += [*write(start, data), *write(top - 2, pack(0xFFF0))]
        commands += [f"set {register} {value}" for register, value in registers.items()]
        commands += ["run", f"md {start} {size}"]
    for (routine, *state), (registers, memory) in zip(
        ours, mspdebug(commands, tmp_path), strict=True
    ):
        assert state == [registers[12], memory], routine


@needs_mspdebug
@pytest.mark.parametrize(
    ("cpu", "level"),
    [
        ("msp430x", "-O2"),
        *(pytest.param("msp430", x, marks=pytest.mark.whole) for x in ("-O0", "-Os", "-O2", "-O3")),
    ],
)
def test_a_whole_program_against_mspdebug(built, cpu, level, tmp_path):
    program, lanes = built("mixture.c", cpu, "clang", level), (0, 40, 63)
    inputs = np.random.default_rng(3).integers(0, 256, (2, 64, 256), np.uint8)
    machine, (out, secret, _) = program.machine(), program.buffers
    program.start(machine, "mixture", *inputs)
    machine.finish(10**7)
    commands = [*write(*program.rom), "setbreak 0xfff0"]
    registers = {PC: program.address("mixture"), SP: out - 2, SR: 0}
    for lane in lanes:
        commands += [*write(secret, inputs[:, lane].tobytes()), *write(out - 2, pack(0xFFF0))]
        commands += [line for data in program.data for line in write(*data)]
        commands += [
            f"set {r} {x}" for r, x in (*registers.items(), *enumerate(program.buffers, 12))
        ]
        commands += ["run", f"md {out} 24"]
    theirs = [memory for _, memory in mspdebug(commands, tmp_path)]
    assert [machine.read(out, 24)[lane].tobytes() for lane in lanes] == theirs
    assert len(set(theirs)) == len(lanes)


# SLAU367, section 4.5.1.5. By the source: `add` to a register, to PC and to memory; then rra,
# push and call.
@pytest.mark.parametrize(
    ("register", "mode", "cycles"),
    [
        (4, 0, [1, 3, 4, 1, 3, 4]),
        (4, 2, [2, 4, 5, 3, 3, 4]),
        (4, 3, [2, 4, 5, 3, 3, 4]),
        (PC, 3, [2, 3, 5, None, 3, 4]),
        (SR, 3, [1, 3, 4, None, 3, 4]),
        (4, 1, [3, 5, 6, 4, 4, 5]),
        (PC, 1, [3, 5, 6, 4, 4, 5]),
        (SR, 1, [3, 5, 6, 4, 4, 6]),
    ],
    ids=["Rn", "@Rn", "@Rn+", "#N", "#8", "x(Rn)", "symbolic", "absolute"],
)
def test_cycles(register, mode, cycles):
    def measured(opcode):
        instruction = first(pack(opcode | mode << 4, RAM, RAM))
        return None if instruction.micros[0].kind == Kind.REFUSE else instruction.cycles

    double = [measured(0x5000 | register << 8 | target) for target in (5, PC, 0x85)]
    assert double + [measured(op | register) for op in (0x1100, 0x1200, 0x1280)] == cycles
    for opcode in 0x4085, 0x9085, 0xB085:  # mov, cmp and bit save a cycle on memory
        assert measured(opcode | register << 8) == cycles[2] - 1


@pytest.mark.parametrize("carry", [0, 1])
def test_a_jump_takes_two_cycles_either_way(carry):
    machine = Machine(Program(MSP430, ROM, pack(0x2C10, 0)), RAM, bytes(4))
    machine.registers[C] = carry
    machine.jump(ROM)
    machine.run(1)
    assert machine.cursor["cycles"] == 2


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ([0x4DB2, 0x04E0], "mov @r13+, &OP2L"),
        ([0x54D5, 0xFFFE, 0x4000], "add.b -2(r4), 0x4000(r5)"),
        ([0x903C, 0x1234], "cmp #0x1234, r12"),
        ([0x12B0, 0x4400], "call #0x4400"),
        ([0x23FE], "jne 0x7ffe"),
        ([0x4130], "ret"),
    ],
)
def test_text(words, text):
    assert first(pack(*words)).text.partition(" ;")[0] == text


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([0x153A], "only an MSP430X has this instruction: `0x153a`"),
        ([0x1840, 0x4C0D], "only an MSP430X"),
        ([0xAC0D], "dadd r12, r13"),
        ([0xD032, 0x0018], "sleep"),
        ([0x4032, 0x0010], "mov #16, sr"),
        ([0x421C, RAM + 1], "cannot read 2 bytes at 0x2001"),
        ([0x4303, 0x403C], "the code ends"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name_and_address(words, complaint):
    machine = Machine(Program(MSP430, ROM, pack(*words)), RAM, bytes(8))
    machine.jump(ROM)
    with pytest.raises(SiteError, match=f"{complaint}.* at 0x800[02]"):
        machine.run(2)
