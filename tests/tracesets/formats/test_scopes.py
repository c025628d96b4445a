"""Rohde & Schwarz, Siglent, older LeCroy and Rigol DS1000Z files."""

import struct

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.tracesets.files import Stored, check_apart, open_traces
from ladderlab.tracesets.reading import Reading

CODES = np.random.default_rng(0).integers(-100, 100, (3, 50, 2))  # acquisition, sample, channel


def rohde(path, values, form=0, stamps=False, **changed):
    count, stored, channels = values.shape
    settings = {
        "SignalResolution": 1e-9,
        "SignalRecordLength": 40,
        "SignalHardwareRecordLength": stored,
        "LeadingSettlingSamples": 7,
        "NumberOfAcquisitions": count,
        "XStart": -2e-8,
        "VerticalScale": 0.4,
        "VerticalOffset": 1,
        "VerticalPosition": 2,
        "VerticalDivisionCount": 10,
        "NofQuantisationLevels": 253,
        "Source": "eRS_SIGNAL_SOURCE_CH1_TR1",
        "MultiChannelExport": "eRS_ONOFF_ON" if channels > 1 else "eRS_ONOFF_OFF",
        "TimestampState": "eRS_ONOFF_ON" if stamps else "eRS_ONOFF_OFF",
    } | changed
    props = [f'<Prop Name="{key}" Value="{value}"/>' for key, value in settings.items()]
    for key, each in {
        "ExportState": ["eRS_ONOFF_ON", "eRS_ONOFF_OFF", "eRS_ONOFF_ON"],
        "Source": [f"eRS_SIGNAL_SOURCE_CH{n}_TR1" for n in (1, 2, 3)],
        "VerticalScale": [0.1, 0.2, 0.5],
        "VerticalOffset": [0, 0, 3],
        "VerticalPosition": [0, 0, -1],
    }.items():
        slots = " ".join(f'I_{index}="{value}"' for index, value in enumerate(each))
        props.append(f'<Prop Name="MultiChannel{key}" {slots}/>')
    path.write_text(f'<?xml version="1.0"?><Database><Group>{"".join(props)}</Group></Database>')
    data = struct.pack("<2I", form, stored)
    for index, acquisition in enumerate(values.astype({0: "i1", 1: "<i2"}.get(form, "<f4"))):
        data += struct.pack("<d", index / 4 - 1) if stamps else b""
        data += b"".join(bytes(8 if form == 6 else 0) + point.tobytes() for point in acquisition)
    path.with_suffix(".Wfm.bin").write_bytes(data)
    return path


@pytest.mark.parametrize("form", [0, 1, 4, 6])
@pytest.mark.parametrize("stamps", [False, True])
def test_a_rohde_schwarz_history_of_two_channels(tmp_path, read, form, stamps):
    traces, samples = read(rohde(tmp_path / "a.bin", CODES, form, stamps), channel="CH3")
    assert np.array_equal(samples, CODES[:, 7:47, 1])
    scale = [traces.attributes[key] for key in ("sample_rate", "volts_per_code", "volts_offset")]
    assert scale == pytest.approx([1e9, 5 / 253, 3.5] if form < 4 else [1e9, 1, 0])
    if stamps:
        assert traces.columns["trigger_time"]().tolist() == [0, 0.25, 0.5]


def test_rohde_schwarz_copies_are_told_by_their_samples(tmp_path):
    for name, values in ("f1", CODES), ("f2", CODES + 1), ("r1", CODES + 2):
        rohde(tmp_path / f"{name}.bin", values)
    classes = Stored((tmp_path / "f*.bin",)), Stored((tmp_path / "r*.bin",))
    check_apart(*classes)
    rohde(tmp_path / "r2.bin", CODES)
    with pytest.raises(InputError, match=r"r2\.Wfm\.bin is a copy of .*f1\.Wfm\.bin"):
        check_apart(*classes)


def test_a_rohde_schwarz_pair_counts_once(tmp_path, read):
    for index in range(3):
        rohde(tmp_path / f"w{index}.bin", CODES[index : index + 1, :, :1])
    for source in tmp_path, tmp_path / "*.bin", tmp_path / "*.Wfm.bin":
        volts = read(source, volts=True)[1]
        assert volts == pytest.approx(CODES[:, 7:47, 0] * 4 / 253 + 0.2)
        assert len(Stored((source,)).files()) == 6
    (tmp_path / "w1.bin").unlink()
    with pytest.raises(InputError, match=r"w1\.bin must lie beside it"):
        open_traces(tmp_path)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"NumberOfAcquisitions": 4}, "cut off: it has"),
        ({"NumberOfAcquisitions": 2}, "50 bytes follow"),
        ({"LeadingSettlingSamples": 11}, "contradict"),
        ({"TraceType": "eRS_TRACE_TYPE_ENVELOPE"}, "envelope"),
    ],
)
def test_rohde_schwarz_refusals(tmp_path, changed, message):
    with pytest.raises(InputError, match=message):
        open_traces(rohde(tmp_path / "a.bin", CODES[:, :, :1], **changed))


