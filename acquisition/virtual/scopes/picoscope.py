"""Pico's native driver, as a table of functions under the real pypicosdk.

Arguments and status codes are as pypicosdk 1.7.5 passes and names them. Beside the scopes' common
faults it knows "usb_error": an arming finds the cable pulled and plugged in again.
"""

import ctypes
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.acquisition.scopes.picoscope import library
from ladderlab.acquisition.virtual.wiring import Cables, Faults, Pulse

SERIAL_NUMBER = "virtual"
NOT_FOUND, NOT_RESPONDING, BAD_HANDLE, BAD_PARAMETER = 3, 7, 12, 13
BAD_TIMEBASE, BAD_RANGE, BAD_CHANNEL, BAD_TRIGGER = 14, 15, 16, 17
TOO_MANY_SAMPLES, TOO_MANY_SEGMENTS, NO_SAMPLES, BUSY, TOO_FEW_SEGMENTS = 29, 30, 37, 39, 66
BAD_COUPLING, NO_BUFFERS, BAD_RATIO_MODE, BAD_RESOLUTION, TOO_MANY_CHANNELS = 69, 70, 71, 288, 289
_BITS = {0: 8, 10: 10, 1: 12, 2: 14, 3: 15, 4: 16}
_MILLIVOLTS = (10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000)
_SIGNAL, _TRIGGER, _LOGIC_VOLTS = 0, 1, 3.3  # the probe is on A, and the trigger on B and AUX
_SEGMENT_OVERHEAD = 64


@dataclass(frozen=True)
class PicoModel:
    variant: str
    api: str
    bits: tuple[int, ...]
    memory: int  # samples at 8 bits, for all channels together
    aux: int


MODELS = {
    "3000E": PicoModel("3417E", "psospa", (8, 10), 1 << 31, 1001),
    "5000D": PicoModel("5444D", "ps5000a", (8, 12, 14, 15, 16), 1 << 29, 4),
    "6000E": PicoModel("6424E", "ps6000a", (8, 10, 12), 1 << 32, 1001),
}


class _Status(Exception):
    pass


def _require(condition: object, status: int) -> None:
    if not condition:
        raise _Status(status)


def _plain(argument: Any) -> Any:
    """Numbers by value; for a pointer, what it points to."""
    if isinstance(argument, ctypes._SimpleCData):
        return argument.value
    return getattr(argument, "_obj", argument)


