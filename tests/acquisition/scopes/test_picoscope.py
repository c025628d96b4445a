"""The real pypicosdk runs in all of these, over a stand-in for the native driver."""

import gc
import sys
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pytest
from pydantic import ValidationError

from ladderlab import InputError
from ladderlab.acquisition.bench import Bench
from ladderlab.acquisition.config import BenchConfig, BoardConfig, VirtualConfig
from ladderlab.acquisition.scopes.base import (
    DoesNotFit,
    MissedTrigger,
    Request,
    ScopeFault,
    StaleRecord,
)
from ladderlab.acquisition.scopes.picoscope import PicoScope
from ladderlab.acquisition.virtual.scopes.picoscope import Native, plug_in
from ladderlab.acquisition.virtual.wiring import Cables, Faults

sdk = pytest.importorskip("pypicosdk")
pytestmark = pytest.mark.filterwarnings("error")

WANTED = Request(before=3e-6, after=2e-5, clock_hz=7_372_800, segments=4)
every_series = pytest.mark.parametrize("series", ["3000E", "5000D", "6000E"])


@dataclass
class Ramp:
    level: float
    seconds: float = 1e-5

    def volts(self, start, rate, count):
        t = start + np.arange(count) / rate
        return np.where(t > -0.1 / rate, self.level + t % 1e-4 * 4e3, -0.1).astype(np.float32)


def config(series, **keys):
    return PicoScope.Config(driver="picoscope", series=series, **keys)


class Rig:
    def __init__(self, stack, series, memory=None, **keys):
        self.cables, self.faults = Cables(), Faults()
        self.native = stack.enter_context(plug_in(self.cables, self.faults, series, memory))
        self.scope = PicoScope(config(series, **keys))
        stack.callback(self.scope.close)

    def capture(self, *pulses, count=None):
        self.scope.arm(count or len(pulses))
        for pulse in pulses:
            self.cables.scope(pulse)
        self.scope.wait(0.01)
        return self.scope.fetch()

    def check(self, setup, *levels, bits=8):
        records, layout = self.capture(*map(Ramp, levels)), setup.format
        rate = layout.sample_rate
        assert (records.shape, records.dtype) == ((len(levels), layout.samples), layout.dtype)
        for record, level in zip(records, levels, strict=True):
            true = Ramp(level).volts(-setup.trigger_sample / rate, rate, layout.samples)
            error = record * layout.volts_per_code + layout.volts_offset - true
            assert np.abs(error).max() <= layout.volts_per_code * 2 ** (16 - bits)
        return records


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield lambda series, **keys: Rig(stack, series, **keys)


@pytest.mark.parametrize(
    ("series", "keys", "rate", "top"),
    [
        ("3000E", {"sample_rate": 500e6, "bits": 10, "impedance": 50}, 500e6, 32_704),
        ("5000D", {}, 62.5e6, 32_512),
        ("5000D", {"bits": 16, "trigger_channel": "ext"}, 62.5e6, 32_767),
        ("6000E", {"sample_rate": 1.25e9, "offset": 0.15, "range": 0.5}, 1.25e9, 32_512),
        ("6000E", {"bits": 12, "trigger_channel": "ext"}, 156.25e6 / 3, 32_752),
    ],
)
def test_records_are_the_signal_in_volts(rig, series, keys, rate, top):
    bench, bits = rig(series, **keys), keys.get("bits", 8)
    setup = bench.scope.configure(WANTED)
    assert setup.format.sample_rate == pytest.approx(rate)
    assert (setup.format.rails, setup.segments) == ((-top, top), 4)
    assert setup.trigger_sample >= WANTED.before * rate * (1 - 1e-9)
    assert setup.format.samples - setup.trigger_sample > WANTED.after * rate
    first = bench.check(setup, 0.0, 0.1, 0.2, 0.3, bits=bits)
    kept = first.copy()
    bench.check(setup, 0.05, bits=bits)
    assert np.array_equal(first, kept)
    assert bench.scope.configure(WANTED) == setup


@every_series
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("missed_trigger", MissedTrigger),
        ("extra_trigger", MissedTrigger),
        ("stale_record", StaleRecord),
        ("usb_error", ScopeFault),
    ],
)
def test_a_fault_is_raised_and_the_next_arming_is_sound(rig, series, fault, error):
    bench = rig(series)
    setup = bench.scope.configure(WANTED)
    bench.check(setup, 0.1, 0.2)
    bench.faults.rates[fault] = 1
    with pytest.raises(error):
        bench.capture(Ramp(0.1), Ramp(0.2))
    with pytest.raises(StaleRecord):
        bench.scope.fetch()
    bench.faults.rates.clear()
    bench.check(setup, 0.2, 0.1)
    gc.collect()  # the old unit must not close the new one's handle
    bench.check(setup, 0.3)


def test_one_trigger_too_many_or_a_glitch_for_a_pulse_spoils_the_batch(rig):
    bench = rig("6000E")
    setup = bench.scope.configure(WANTED)
    with pytest.raises(MissedTrigger, match="more than 4"):
        bench.capture(*[Ramp(0.1)] * 5, count=4)
    with pytest.raises(MissedTrigger, match="glitch"):
        bench.capture(Ramp(0.1), Ramp(0.1, seconds=2e-6))
    with pytest.raises(MissedTrigger, match="glitch"):
        bench.capture(Ramp(0.1, seconds=1e-7))
    bench.scope.arm(1)
    bench.cables.scope(Ramp(0.1))
    bench.native._captures[0][1][-20:] = 3.3
    with pytest.raises(MissedTrigger, match="second trigger pulse"):
        bench.scope.wait(0.01)
    bench.scope.arm(2)
    bench.cables.scope(Ramp(-0.2))
    bench.check(setup, 0.1, 0.2)