def siglent(path, channels, version=4, division=0.1):
    """Channels 1 and 3, behind probes of 10×. Before version 4 all lies four bytes earlier."""
    head, shift = bytearray(4096 if version == 4 else 2048), 0 if version == 4 else 4
    struct.pack_into("<2i", head, 0, version, 4096)
    for at, layout, *values in (
        (8, "4i", 1, 0, 1, 0),
        *((0x18 + 40 * slot, "di", 1000 * division, 7) for slot in range(4)),
        *((0xB8 + 40 * slot, "di", -0.1 * slot, 8) for slot in range(4)),
        (0x1EC, "idi", channels.shape[1], 100, 10),
        (0x244, "4dB", 10, 10, 10, 10, channels.itemsize - 1),
        (0x26C, "5i", 10, *[30 * 256 ** (channels.itemsize - 1)] * 4),
    ):
        struct.pack_into("<" + layout, head, at - shift, *values)
    path.write_bytes(head + channels.tobytes())
    return path


@pytest.mark.parametrize("dtype", ["u1", "<u2"])
def test_siglent_codes_and_volts(tmp_path, read, dtype):
    from RigolWFM import Wfm

    channels = (CODES[0].T + 2 ** (8 * np.dtype(dtype).itemsize - 1)).astype(dtype)
    path = siglent(tmp_path / "a.bin", channels)
    traces, codes = read(path, channel="CH3")
    assert (codes.tolist(), traces.attributes["sample_rate"]) == ([channels[1].tolist()], 1e8)
    theirs = Wfm.from_file(str(path)).channels[-1].volts
    assert read(path, channel="CH3", volts=True)[1][0] == pytest.approx(theirs, abs=1e-5)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="cut off"):
        read(path, channel="CH1")


@pytest.mark.parametrize("version", [2, 3])
def test_codes_without_a_scale_meet_only_at_one_setting(tmp_path, read, version):
    channels = (CODES[0].T + 128).astype("u1")
    traces, codes = read(siglent(tmp_path / "1.bin", channels, version), channel="CH3")
    assert codes.tolist() == [channels[1].tolist()]
    assert "volts_per_code" not in traces.attributes
    siglent(tmp_path / "2.bin", channels + 1, version, division=0.2)
    with pytest.raises(InputError, match="different vertical settings"):
        read(tmp_path, channel="CH3")


@pytest.mark.parametrize("order", "<>")
def test_a_lecroy_7200_series_numbered_by_suffix(tmp_path, read, order):
    for index, codes in enumerate(CODES[:, :, 0].astype(order + "i2")):
        head = bytearray(b"WAVEDESC".ljust(16, b"\0") + b"LECROY_1_0".ljust(304, b"\0"))
        for at, layout, *values in (
            (32, "2h5i", 1, order == "<", 320, 0, 0, 100, 0),
            (100, "3i", 0, 49, 1),
            (120, "2f3hfd", 0.5, 0.125, 32512, -32768, 8, 1e-9, -1e-6),
            (290, "f2h", 2.5, 2, 1),  # this offset is the knob's, and no part of the formula
        ):
            struct.pack_into(order + layout, head, at, *values)
        (tmp_path / f"trace1.{index + 9:03}").write_bytes(head + codes.tobytes())
    traces, volts = read(tmp_path, volts=True)
    assert np.array_equal(volts, CODES[:, :, 0] * 0.5 - 0.125)
    assert traces.attributes["sample_rate"] == 1e9
    assert traces.attributes["provenance"]["header"]["channel"] == "B1"


def test_a_numbered_file_of_a_later_template(tmp_path, read, write):
    codes = CODES[0, :, 0].astype(np.int8)
    assert read(write.trc(tmp_path / "SC1.004", codes))[1].tolist() == [codes.tolist()]


def test_a_ds1000z_states_no_scale(tmp_path, write, monkeypatch):
    from RigolWFM import Wfm

    def as_ds1000z(name, load=Wfm.from_file):
        (waveform := load(name)).parser_name = "wfm1000z"
        return waveform

    path = write.rigol(tmp_path / "a.wfm", *(CODES[0].T + 128).astype("u1"))
    assert "volts_per_code" in open_traces(path, None, Reading(1)).attributes
    monkeypatch.setattr(Wfm, "from_file", as_ds1000z)
    with pytest.raises(InputError, match="states no scale"):
        open_traces(path, None, Reading(1, volts=True))
