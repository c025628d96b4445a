"""Siglent's .bin files. RigolWFM parses the headers; its own reader keeps only the volts."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ladderlab import InputError
from ladderlab.tracesets.formats.records import Records, blaming, check_holds, scaling, unscaled
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.traceset import TraceSet

# By the library's name for a revision: its parser, and where the samples start unless it says.
_REVISIONS = {
    "v0_1": ("SiglentV01Bin", 0x8A60),
    "v0_2": ("SiglentV02Bin", 0x932C),
    "v1": ("SiglentV1Bin", 0x800),
    "v2": ("SiglentV2Bin", 0x800),
    "v3": ("SiglentV3Bin", 0x800),
    "v4": ("SiglentV4Bin", None),
}


def revision_of(path: Path, head: bytes) -> str | None:
    """None if this is no whole Siglent file. The oldest have no mark: many files pass for one."""
    from RigolWFM.siglent import detect_revision_from_bytes

    try:
        revision = str(detect_revision_from_bytes(head, path.stat().st_size))
    except ValueError:
        return None
    return None if revision == "old" else revision


def _value(quantity: Any) -> float:
    return float(quantity.value * 1000.0 ** (int(quantity.magnitude) - 8))


def _each(header: Any, name: str) -> list[Any]:
    """A setting of channels 1 to 4, which the revisions name in three ways."""
    if listed := getattr(header, f"ch_{name}_1_4", None) or getattr(header, f"ch_{name}", None):
        return list(listed.entries)
    return [getattr(header, f"ch{number}_{name}") for number in range(1, 5)]


def read_siglent(path: Path, revision: str, reading: Reading) -> TraceSet:
    from kaitaistruct import KaitaiStream

    if revision not in _REVISIONS:
        raise InputError(f"{path} is a Siglent file of revision {revision}: export it as CSV")
    parser, first = _REVISIONS[revision]
    parse = getattr(import_module(f"RigolWFM.siglent_{revision}_bin"), parser)
    with path.open("rb") as file, blaming(path, "a Siglent waveform"):
        header = parse(KaitaiStream(file))
        if not (slots := [slot for slot, on in enumerate(_each(header, "on")) if on]):
            raise InputError(f"{path} holds no waveform of channels 1 to 4: export it as CSV")
        index = reading.pick(path, [f"CH{slot + 1}" for slot in slots])
        slot, samples = slots[index], int(header.wave_length)
        order = ">" if getattr(header, "byte_order", 0) else "<"
        dtype = np.dtype(order + ("u2" if getattr(header, "data_width", 0) else "u1"))
        first, size = first or header.data_offset_byte, samples * dtype.itemsize
        check_holds(path, first + len(slots) * size)
        division, offset = (_value(_each(header, key)[slot]) for key in ("volt_div", "vert_offset"))
        interval, name = 1 / _value(header.sample_rate), f"CH{slot + 1}"
        if revision == "v4":
            probe = _each(header, "probe")[slot]
            gain = probe * division / _each(header, "vert_code_per_div")[slot]
            zero = -gain * 2 ** (8 * dtype.itemsize - 1) - probe * offset
            attributes = scaling(path, interval, gain, zero, channel=name)
        else:  # the maker's formula was found wrong for revision 4, and is unchecked for these
            attributes = unscaled(path, interval, division, offset, channel=name)
    return Records(path, [first + index * size], samples, dtype).trace_set("siglent", attributes)
