"""The top of the gateware: processors behind the register map."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ladderlab.targets.fpga import registers
from ladderlab.targets.fpga.design import Design
from ladderlab.targets.fpga.gateware.processor import Processor
from ladderlab.targets.fpga.gateware.settings import SETTLING, Settings
from ladderlab.targets.fpga.layout import SETTINGS
from ladderlab.targets.fpga.registers import READ_LATENCY, VOIDING, Error, Register
from ladderlab.targets.fpga.units.base import delayed


class _Bus(wiring.Component):  # type: ignore[misc]
    address: In(registers.ADDRESS_BITS)  # type: ignore[valid-type]
    write: In(1)  # type: ignore[valid-type]
    write_data: In(8)  # type: ignore[valid-type]
    frame_error: In(1)  # type: ignore[valid-type]
    read_data: Out(8)  # type: ignore[valid-type]
    busy: Out(1)  # type: ignore[valid-type]
    trigger: Out(1)  # type: ignore[valid-type]

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.byte, self.register = self.address[:8], self.address[8:]

    def written(self, register: int) -> Value:
        return self.write & (self.register == register)


class Core(_Bus):
    """All the design's cores. CORE chooses the one that the bus, `busy` and `trigger` are of."""

    def elaborate(self, platform: object) -> Module:
        m, count = Module(), self.design.variety.cores
        chosen = Signal(range(count))
        choosing = self.written(Register.CORE)
        with m.If(choosing & (self.write_data < count)):
            m.d.sync += chosen.eq(self.write_data)
        cores = [_Single(self.design, number) for number in range(count)]
        for number, core in enumerate(cores):
            m.submodules[f"core{number}"] = core
            with m.If(chosen == number):
                m.d.comb += [
                    core.address.eq(self.address),
                    core.write.eq(self.write & ~(choosing & (self.write_data < count))),
                    core.write_data.eq(self.write_data),
                    core.frame_error.eq(self.frame_error),
                    self.read_data.eq(core.read_data),
                    self.busy.eq(core.busy),
                    self.trigger.eq(core.trigger),
                ]
        return m


