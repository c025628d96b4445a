"""The register file, in flip-flops or in RAM."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import xor

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.memory import Memory

from ladderlab.curves.settings import SEED_BITS
from ladderlab.targets.fpga.gateware.decoder import Slot
from ladderlab.targets.fpga.graph import Variable
from ladderlab.targets.fpga.program import Program
from ladderlab.targets.fpga.units.base import NO_COLLISIONS, Ports, delayed

_POLYNOMIAL = 0x61  # primitive, of degree SEED_BITS (Xilinx XAPP052, table 3)


class HostPort:
    """The host's way in, a word at a time, while the processor is idle."""

    def __init__(self, program: Program) -> None:
        architecture, lanes = program.architecture, program.routines.lanes
        self.operands = [variable for lane in lanes for variable in lane.operands]
        self.results = [variable for lane in lanes for variable in lane.results]
        self.index = Signal(range(max(len(self.operands), len(self.results))))
        self.word = Signal(range(architecture.words))
        self.read, self.write = Signal(), Signal()
        self.write_data = Signal(architecture.word_bits)  # a cycle after `write`
        self.read_data = Signal(architecture.word_bits)
        self.read_latency = 1 + architecture.read_latency
        self.seed = Signal(8)  # of the scrambling; 0 for none
        self.reset = Signal()  # of the exchanged addresses


def _selected(m: Module, select: Value, values: Mapping[int, Value], into: Signal) -> None:
    with m.Switch(select):
        for case, value in values.items():
            with m.Case(case):
                m.d.comb += into.eq(value)


def _number(variable: Variable) -> int:
    assert variable.register is not None
    return variable.register


def flip_flops(
    program: Program, slots: Mapping[str, Slot], units: Mapping[str, Ports], host: HostPort
) -> Module:
    """Each unit has ports of its own, and is wired to the registers that the program needs."""
    m, width = Module(), program.architecture.word_bits
    registers = [Signal(width, name=f"r{i}") for i in range(program.registers)]
    sources: dict[int, list[tuple[Value, Value]]] = defaultdict(list)
    for port, slot in slots.items():
        action = next(iter(slot.actions))
        due = slot.any(lambda _: True)
        for i, (field, wired) in enumerate(zip(slot.fields, slot.registers, strict=True)):
            place = delayed(m, field, 1, f"{port}_place{i}_")
            if action.result is None:
                choices = {j: registers[r] for j, r in enumerate(wired)}
                _selected(m, place, choices, units[action.unit].operands[i])
            else:
                writing = delayed(m, due, 1, f"{port}_due")
                for j, r in enumerate(wired):
                    sources[r].append(
                        (writing & (place == j), units[action.unit].results[action.result])
                    )
    index, writing = (
        delayed(m, host.index, 1, "host_index"),
        delayed(m, host.write, 1, "host_write"),
    )
    for i, variable in enumerate(host.operands):
        sources[_number(variable)].append((writing & (index == i), host.write_data))
    for r, choices_of_r in sources.items():
        for enable, value in choices_of_r:
            with m.If(enable):
                m.d.sync += registers[r].eq(value)
    _selected(
        m, index, {i: registers[_number(v)] for i, v in enumerate(host.results)}, host.read_data
    )
    return m


class _Addresses:
    """From a register's number to its place in the RAM."""

    def __init__(
        self, m: Module, program: Program, base: Value, exchange: Value, host: HostPort
    ) -> None:
        self._m, self._program, self._base = m, program, base
        self.bits = (program.registers - 1).bit_length()
        self._crossed: Value = Const(0)
        self._powers: list[Value] = []
        if True in program.choices["address"]:
            assert program.registers < 1 << SEED_BITS
            self.bits = SEED_BITS
            self._crossed = Signal(name="crossed")
            m.d.sync += self._crossed.eq((self._crossed ^ exchange) & ~host.reset)
            # Sasdrich's scrambling takes addresses from an LFSR, whose states are its seed times
            # the powers of x in GF(2^n). So does this. An XOR would keep every distance as it was.
            seed = host.seed[: self.bits]
            power = Mux(seed.any(), seed, 1)
            for i in range(self.bits):
                self._powers.append(held := Signal(self.bits, name=f"power{i}"))
                m.d.comb += held.eq(power)
                power = held << 1 ^ Mux(held[-1], _POLYNOMIAL, 0)

    def __call__(self, register: Value) -> Value:
        program = self._program
        if program.registers > program.stack_start:
            register = register + Mux(register >= program.stack_start, self._base, 0)
        if not self._powers:
            return register[: self.bits]
        logical = Signal(self.bits)
        crossing = self._crossed & (register < program.swapped)
        self._m.d.comb += logical.eq((register ^ crossing) + 1)  # no seed would move 0
        return reduce(
            xor, (Mux(bit, power, 0) for bit, power in zip(logical, self._powers, strict=True))
        )


