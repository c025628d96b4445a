"""LeCroy's waveform format, against files from real scopes and another reader's answers."""

import json
import struct

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.acquisition.virtual.scopes.lecroy import VirtualLeCroy
from ladderlab.acquisition.virtual.wiring import Faults
from ladderlab.tracesets.formats.wavedesc import read_descriptor, read_waveform


@pytest.fixture
def real(shared_data):
    answers = json.loads((shared_data / "expected.json").read_text())["files"]

    def load(name):
        path = f"formats/lecroy/{name}.trc"
        return (shared_data / path).read_bytes(), answers[path]

    return load


@pytest.mark.parametrize("name", ["pulse", "pulse_sequence", "issue_1"])
def test_real_files(real, name):
    data, expected = real(name)
    waveform = read_waveform(memoryview(data))
    d, header, volts = waveform.descriptor, expected["header"], expected["volts"]
    assert d.instrument == header["instrument_name"]
    assert (d.interval, d.start) == (header["horiz_interval"], header["horiz_offset"])
    assert d.rails[0] <= waveform.codes.min() < waveform.codes.max() <= d.rails[1]
    assert 0 <= d.screen_start - d.start < d.interval
    ours = np.squeeze(waveform.codes) * d.gain - d.offset
    assert list(ours.shape) == volts["shape"]
    assert [*ours.flat[:8], ours.flat[-1], ours.min(), ours.max(), ours.mean()] == pytest.approx(
        [*volts["first"], volts["last"], volts["min"], volts["max"], volts["mean"]], rel=1e-9
    )
    if d.segments > 1:
        assert waveform.times.tolist() == expected["trigger_times"][0]


def test_a_real_file_without_its_samples(real):
    data, _ = real("header")
    assert (read_descriptor(data).segments, read_descriptor(data).samples) == (200, 2002)
    with pytest.raises(InputError, match="cut short"):
        read_waveform(data)


def stopped_sequence(settings):
    twin = VirtualLeCroy(Faults())
    return twin.execute(f"{settings};SEQ ON,5;ARM;FRTR;FRTR;STOP;C1:WF? ALL")


def test_byte_order_width_and_padding():
    words = read_waveform(stopped_sequence("CORD HI"))
    assert words.codes.shape == (2, words.descriptor.samples)
    assert words.codes.any()
    for settings, shift in ("CORD LO", 0), ("CFMT DEF9,BYTE,BIN", 8):
        other = read_waveform(stopped_sequence(settings))
        assert (other.codes == words.codes >> shift).all()
        assert other.descriptor.gain == words.descriptor.gain * 2**shift
        assert other.times.tolist() == words.times.tolist()


@pytest.mark.parametrize(
    ("at", "patch", "message"),
    [
        (0, b"X", "no LeCroy"),
        (16, b"LECROY_9_9", "template"),
        (48, struct.pack(">i", 16), "contradict"),
        (60, struct.pack(">i", -1), "contradict"),
        (64, struct.pack(">i", 8), "two arrays"),
        (128, struct.pack(">i", 2**31 - 1), "contradict"),
        (156, struct.pack(">f", float("nan")), "scaling"),
    ],
)
def test_damage_is_named(at, patch, message):
    data = bytearray(stopped_sequence("CORD HI"))
    at += data.index(b"WAVEDESC")
    data[at : at + len(patch)] = patch
    with pytest.raises(InputError, match=message):
        read_waveform(bytes(data))
    with pytest.raises(InputError):
        read_waveform(bytes(data[:200]))
