"""A made-up scope that takes one record an arming: its driver, and then its optional twin."""

from math import ceil

import numpy as np

from ladderlab.acquisition.scopes.visarecords import Layout, Records, as_codes
from ladderlab.acquisition.scopes.visascope import VisaScope
from ladderlab.acquisition.virtual.scopes import instrument as twin
from ladderlab.acquisition.virtual.scopes.transports import served
from ladderlab.acquisition.virtual.wiring import Faults
from ladderlab.tracesets.source import TraceFormat

RAILS = -128, 127


class Acme(VisaScope):
    makers = ("ACME",)

    def _prepare(self) -> None:
        config = self.config
        self.set(":PROBe:CHANnel", config.channel)
        self.set(":PROBe:COUPling", config.coupling.upper())
        self.set(":PROBe:IMPedance", config.impedance)
        self.set(":PROBe:FILTer", int(config.bandwidth_limit))
        self.set_vertical(":PROBe:SCALe", ":PROBe:OFFSet", divisions=8, sign=1)
        self.set(":TRIGger:CHANnel", config.trigger_channel)
        self.set_level(":TRIGger:LEVel")

    def _timebase(self, span: float, rate: float, slots: int) -> tuple[float, float] | None:
        if slots > 1:
            return None
        rate = self.link.number(f":TIME:RATE {rate:E};RATE?")
        return self.link.number(f":TIME:POINts {ceil(span * rate)};POINts?") / rate, rate

    def _position(self, before: float, span: float) -> None:
        self.set(":TIME:STARt", -before, slack=span / 200)

    def _start(self, count: int) -> None:
        self.link.write(":SINGle")

    def _ready(self) -> bool:
        return self.link.ask(":STATe?") == "READY"

    def _force(self) -> None:
        self.link.write(":FORCe")

    def _acquired(self) -> int:
        return int(self.link.ask(":STATe?") == "DONE")

    def _stop(self) -> None:
        self.link.write(":STOP")

    def _download(self) -> Records:
        points, rate, start, gain, zero = self.link.numbers(":PREamble?", 5)
        form = TraceFormat(int(points), np.dtype("i1"), RAILS, rate, gain, zero)
        window = self.window(Layout(form, start))
        return Records(as_codes(self.link.block(":DATA?"), "i1", form.samples)[None, window])


class VirtualAcme(twin.Instrument):
    def __init__(self, faults: Faults, arm_latency: float = 0) -> None:
        super().__init__(faults, "ACME,VIRTUAL,0,1.0", arm_latency)
        for header, default, parse in (
            ("PROBe:CHANnel", 1, twin.between(1, 4, int)),
            ("PROBe:COUPling", "DC", twin.choice("AC", "DC")),
            ("PROBe:IMPedance", 1e6, twin.nearest((50, 1e6))),
            ("PROBe:FILTer", 0, twin.switch),
            ("PROBe:SCALe", 1.0, twin.between(1e-3, 10)),
            ("PROBe:OFFSet", 0.0, twin.between(-10, 10)),
            ("TRIGger:CHANnel", 1, twin.between(1, 4, int)),
            ("TRIGger:LEVel", 0.0, twin.between(-5, 5)),
            ("TIME:RATE", 1e9, twin.nearest(twin.decades((1, 2.5, 5), 1e3, 1e9))),
            ("TIME:POINts", 1000, twin.between(100, 1e7, int)),
            ("TIME:STARt", 0.0, twin.between(-1, 0)),
        ):
            self.setting(header, default, parse)
        self.command("SINGle", self.start)
        self.command("FORCe", self.force)
        self.command("STOP", self.stop)
        self.command("STATe?", self._state)
        self.command("PREamble?", self._preamble)
        self.command("DATA?", self._data)

    def sweep(self) -> twin.Sweep:
        return twin.Sweep(*(self.values[f"TIME:{key}"] for key in ("STARt", "RATE", "POINts")))

    def converter(self, channel: int) -> twin.Converter:
        return twin.Converter(self.values["PROBe:SCALe"] / 25, self.values["PROBe:OFFSet"], *RAILS)

    def trigger_level(self) -> float | None:
        wired = self.values["TRIGger:CHANnel"] == twin.TRIGGER_CHANNEL
        return self.values["TRIGger:LEVel"] if wired else None

    def _state(self, _: str) -> str:
        return "READY" if self.armed() else "ARMING" if self.running else "DONE"

    def _preamble(self, _: str) -> str:
        sweep, adc = self.held().sweep, self.held().converters[self.values["PROBe:CHANnel"]]
        return f"{sweep.points},{sweep.rate},{sweep.start},{adc.gain},{adc.zero}"

    def _data(self, _: str) -> bytes:
        codes = self.held().codes(self.values["PROBe:CHANnel"], 0)
        return twin.block(codes.astype(np.int8).tobytes(), 9)


serve = served("acme", VirtualAcme)