@every_series
def test_a_busy_driver_does_not_pass_off_the_old_buffers(rig, series, monkeypatch):
    bench = rig(series)
    bench.check(bench.scope.configure(WANTED), 0.1)
    monkeypatch.setattr(Native, "Stop", lambda self: None)
    with pytest.raises(StaleRecord, match=r"GetValuesBulk.*Busy"):
        bench.capture(Ramp(0.2))


def test_a_pulled_cable_is_a_fault_until_it_is_back(rig):
    bench = rig("5000D")
    setup = bench.scope.configure(WANTED)
    bench.scope.arm(1)
    bench.native.plugged = False
    with pytest.raises(ScopeFault, match="Not Responding"):
        bench.scope.wait(0.01)
    with pytest.raises(ScopeFault, match="Check its cable"):
        bench.scope.arm(1)
    bench.native.plugged = True
    bench.check(setup, 0.1)


@every_series
def test_clipped_records_are_kept(rig, series):
    bench = rig(series, range=0.05)
    rails = bench.scope.configure(WANTED).format.rails
    record = bench.capture(Ramp(0.3))
    assert (record.min(), record.max()) == rails


@every_series
def test_memory_limits_segments_and_then_the_record(rig, series):
    bench = rig(series, memory=40_000)
    setup = bench.scope.configure(Request(3e-6, 2e-5, 7_372_800, 1000))
    # Two channels, and a spare segment.
    assert (setup.segments + 1) * 2 * setup.format.samples <= 40_000
    assert (setup.segments + 3) * 2 * setup.format.samples > 40_000
    bench.check(setup, *np.linspace(0, 0.3, setup.segments))
    with pytest.raises(DoesNotFit, match="lower sample_rate") as refusal:
        bench.scope.configure(Request(0, 1e-3, 7_372_800, 1))
    bench.check(bench.scope.configure(Request(1e-6, refusal.value.most_seconds, 7_372_800, 9)), 0.0)


@pytest.mark.parametrize(
    ("series", "keys", "words"),
    [
        ("5000D", {"sample_rate": 1e9}, r"nearest is 5e\+08"),
        ("6000E", {"sample_rate": 1e9}, r"nearest is 1.25e\+09"),
        ("5000D", {"bits": 16}, "trigger_channel B.*Number Channels For Resolution"),
        ("6000E", {"bits": 16}, "16 bits.*Resolution"),
        ("3000E", {"channel": "H"}, "channel H.*Invalid Channel"),
        ("6000E", {"serial_number": "other"}, "Check its cable"),
    ],
)
def test_what_the_scope_lacks_is_named(rig, series, keys, words):
    with pytest.raises(InputError, match=words):
        rig(series, **keys).scope.configure(WANTED)


@pytest.mark.parametrize(
    "keys",
    [
        {"range": 0.3},
        {"trigger_channel": "A"},
        {"impedance": 50, "coupling": "ac"},
        {"trigger_channel": "ext", "trigger_level": 2.0},
    ],
)
def test_impossible_keys_are_refused(keys):
    with pytest.raises(ValidationError):
        config("6000E", **keys)


@pytest.mark.parametrize(("series", "model"), [("3000E", "3417E"), ("5000D", "5444D")])
def test_a_virtual_bench_has_the_series_that_it_names(series, model):
    table = {"driver": "picoscope", "series": series}
    with Bench(BenchConfig("lab", BoardConfig(), table, virtual=VirtualConfig())) as bench:
        assert bench.scope.configure(WANTED).settings["model"] == f"PicoScope {model}"


def test_what_is_missing_takes_one_line(monkeypatch):
    with plug_in(Cables(), Faults(), "6000E"):
        with pytest.raises(InputError, match="native ps5000a driver cannot be loaded"):
            PicoScope(config("5000D"))
        monkeypatch.setitem(sys.modules, "pypicosdk", None)
        with pytest.raises(InputError, match=r'pip install ".\[picoscope\]"'):
            PicoScope(config("6000E"))


@every_series
def test_the_stand_in_serves_the_librarys_own_calls_too(series):
    """The driver makes these calls directly; the stand-in must not merely mirror it."""
    cables, before = Cables(), (sdk.base.ctypes, sdk.base._get_lib_path)
    with plug_in(cables, Faults(), series) as native:
        unit = getattr(sdk, native.model.api)()
        unit.open_unit()
        unit.set_channel(0, sdk.RANGE.V1)
        unit.set_channel(1, sdk.RANGE.V5)
        unit.set_simple_trigger(1, 1000)
        unit.memory_segments(2)
        unit.set_no_of_captures(2)
        buffers = unit.set_data_buffer_for_enabled_channels(100, captures=2)
        unit.run_block_capture(unit.interval_to_timebase(8e-9), 100, 10)
        cables.scope(Ramp(0.5))
        cables.scope(Ramp(2.0))
        with pytest.warns(sdk.OverrangeWarning):
            assert unit.get_values_bulk(100, 0, 1) == (100, [[], ["A"]])
        assert unit.adc_to_volts(buffers[0][0], 0)[9:11] == pytest.approx([-0.1, 0.5], abs=0.01)
    assert (sdk.base.ctypes, sdk.base._get_lib_path) == before
