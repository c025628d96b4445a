"""Rohde & Schwarz's RTO, RTE and RTP exports: settings in NAME.bin, samples in NAME.Wfm.bin.

The layout is that of the maker's RTOReadBin.m. RigolWFM gives only volts, and refuses a history.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.tracesets.formats.records import Records, blaming, check_holds, every, scaling
from ladderlab.tracesets.limits import MAX_HEADER_BYTES, check_count
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import Held, Seekable, TraceSet, check_matrix

_KIND = "a Rohde & Schwarz waveform"
_SAMPLES_NAME = re.compile(r"\.wfm(\.bin)$", re.IGNORECASE)
_START = struct.Struct("<2I")  # the format, and the samples stored for each acquisition
# Always little-endian, whatever the setting ByteOrder says.
_TYPES = {0: "i1", 1: "<i2", 4: "<f4", 5: "<f8", 6: "<f4"}
_WITH_TIMES = 6  # each sample starts with a float64 time


def is_settings(head: bytes) -> bool:
    return b"<?xml" in head[:8] and b"<Database" in head


def settings_of(path: Path) -> Path | None:
    """The file of settings, if `path` is named as a file of samples."""
    name, found = _SAMPLES_NAME.subn(r"\1", path.name)
    return path.with_name(name) if found else None


def samples_of(path: Path) -> Path:
    return path.with_suffix(f".Wfm{path.suffix}")


@dataclass(frozen=True)
class _Settings:
    entries: dict[str, dict[str, str]]

    @classmethod
    def of(cls, path: Path) -> "_Settings":
        check_count(path, path.stat().st_size, MAX_HEADER_BYTES, "bytes")
        props = reversed(list(ElementTree.parse(path).iter("Prop")))  # the first of a name counts
        return cls({prop.get("Name", ""): prop.attrib for prop in props})

    def text(self, name: str) -> str:
        return self.entries.get(name, {}).get("Value", "")

    def number(self, name: str, slot: str | None = None) -> float:
        """A setting or, in an export of several channels, that of one."""
        name, key = (name, "Value") if slot is None else (f"MultiChannel{name}", slot)
        if key not in self.entries.get(name, {}):
            raise ValueError(f"it lacks the setting {name}")
        return float(self.entries[name][key])

    def is_on(self, name: str) -> bool:
        return self.text(name) == "eRS_ONOFF_ON"

    def channels(self) -> list[tuple[str, str | None]]:
        """Each one's name and slot, in the order in which their samples alternate."""
        if not self.is_on("MultiChannelExport"):
            return [(_channel_name(self.text("Source")), None)]
        states, sources = (self.entries[f"MultiChannel{key}"] for key in ("ExportState", "Source"))
        slots = (f"I_{index}" for index in range(len(states)))
        return [(_channel_name(sources[s]), s) for s in slots if states.get(s) == "eRS_ONOFF_ON"]

    def scale(self, slot: str | None) -> tuple[float, float]:
        """The volts of one code, and of code 0."""
        division = self.number("VerticalScale", slot)
        gain = (
            division * self.number("VerticalDivisionCount") / self.number("NofQuantisationLevels")
        )
        position = self.number("VerticalPosition", slot)
        return gain, self.number("VerticalOffset", slot) - position * division


def _channel_name(source: str) -> str:
    return source.removeprefix("eRS_SIGNAL_SOURCE_").removesuffix("_TR1")


def _one_channel(
    records: Records, index: int, start: int, stop: int, rows: int
) -> Iterator[NDArray[Any]]:
    for batch in records.span(start, stop, rows):
        yield batch["values"][:, :, index]


def read_rohde(path: Path, reading: Reading) -> TraceSet:
    """Either file of the pair may be named."""
    described = settings_of(path) or path
    sampled = samples_of(path) if described == path else path
    for file in described, sampled:
        if not file.is_file():
            raise InputError(f"{path} is half of {_KIND}: {file.name} must lie beside it")
    with blaming(path, _KIND):
        settings = _Settings.of(described)
        if "ENVELOPE" in settings.text("TraceType") or "DIGITAL" in settings.text("SourceType"):
            raise InputError(f"{path} holds an envelope or digital lines, not an analog waveform")
        channels = settings.channels()
        index = reading.pick(path, [name for name, _ in channels])
        records, stamps = _records(sampled, settings, len(channels))
        dtype, (name, slot) = records.dtype["values"].base, channels[index]
        gain, offset = settings.scale(slot) if dtype.kind == "i" else (1.0, 0.0)
        interval = "SignalResolution" if settings.text("SignalResolution") else "Resolution"
        attributes = scaling(path, settings.number(interval), gain, offset, channel=name)
        count = len(records.offsets)
        columns = {"start_time": Held.of(settings.number("XStart"), count)}
        if stamps:
            times = stamps.whole()[:, 0]
            columns["trigger_time"] = Held.of(times - times[0], count)
    check_matrix(path, (count, records.width), dtype)
    read = Seekable(partial(_one_channel, records, index), count)
    return TraceSet(path, "rohde-schwarz", count, records.width, dtype, read, columns, attributes)


def _records(path: Path, settings: _Settings, channels: int) -> tuple[Records, Records | None]:
    """Each acquisition's samples of all channels, and its time stamp if it has one."""
    with path.open("rb") as file:
        form, _ = _START.unpack(file.read(_START.size))
    if form not in _TYPES:
        raise ValueError(f"its sample format is {form}")
    time = [("time", "<f8")] if form == _WITH_TIMES else []
    point = np.dtype([*time, ("values", _TYPES[form], (channels,))])
    stored, skipped, kept, count = (
        int(settings.number(name))
        for name in (
            "SignalHardwareRecordLength",
            "LeadingSettlingSamples",
            "SignalRecordLength",
            "NumberOfAcquisitions",
        )
    )
    if skipped < 0 or min(kept, count) < 1 or skipped + kept > stored:
        raise ValueError("its lengths contradict each other")
    stamp = 8 if settings.is_on("TimestampState") else 0
    stride = stamp + stored * point.itemsize
    check_holds(path, end := _START.size + count * stride)
    if extra := path.stat().st_size - end:
        raise ValueError(f"{extra:,} bytes follow its last acquisition")
    offsets = every(_START.size + stamp + skipped * point.itemsize, stride, count)
    stamps = Records(path, every(_START.size, stride, count), 1, np.dtype("<f8"))
    return Records(path, offsets, kept, point), stamps if stamp else None