class Native:
    """A capitalised method is the C function of that name, less its prefix and its handle."""

    def __init__(self, model: PicoModel, faults: Faults, memory: int | None) -> None:
        self.model, self.faults, self.memory = model, faults, memory or model.memory
        self.plugged = True
        self._old = model.api == "ps5000a"
        self._handle, self._open, self._lock = 0, False, RLock()
        self._clear()

    def _clear(self) -> None:
        self._bits, self._segments, self._wanted = 8, 1, 1
        self._channels = dict.fromkeys(range(4), (5.0, 0.0))  # range and offset; all start on
        self._buffers: dict[tuple[int, int], Any] = {}
        self._captures: list[dict[int, NDArray[np.floating]]] = []
        self._running = self._triggers = False

    def __getattr__(self, symbol: str) -> Callable[..., int]:
        name = symbol.removeprefix(self.model.api)
        function = getattr(type(self), name)

        def call(*arguments: Any) -> int:
            values = list(map(_plain, arguments))
            with self._lock:
                try:
                    if name not in ("OpenUnit", "GetVariantDetails"):
                        _require(values.pop(0) == self._handle and self._open, BAD_HANDLE)
                        _require(self.plugged or name == "CloseUnit", NOT_RESPONDING)
                    function(self, *values)
                except _Status as status:
                    return int(status.args[0])
            return 0

        return call

    def OpenUnit(self, handle: Any, serial: bytes | None, resolution: int, *power: Any) -> None:
        known = serial in (None, SERIAL_NUMBER.encode())
        _require(self.plugged and known and not self._open, NOT_FOUND)
        _require(_BITS.get(resolution) in self.model.bits, BAD_RESOLUTION)
        self._clear()
        self._bits, self._open = _BITS[resolution], True
        handle.value = self._handle = 16_384  # the same each time, so a late close hits a new unit

    def CloseUnit(self) -> None:
        self._open = self._running = False

    def GetUnitInfo(self, text: Any, room: int | None, needed: Any, kind: int) -> None:
        answer = {1: "3.0", 3: self.model.variant, 4: SERIAL_NUMBER}[kind].encode()
        needed.value = len(answer) + 1
        if text is not None:
            text.value = answer

    def GetVariantDetails(self, name: bytes, length: int, text: Any, room: Any, form: int) -> None:
        text.value = json.dumps({"NumberOfAnalogueChannels": 4}).encode()

    def ChannelCombinationsStateless(self, found: Any, count: Any, *conditions: Any) -> None:
        count.value = 1
        if found is not None:
            found[0] = 0x3_000F  # four channels and two digital ports

    def GetDeviceResolution(self, resolution: Any) -> None:
        resolution.value = next(key for key, bits in _BITS.items() if bits == self._bits)

    @property
    def _step(self) -> int:
        return 1 << 16 - self._bits

    @property
    def _top(self) -> int:
        return 32_767 if self._old and self._bits > 8 else 32_768 - self._step

    def MaximumValue(self, value: Any) -> None:
        value.value = self._top

    def MinimumValue(self, value: Any) -> None:
        value.value = -self._top

    def GetAdcLimits(self, resolution: int, low: Any, high: Any) -> None:
        low.value, high.value = -self._top, self._top

    def SetChannelOn(self, channel: int, coupling: int, *rest: Any) -> None:
        if self.model.api == "psospa":
            _, nanovolts, _, offset, _ = rest
            volts = nanovolts / 1e9
        else:
            _require(rest[0] < len(_MILLIVOLTS), BAD_RANGE)
            volts, offset = _MILLIVOLTS[rest[0]] / 1e3, rest[1]
        _require(0 <= channel < 4, BAD_CHANNEL)
        _require(coupling in (0, 1) or (coupling == 50 and not self._old), BAD_COUPLING)
        others = len(self._channels.keys() - {channel})
        _require(others < {15: 2, 16: 1}.get(self._bits, 4), TOO_MANY_CHANNELS)
        self._channels[channel] = volts, offset

    def SetChannelOff(self, channel: int) -> None:
        self._channels.pop(channel, None)

    def SetChannel(self, channel: int, on: int, coupling: int, span: int, offset: float) -> None:
        if on:
            self.SetChannelOn(channel, coupling, span, offset)
        else:
            self.SetChannelOff(channel)

    def SetBandwidthFilter(self, channel: int, bandwidth: int) -> None:
        _require(0 <= channel < 4, BAD_CHANNEL)

    def SetAuxIoMode(self, mode: int) -> None:
        _require(mode == 0, BAD_PARAMETER)

    def SetAutoTriggerMicroSeconds(self, time: int) -> None:
        _require(time == 0, BAD_PARAMETER)  # an automatic trigger is not modelled

    def SetSimpleTrigger(
        self, on: int, source: int, level: int, direction: int, delay: int, automatic: int
    ) -> None:
        _require(source in self._channels or source == self.model.aux, BAD_TRIGGER)
        self.SetAutoTriggerMicroSeconds(automatic)
        volts = level / self._top * self._channels.get(source, (5.0,))[0]
        sees = (source == 1001) or (source in (_TRIGGER, 4) and 0 < volts < _LOGIC_VOLTS)
        self._triggers = bool(on and sees and direction == 2 and not delay)

    def _interval(self, timebase: int) -> float:
        """Seconds, whether or not the scope can sample that fast."""
        if self.model.api == "psospa":
            return timebase * 1e-12
        if not self._old:
            return 2.0**timebase / 5e9 if timebase < 5 else (timebase - 4) / 156_250_000
        if self._bits in (12, 16):
            return 2.0**timebase / 1e9 if timebase < 4 else (timebase - 3) / 62_500_000
        return 2.0**timebase / 1e9 if timebase < 3 else (timebase - 2) / 125_000_000

    def _allows(self, timebase: int) -> bool:
        """Channels and extra bits share the converters."""
        shared = max(len(self._channels), 1) * (1 if self._bits == 8 else 2)
        fastest = (1e9 if self._old else 5e9) / shared
        if self._bits > 12:
            fastest = 62.5e6 if self._bits == 16 else 125e6
        whole = self.model.api != "psospa" or timebase % 200 == 0
        return whole and self._interval(timebase) * fastest > 0.999

    def NearestSampleIntervalStateless(self, flags: int, seconds: float, *rest: Any) -> None:
        *_, timebase, interval = rest
        if self.model.api == "psospa":
            near = [*range(200, 1800, 200), int(seconds * 5e9 + 1e-6) * 200]
        else:
            near = list(range(8))
            for rate in (62.5e6, 125e6, 156.25e6):
                near += [int(seconds * rate) + step for step in range(2, 6)]
        timebase.value = min(
            filter(self._allows, near), key=lambda n: abs(self._interval(n) - seconds)
        )
        interval.value = self._interval(timebase.value)

    @property
    def _segment_samples(self) -> int:
        return self.memory // (1 if self._bits == 8 else 2) // self._segments - _SEGMENT_OVERHEAD

    def MemorySegments(self, count: int, samples: Any) -> None:
        """Divide the memory. `samples` receives a segment's size, for all channels together."""
        _require(not self._running, BUSY)
        _require(
            1 <= count <= min(10_000, self.memory // 4 // _SEGMENT_OVERHEAD), TOO_MANY_SEGMENTS
        )
        self._segments, self._captures = count, []
        samples.value = self._segment_samples

    def _room(self, timebase: int, samples: int) -> int:
        _require(self._channels, BAD_CHANNEL)
        _require(self._allows(timebase), BAD_TIMEBASE)
        room = self._segment_samples // len(self._channels)
        _require(samples <= room, TOO_MANY_SAMPLES)
        return room

    def GetTimebase(self, timebase: int, samples: int, ns: Any, room: Any, segment: int) -> None:
        room.value = self._room(timebase, samples)
        ns.value = self._interval(timebase) * 1e9

    GetTimebase2 = GetTimebase

    def SetDataBuffer(self, channel: int, buffer: Any, samples: int, *rest: int) -> None:
        kind, segment, mode, action = (1, *rest, 2) if self._old else rest
        if action & 1:
            self._buffers.clear()
        if buffer is not None:
            _require(kind == 1 and samples <= len(buffer), BAD_PARAMETER)
            self._require_raw(mode)
            self._buffers[channel, segment] = np.ctypeslib.as_array(buffer)[:samples]

    def _require_raw(self, mode: int) -> None:
        _require(mode == (0 if self._old else 0x8000_0000), BAD_RATIO_MODE)

    def SetNoOfCaptures(self, count: int) -> None:
        self._wanted = count

    def RunBlock(
        self, before: int, after: int, timebase: int, ms: Any, first: int, done: Any, context: Any
    ) -> None:
        if self.faults.strikes("usb_error"):
            self._open = False
            raise _Status(NOT_RESPONDING)
        # pypicosdk lets this status pass, and the last run's captures are still there.
        _require(not (self._captures and self.faults.strikes("stale_record")), BUSY)
        _require(not self._running, BUSY)
        _require(first + self._wanted <= self._segments, TOO_FEW_SEGMENTS)
        self._room(timebase, before + after)
        self._before, self._after, self._rate = before, after, 1 / self._interval(timebase)
        self._captures, self._running = [], True

    def pulse(self, pulse: Pulse) -> None:
        with self._lock:
            if self.faults.strikes("extra_trigger"):
                self._capture(None)
            if not self.faults.strikes("missed_trigger"):
                self._capture(pulse)

    def _capture(self, pulse: Pulse | None) -> None:
        if not (self._running and self._triggers):
            return
        before, count = self._before, self._before + self._after
        logic = np.zeros(count, np.float32)
        logic[before : before + (round(pulse.seconds * self._rate) if pulse else 2)] = _LOGIC_VOLTS
        signal = pulse.volts(-before / self._rate, self._rate, count) if pulse else logic * 0
        self._captures.append({_SIGNAL: signal, _TRIGGER: logic})
        self._running = len(self._captures) < self._wanted

    def Stop(self) -> None:
        self._running = False

    def IsReady(self, ready: Any) -> None:
        ready.value = len(self._captures) == self._wanted

    def GetNoOfCaptures(self, count: Any) -> None:
        count.value = len(self._captures)

    def GetValuesBulk(self, *arguments: Any) -> None:
        arguments = (0, *arguments) if self._old else arguments
        start, length, first, last, _, mode, overflow = arguments
        _require(not self._running, BUSY)
        _require(last < len(self._captures), NO_SAMPLES)
        self._require_raw(mode)
        length.value = count = min(length.value, self._before + self._after - start)
        for segment in range(first, last + 1):
            overflow[segment - first] = 0
            for channel, (span, offset) in self._channels.items():
                buffer = self._buffers.get((channel, segment))
                _require(buffer is not None and len(buffer) >= count, NO_BUFFERS)
                volts = self._captures[segment].get(channel, np.zeros(start + count))[start:]
                codes = np.rint((volts[:count] + offset) / span * self._top / self._step)
                codes *= self._step
                overflow[segment - first] |= int(np.abs(codes).max() > self._top) << channel
                self._buffers[channel, segment][:count] = np.clip(codes, -self._top, self._top)


@contextmanager
def plug_in(
    cables: Cables, faults: Faults, model: str = "6000E", memory: int | None = None
) -> Iterator[Native]:
    """While this lasts, pypicosdk loads this in the place of any native driver."""
    if model not in MODELS:
        raise InputError(f"there is no virtual PicoScope {model!r}; there are {', '.join(MODELS)}")
    base, native = library().base, Native(MODELS[model], faults, memory)

    def load(path: str) -> Native:
        if native.model.api not in path:
            raise OSError(f"{path} is not installed")
        return native

    loader = SimpleNamespace(**vars(ctypes) | {"CDLL": load})
    patched = patch.multiple(base, ctypes=loader, _get_lib_path=lambda: "")
    with patched, cables.plugged(native.pulse):
        yield native


@contextmanager
def serve(
    cables: Cables, faults: Faults, model: str = "6000E", memory: int | None = None
) -> Iterator[dict[str, Any]]:
    with plug_in(cables, faults, model, memory):
        yield {"driver": "picoscope", "series": model, "serial_number": SERIAL_NUMBER}
