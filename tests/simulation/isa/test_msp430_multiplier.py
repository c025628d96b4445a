"""The MPY32's model, and what the MSP430 firmware owes to the real one."""

import struct
from itertools import pairwise, product, takewhile
from random import Random

import numpy as np
import pytest

from ladderlab.curves import scheme_named
from ladderlab.simulation.cpu.engine import Probe, Weights
from ladderlab.simulation.cpu.faults import SiteError
from ladderlab.simulation.cpu.lanes import LANES, rows
from ladderlab.simulation.cpu.machine import Machine
from ladderlab.simulation.cpu.program import Program
from ladderlab.simulation.firmware.machine import Firmware
from ladderlab.simulation.isa.microcode import BUS, HIDDEN, SHADOW, Kind
from ladderlab.simulation.isa.msp430.decoder import MSP430, decode
from ladderlab.simulation.isa.msp430.multiplier import PORTS
from ladderlab.targets.firmware.assembly.msp430.routine import Mpy32, Routine
from ladderlab.targets.firmware.build import build_image
from ladderlab.targets.firmware.cpus import CPUS
from ladderlab.tracesets.source import as_rows

ROM, RAM = 0x8000, 0x2000
ADDRESSES = {name: address for address, name in PORTS.items()}
RESULTS = ["RES0", "RES1", "RES2", "RES3", "SUMEXT"]
NOP, NEXT, RET = [0x4303], [0x3C00], [0x4130]  # NEXT jumps to the next instruction


def put(name, register=4):
    return [0x4082 | register << 8, ADDRESSES[name]]


def get(name, register=4):
    return [0x4210 | register, ADDRESSES[name]]


def start(mode, op1_bits, op2_bits):
    """r5:r4 times r7:r6."""
    op1 = put(mode) if op1_bits == 16 else put(f"{mode}32L") + put(f"{mode}32H", 5)
    return op1 + (put("OP2", 6) if op2_bits == 16 else put("OP2L", 6) + put("OP2H", 7))


def machine_for(words):
    code = struct.pack(f"<{len(words) + 1}H", *words, *RET)
    return Machine(Program(MSP430, ROM, code), RAM, bytes(8))


def run(words):
    machine_for(words).call(ROM, RAM + 8)


def number(words):
    return sum(word << 16 * i for i, word in enumerate(words))


@pytest.mark.parametrize(("mode", "op1", "op2"), list(product(["MPY", "MAC"], [16, 32], [16, 32])))
def test_products(mode, op1, op2):
    narrow_sum = mode == "MAC" and op1 == op2 == 16
    names = ["RESLO", "RESHI", "SUMEXT"] if narrow_sum else RESULTS
    words = start("MPY", 32, 32) + NOP * 8  # so that stale upper halves would show
    words += [word for i, name in enumerate(RESULTS[:4]) for word in put(name, 8 + i)]
    words += start(mode, op1, op2) + NOP * 8
    machine = machine_for(words + [word for i, n in enumerate(names) for word in get(n, 4 + i)])
    rng = Random(1)
    inputs = [[rng.choice([0xFFFF, rng.getrandbits(16)]) for _ in range(8)] for _ in range(LANES)]
    machine.registers[4:12] = np.transpose(inputs)
    machine.call(ROM, RAM + 8)
    for given, result in zip(inputs, machine.registers[4:][: len(names)].T.tolist(), strict=True):
        addend = number(given[4:][: len(names) - 1]) if mode == "MAC" else 0
        assert (
            number(result) == number(given[: op1 // 16]) * number(given[2:][: op2 // 16]) + addend
        )


# SLAU367, section 5.2, counted from the last write. OP2H comes 3 cycles after OP2L here.
@pytest.mark.parametrize(
    ("op1", "op2", "delays"),
    [
        (16, 16, [3, 3, 4, 4, 3]),
        (32, 16, [3, 5, 6, 7, 7]),
        (16, 32, [0, 3, 4, 4, 4]),
        (32, 32, [0, 5, 7, 8, 8]),
    ],
)
def test_each_access_is_refused_one_cycle_too_soon(op1, op2, delays):
    accesses = [
        (get(name), delay, "not ready") for name, delay in zip(RESULTS, delays, strict=True)
    ]
    accesses += [(put(name), max(delays), "busy") for name in ("MAC32L", "OP2", "RES0")]
    accesses += [(NEXT, max(delays) - 2, "busy")]  # what follows a jump may write at once
    for access, delay, complaint in accesses:
        run(start("MPY", op1, op2) + NOP * (delay - 3) + access + NOP * 8)
        if delay > 3:
            with pytest.raises(SiteError, match=complaint):
                run(start("MPY", op1, op2) + NOP * (delay - 4) + access + NOP * 8)


def test_a_late_upper_half_delays_the_result():
    late = put("MPY32L") + put("MPY32H") + put("OP2L") + NOP * 20 + put("OP2H")
    run(late + NOP * 3 + get("RES3"))
    with pytest.raises(SiteError, match="RES3 is not ready"):
        run(late + NOP * 2 + get("RES3"))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (put("MACS"), "writing MACS is not modelled"),
        (put("MPY32CTL0"), "writing MPY32CTL0 is not modelled"),
        (get("OP2"), "reading OP2 is not modelled"),
        ([0x44C2, 0x4C0], "whole words"),
        ([0x4034, 0x4CE, 0x4425], "cannot read 2 bytes at 0x4ce"),
        (put("MPY") + NEXT + put("OP2"), "first operand"),
        (put("MPY32L") + put("MAC32H"), "must follow MAC32L"),
        (put("MPY") + put("OP2H"), "must follow OP2L"),
        (put("MPY") + put("OP2L") + NOP * 20 + get("RES0"), "not ready"),
        (start("MAC", 16, 16) + NEXT + get("RES2"), "mov &RES2"),
        (start("MAC", 16, 16) + NEXT + start("MAC", 32, 32), "OP2H"),
    ],
)
def test_what_is_not_modelled_is_refused(words, complaint):
    with pytest.raises(SiteError, match=complaint):
        run(words + NOP * 8)