class _Stream:
    """A port's addresses while an element passes, from the cycle after its instruction."""

    def __init__(
        self,
        m: Module,
        name: str,
        words: int,
        starts: Value,
        places: Sequence[Value],
        host: tuple[Value, Value],  # whether the host has the port, and its word
    ) -> None:
        self.active, word = Signal(name=f"{name}_active"), Signal(range(words), name=f"{name}_word")
        held = [Signal(len(place), name=f"{name}_address{i}") for i, place in enumerate(places)]
        once = Signal(name=f"{name}_once")
        with m.If(starts | host[0]):
            m.d.sync += [register.eq(place) for register, place in zip(held, places, strict=True)]
            m.d.sync += [self.active.eq(1), word.eq(Mux(starts, 0, host[1])), once.eq(~starts)]
        with m.Elif(once | (word == words - 1)):
            m.d.sync += self.active.eq(0)
        with m.Else():
            m.d.sync += word.eq(word + 1)
        self.addresses = [Cat(register, word) for register in held]


def ram(
    program: Program,
    slots: Mapping[str, Slot],
    units: Mapping[str, Ports],
    host: HostPort,
    base: Value,
    exchange: Value,
) -> Module:
    """Each operand that can be read at once has its own copy of its bank."""
    m, architecture = Module(), program.architecture
    words, width, single = (
        architecture.words,
        architecture.word_bits,
        architecture.storage == "single-port",
    )
    place = _Addresses(m, program, base, exchange, host)
    numbers = [
        Array(Const(_number(v), place.bits) for v in vs)[host.index]
        for vs in (host.results, host.operands)
    ]
    host_register = Mux(host.write, numbers[1], numbers[0])

    def stream(port: str, hosted: Value) -> _Stream:
        slot = slots[port]
        starts = slot.any(
            lambda action: action.result is not None or bool(units[action.unit].operands)
        )
        first, *others = slot.fields
        places = [place(Mux(hosted, host_register, first)), *map(place, others)]
        return _Stream(m, port, words, starts, places, (hosted, host.word))

    writers = []
    for bank in range(architecture.banks):
        port = architecture.write_port("", 0, bank)
        path = stream(port, host.write | host.read if single else host.write)
        writers.append((path, *_written(m, slots[port], port, path, units, host)))

    read_by_host = []
    readers = {
        architecture.issue_port(name): name for name, ports in units.items() if ports.operands
    }
    for port, name in readers.items():
        hosted = port in ("ram", *(f"read{bank}" for bank in range(architecture.banks)))
        path = writers[0][0] if single else stream(port, host.read if hosted else Const(0))
        for i, bank in enumerate(architecture.read_banks(name)):
            writer, writing, data = writers[bank]
            memory = Memory(shape=width, depth=words << place.bits, init=[], attrs=NO_COLLISIONS)
            m.submodules[f"{port}_copy{i}"] = memory
            write, read = memory.write_port(), memory.read_port(domain="comb")
            address = Signal(len(read.addr), name=f"{port}_at{i}")
            # In a write, both of a single port's addresses name the one register.
            m.d.comb += address.eq(
                Mux(writing, writer.addresses[0], path.addresses[i])
                if single
                else path.addresses[i]
            )
            m.d.comb += [
                read.addr.eq(address),
                write.addr.eq(address if single else writer.addresses[0]),
            ]
            m.d.comb += [write.data.eq(data), write.en.eq(writing)]
            word = Signal(width, name=f"{port}_data{i}")
            with m.If(path.active & ~writing if single else path.active):
                m.d.sync += word.eq(read.data)
            operand = delayed(m, word, architecture.read_latency - 1, f"{port}_output{i}_")
            m.d.comb += [
                p.operands[i].eq(operand)
                for n, p in units.items()
                if p.operands and architecture.issue_port(n) == port
            ]
            if hosted and i == 0:
                read_by_host.append(operand)
    bank_read = Array(variable.bank for variable in host.results)[host.index]
    bank_read = (
        delayed(m, Value.cast(bank_read), host.read_latency, "host_bank")
        if architecture.banks > 1
        else 0
    )
    m.d.comb += host.read_data.eq(Array(read_by_host)[bank_read])
    return m


def _written(
    m: Module, slot: Slot, port: str, path: _Stream, units: Mapping[str, Ports], host: HostPort
) -> tuple[Value, Value]:
    """Whether a port writes in this cycle, and what."""
    results = list(dict.fromkeys((a.unit, a.result) for a in slot.actions if a.result is not None))

    numbers = {
        a: 2 + results.index((a.unit, a.result)) for a in slot.actions if a.result is not None
    }
    source = Signal(range(2 + len(results)), name=f"{port}_source")  # 0 for a read, 1 for the host
    with m.If(
        slot.any(lambda a: a.result is not None or bool(units[a.unit].operands))
        | host.write
        | host.read
    ):
        m.d.sync += source.eq(slot.number(numbers) | host.write)
    data = Signal.like(host.write_data, name=f"{port}_written")
    wires = [host.write_data, *(units[unit].results[result] for unit, result in results)]
    _selected(m, source, dict(enumerate(wires, 1)), data)
    return path.active & source.any(), data