class _Single(_Bus):
    def __init__(self, design: Design, number: int) -> None:
        super().__init__(design)
        self._number = number

    def elaborate(self, platform: object) -> Module:
        m, host = Module(), Module()
        processor = Processor(self.design.program)
        m.submodules.processor, m.submodules.host = processor.build(), host
        settings, status, cycles = Settings(host, self.design), Signal(8), Signal(32)
        accepted = self.write & ~self.busy
        with host.If(accepted & (self.register == Register.SETTINGS)), host.Switch(self.byte):
            for i in range(SETTINGS.size):
                with host.Case(i):
                    host.d.sync += settings.bits.word_select(i, 8).eq(self.write_data)

        starting = Signal(SETTLING + 1)  # the settings may have been written a cycle before
        host.d.sync += starting.eq(Cat(accepted & (self.register == Register.GO), starting))
        loaded = self._loaded(host, settings, accepted, starting[-1])
        begin = starting[-1] & settings.valid & loaded
        host.d.comb += [
            self.busy.eq(starting.any() | processor.busy),
            self.trigger.eq(processor.trigger),
        ]
        with host.If(starting[0]):
            host.d.sync += cycles.eq(0)
        with host.Elif(processor.running):
            host.d.sync += cycles.eq(cycles + 1)
        self._connect(host, processor, settings, begin, accepted)

        ours = self.register > Register.USER_LED
        errors = {
            Error.RANGE: self._take_operands(host, processor, accepted)
            | self._scalar_too_long(settings, accepted),
            Error.BUSY: self.write & self.busy & ours,
            Error.FRAME: self.frame_error,
            Error.SETTINGS: starting[-1] & ~settings.valid | self.written(Register.CORE),
            Error.OPERANDS: starting[-1] & settings.valid & ~loaded,
        }
        kept = Mux(accepted & (self.register == Register.STATUS), 0, status)
        raised = Cat(errors.get(error, Const(0)) for error in Error)
        host.d.sync += status.eq(kept | raised | processor.control.errors)

        plain = {
            Register.CRYPT_TYPE: Const(registers.CORE_TYPE, 8),
            Register.CRYPT_REV: Const(registers.REVISION, 8),
            Register.IDENTIFY: Const(registers.IDENTITY, 8),
            Register.GO: self.busy,
            Register.STATUS: status,
            Register.SETTINGS: settings.bits,
            Register.CYCLES: cycles,
            Register.CORE: Const(self._number, 8),
            Register.DESIGN: Const(
                int.from_bytes(self.design.digest, "little"), 8 * registers.DIGEST_SIZE
            ),
        }
        # Clearing the status does not bring back what a fault has spoilt. Only a good run does.
        void, spoilt = Signal(), (status & int(VOIDING)).any()
        host.d.sync += void.eq(spoilt | Mux(starting[-1], ~begin, void))
        self._answer(host, processor, plain, ~(self.busy | void | spoilt))
        return m

    def _loaded(self, m: Module, settings: Settings, accepted: Value, start: Value) -> Value:
        """Whether each scalar and operand that a run needs is new.

        A run overwrites them, and the settings decide where they lie.
        """
        lanes = self.design.program.routines.lanes
        needs = {Register.SCALAR + lane.number: Const(1) for lane in lanes}
        needed = (settings.rpc if v in x.scale else Const(1) for x in lanes for v in x.operands)
        needs |= enumerate(needed, Register.OPERAND)
        fresh, loaded = Signal(len(needs)), Signal()
        with m.If(start | accepted & (self.register == Register.SETTINGS)):
            m.d.sync += fresh.eq(0)
        with m.Elif(accepted):
            m.d.sync += fresh.eq(fresh | Cat(self.register == register for register in needs))
        m.d.sync += loaded.eq((fresh | ~Cat(needs.values())).all())
        return loaded

    def _connect(
        self, m: Module, processor: Processor, settings: Settings, begin: Value, accepted: Value
    ) -> None:
        sequencer, control = processor.sequencer, processor.control
        for name in "start", "after_ladder", "after_walk":
            m.d.sync += getattr(sequencer, name).eq(getattr(settings.route, name))
        for name in "ladder_steps", "walk_steps":
            m.d.sync += getattr(sequencer, name).eq(getattr(settings, name))
        by_twist = len(self.design.program.routines.parties) == 1
        m.d.comb += [
            sequencer.begin.eq(begin),
            sequencer.factor_bytes.eq(settings.factor_bytes),
            sequencer.region.eq(settings.region),
            sequencer.first.eq(settings.first),
            control.begin.eq(begin),
            control.steps.eq(settings.steps),
            control.masked.eq(settings.masked),
            control.order.eq(control.twist if by_twist else settings.party),
            Cat(control.byte, control.register).eq(self.address),
            control.data.eq(self.write_data),
            control.write.eq(accepted),
            processor.host.seed.eq(settings.seed),
            processor.host.reset.eq(accepted & (self.register == Register.SETTINGS)),
        ]

    def _scalar_too_long(self, settings: Settings, accepted: Value) -> Value:
        routines = self.design.program.routines
        excess = [
            Mux(
                self.byte == whole,
                self.write_data[rest:].any(),
                (self.byte > whole) & self.write_data.any(),
            )
            for whole, rest in (divmod(party.scalar_bits, 8) for party in routines.parties)
        ]
        scalar = self.register.matches(*(Register.SCALAR + lane.number for lane in routines.lanes))
        return accepted & scalar & Mux(settings.party, excess[-1], excess[0])

    def _word_and_byte(self) -> tuple[Value, Value]:
        split = self.design.layout.stride.bit_length() - 1
        return self.byte[split:], self.byte[:split]

    def _take_operands(self, m: Module, processor: Processor, accepted: Value) -> Value:
        """A word goes to the register file with its last byte. Returns whether it is too wide."""
        layout, port = self.design.layout, processor.host
        word, byte = self._word_and_byte()
        operand = (
            accepted
            & (self.register[5:] == Register.OPERAND >> 5)
            & (self.register[:5] < len(port.operands))
        )
        within = (word < layout.words) & (byte < layout.word_size)
        staged, last = Signal(8 * layout.word_size), byte == layout.word_size - 1
        with m.If(operand & within):
            m.d.sync += staged.eq(Cat(staged[8:], self.write_data))
        m.d.comb += [port.write.eq(operand & within & last), port.write_data.eq(staged)]
        m.d.comb += [port.index.eq(self.register[:5]), port.word.eq(word)]
        spare = self.write_data[(layout.word_bits - 1) % 8 + 1 :]
        return operand & Mux(within, last & spare.any(), self.write_data.any())

    def _answer(
        self, m: Module, processor: Processor, plain: dict[Register, Value], open_: Value
    ) -> None:
        layout, port = self.design.layout, processor.host
        word, byte = self._word_and_byte()
        result = (self.register[5:] == Register.RESULT >> 5) & (
            self.register[:5] < len(port.results)
        )
        m.d.comb += port.read.eq(result & open_ & ~self.write & (word < layout.words))
        early = Signal(8)
        with m.Switch(self.register):
            for register, value in plain.items():
                with m.Case(register):
                    m.d.comb += early.eq(value.word_select(self.byte, 8))
        lag = port.read_latency
        byte = delayed(m, Mux(port.read, byte, 0), lag, "byte")
        reading, early = delayed(m, port.read, lag, "reading"), delayed(m, early, lag, "early")
        data = Mux(reading, port.read_data.word_select(byte, 8), early)
        m.d.comb += self.read_data.eq(delayed(m, data, READ_LATENCY - lag, "answer"))
