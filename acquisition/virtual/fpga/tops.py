"""The boards' gateware between packed pins, as the RTL simulator wants them."""

from collections.abc import Mapping
from typing import Any

from amaranth import Cat, ClockDomain, Elaboratable, Module, Mux, Signal

from ladderlab.targets.fpga.boards.catalogue import PAUSE
from ladderlab.targets.fpga.boards.pacer import Pacer
from ladderlab.targets.fpga.boards.serial import SerialBridge
from ladderlab.targets.fpga.boards.usb import UsbBridge

_QUICK_PAUSE = 1024  # its first half still outlasts a status frame at 4 cycles a bit


class _Top(Elaboratable):  # type: ignore[misc]
    def __init__(self, core: Any, readable: Mapping[int, int]) -> None:
        self.pins_in, self.pins_out = Signal(32), Signal(32)
        self._quick = Signal()
        self._pacer = Pacer(core, Mux(self._quick, _QUICK_PAUSE, PAUSE))
        self._readable = readable


class SerialTop(_Top):
    """The cycles of a bit are an input, so that one model serves every serial board."""

    def elaborate(self, platform: object) -> Module:
        m, pacer, bit_cycles = Module(), self._pacer, Signal(6)
        m.submodules.pacer = pacer
        m.submodules.bridge = bridge = SerialBridge(pacer, bit_cycles)
        m.d.comb += Cat(bridge.rx, self._quick, bit_cycles).eq(self.pins_in)
        at_rest = bridge.idle & pacer.enabled & ~pacer.core.busy
        m.d.comb += self.pins_out.eq(Cat(pacer.trigger, at_rest, bridge.tx))
        return m


class UsbTop(_Top):
    """Without the clock multiplexer, which is a primitive of Xilinx's."""

    def elaborate(self, platform: object) -> Module:
        m, pacer = Module(), self._pacer
        m.domains.sync = sync = ClockDomain(reset_less=True)
        m.domains.usb = usb = ClockDomain(reset_less=True)
        m.submodules.pacer = pacer
        m.submodules.bridge = b = UsbBridge(pacer, self._readable)
        controls = Cat(sync.clk, usb.clk, b.rdn, b.wrn, b.cen, b.start, b.dip_clock, self._quick)
        m.d.comb += Cat(controls, b.data_in, b.address).eq(self.pins_in)
        flags = Cat(pacer.trigger, b.current, b.drives, b.header_clock, b.clock_out, b.led)
        m.d.comb += [self.pins_out[:8].eq(flags), self.pins_out[8:16].eq(b.data_out)]
        return m