def test_operands_and_results_leak_on_the_bus():
    machine = machine_for(start("MPY", 16, 16) + get("RES0") + get("RES1"))
    weights = Weights(*(int(name == "bus_value") for name in Weights._fields))
    machine.probe = Probe(rows(8), np.zeros(8, np.uint32), weights)
    machine.registers[[4, 6]] = [[0x0F0F], [0x8003]]
    machine.call(ROM, RAM + 8)
    high, low = divmod(0x0F0F * 0x8003, 1 << 16)
    assert machine.probe.leakage[:4, 0].tolist() == [8, 3, low.bit_count(), high.bit_count()]


def instructions(code, address):
    return list(takewhile(lambda i: i.address < address + len(code), decode(code, address)))


@pytest.mark.parametrize("name", [name for name in CPUS["msp430"].schemes if "bob" not in name])
def test_no_function_races_the_multiplier(name):
    image = build_image(scheme_named(name), "msp430")
    program, products = Program.of(image), 0
    for function, (address, size) in image.symbols.items():
        if size and image.function_at(address) == function:
            found = instructions(program.rom.data[address - program.base :][:size], address)
            assert [i.text for i in found if i.micros[0].kind == Kind.REFUSE] == [], function
            products += sum("OP2H" in i.text for i in found)
    assert products > 100


def test_a_product_without_its_filled_gap_is_refused():
    firmware, buffers = differing_inputs("x25519")
    program, (address, size) = firmware.machine.program, firmware.image.symbols["fe_mul"]
    code = bytearray(program.rom[address - program.base :][:size])
    found = instructions(memoryview(code), address)
    fetch = next(b for a, b in pairwise(found) if "OP2H" in a.text and "@" in b.text)
    code[fetch.address - address : fetch.address - address + 2] = struct.pack("<H", *NOP)
    hasty = Machine(Program(MSP430, address, bytes(code)), buffers[0], bytes(512))
    with pytest.raises(SiteError, match="the multiplier is still busy: `mov r11, &MAC32L"):
        hasty.call(address, buffers[0] + 512, *buffers)


def test_the_generator_waits_where_it_has_nothing_to_do():
    r = Routine("product", 0)
    for port in Mpy32.MPY32L, Mpy32.MPY32H, Mpy32.OP2L, Mpy32.OP2H:
        r.op("mov", "r12", port)
    r.op("mov", Mpy32.RES3, "r12")
    r.op("mov", "r12", Mpy32.OP2)
    r.op("mov", "r12", Mpy32.MPY)
    assert [part.count("nop") for part in r.text().split("mov")] == [0, 0, 0, 0, 5, 0, 4, 0]


def differing_inputs(name):
    """Firmware whose lanes hold different data in three buffers, and those buffers."""
    firmware = Firmware(build_image(scheme_named(name), "msp430"))
    rng, size = Random(3), 600 if "sidh" in name else 64
    start = firmware.image.symbols["lab_stack"].address
    firmware.machine.write(start, as_rows([rng.randbytes(3 * size) for _ in range(LANES)]))
    return firmware, [start + size * i for i in range(3)]


def lanes_agree(machine):
    state = machine.registers[[*range(SHADOW), BUS, *HIDDEN]]
    return (state == state[:, :1]).all()


@pytest.mark.parametrize("name", ["x25519", "sidh-p751-alice"])
@pytest.mark.parametrize("routine", ["swap_slots", "swap_addresses"])
def test_a_swap_leaves_nothing_behind_and_takes_one_time(name, routine):
    size = 2 if routine == "swap_addresses" else 576 if "sidh" in name else 64
    durations = set()
    for index in 0, 7, 8, 29, 300:
        firmware, (a, b, bits) = differing_inputs(name)
        machine = firmware.machine
        before = [machine.read(place, size).copy() for place in (a, b)]
        chosen = machine.read(bits + index // 8, 1) >> index % 8 & 1
        firmware.call(routine, a, b, bits, index)
        assert lanes_agree(machine)
        for place, own, other in (a, *before), (b, *before[::-1]):
            assert (machine.read(place, size) == np.where(chosen, other, own)).all()
        durations.add(int(machine.cursor["cycles"]))
    assert len(durations) == 1


def test_scrub_clears_the_multiplier_too():
    firmware, buffers = differing_inputs("x25519")
    firmware.call("fe_mul", *buffers)
    assert firmware.machine.registers[HIDDEN].any()
    firmware.call("scrub")
    assert lanes_agree(firmware.machine)
    assert not firmware.machine.registers[HIDDEN].any()
