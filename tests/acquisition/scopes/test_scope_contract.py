"""What the capture loop may rely on, with every driver against its virtual twin."""

import json
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from ladderlab import InputError
from ladderlab.acquisition.scopes import DRIVERS, driver_named
from ladderlab.acquisition.scopes.base import (
    DoesNotFit,
    MissedTrigger,
    Request,
    ScopeFault,
)
from ladderlab.acquisition.virtual.scopes import twin_of, virtual_scope
from ladderlab.acquisition.virtual.wiring import Cables, Faults

REQUEST = Request(before=4e-6, after=40e-6, clock_hz=7.37e6, segments=6)
LIBRARIES = {"chipwhisperer": "chipwhisperer", "picoscope": "pypicosdk"}
EXAMPLE = Path(__file__).resolve().parents[3] / "docs/examples/acme.py"
SOON, LATE = 0.02, 20  # time-outs: one that is meant to pass, and one that is not


class Run:
    """Idle, then a level that names the run, with a ramp that shows where in time a sample is."""

    seconds = 30e-6
    numbers = count()

    def __init__(self, gain=1):
        self.number, self.gain = next(self.numbers), gain

    def clean(self, times):
        level = 0.1 + 0.04 * (self.number % 7) - 0.6 * times / self.seconds
        return self.gain * np.where((times >= 0) & (times < self.seconds), level.clip(-0.4), 0)

    def volts(self, start, rate, count):
        noise = np.random.default_rng(self.number).uniform(-2e-3, 2e-3, count)
        return (self.clean(start + np.arange(count) / rate) + noise).astype(np.float32)


class Rig:
    def __init__(self, driver, stack):
        self.cables, self.faults, self.driver = Cables(), Faults(seed=1), driver_named(driver)
        self.table = stack.enter_context(virtual_scope(driver, self.cables, self.faults))
        self.scope = stack.enter_context(closing(self.driver(self.driver.Config(**self.table))))
        self.setup = self.scope.configure(REQUEST)
        self.most = self.setup.segments

    def run(self, count, gain=1):
        runs = [Run(gain) for _ in range(count)]
        for run in runs:
            self.cables.scope(run)
        return runs

    def finish(self, timeout=LATE):
        self.scope.wait(timeout)
        return self.scope.fetch()

    def check(self, records, runs):
        form = self.setup.format
        assert (records.shape, records.dtype) == ((len(runs), form.samples), form.dtype)
        times = (np.arange(form.samples) - self.setup.trigger_sample) / form.sample_rate
        away = np.minimum(abs(times), abs(times - Run.seconds)) > 1.1 / form.sample_rate
        for record, run in zip(records, runs, strict=True):
            volts = record * form.volts_per_code + form.volts_offset
            # The noise, and 1.25 steps of 8 mV. Two runs are 40 mV apart.
            assert abs(volts - run.clean(times))[away].max() < 0.014

    def capture(self, count):
        self.scope.arm(count)
        runs = self.run(count)
        records = self.finish()
        self.check(records, runs)
        return records


def add_the_example(monkeypatch):
    """The one file and the one line that docs/extending.md asks for."""
    spec = spec_from_file_location("ladderlab.acquisition.scopes.acme", EXAMPLE)
    monkeypatch.setitem(sys.modules, spec.name, module := module_from_spec(spec))
    spec.loader.exec_module(module)
    monkeypatch.setitem(DRIVERS, "acme", "acme:Acme")


@pytest.fixture(params=sorted({*DRIVERS, "acme"}))
def rig(request, monkeypatch):
    if request.param not in DRIVERS:
        add_the_example(monkeypatch)
    elif not twin_of(request.param):
        pytest.skip("it has no twin")
    pytest.importorskip(LIBRARIES.get(request.param, "pyvisa_py"))
    with ExitStack() as stack:
        yield Rig(request.param, stack)


def test_the_setup_covers_the_request_and_repeats(rig):
    setup, form = rig.setup, rig.setup.format
    assert form.sample_rate >= REQUEST.clock_hz
    assert (form.samples - setup.trigger_sample) / form.sample_rate >= REQUEST.after
    assert setup.trigger_sample / form.sample_rate >= REQUEST.before
    assert np.iinfo(form.dtype).min <= form.rails[0] < form.rails[1] <= np.iinfo(form.dtype).max
    assert form.dtype.isnative
    assert 1 <= setup.segments <= REQUEST.segments
    assert json.loads(json.dumps(setup.settings, allow_nan=False)) == setup.settings
    rig.capture(1)
    assert rig.scope.configure(replace(REQUEST, after=3 * REQUEST.after)) != setup
    assert rig.scope.configure(REQUEST) == setup
    rig.scope.close()
    with closing(rig.driver(rig.driver.Config(**rig.table))) as again:
        assert again.configure(REQUEST) == setup


def test_records_are_the_signal_in_the_order_of_their_triggers(rig):
    first = rig.capture(rig.most)
    kept = first.copy()
    for number in (1, rig.most, min(2, rig.most)):
        rig.capture(number)
    assert (first == kept).all()


def test_a_clipped_record_is_kept_and_reaches_the_rails(rig):
    low, high = rig.setup.format.rails
    for _ in range(2):
        rig.scope.arm(1)
        rig.run(1, gain=100)
        records = rig.finish()
        assert records.min() <= low
        assert records.max() >= high
    records = rig.capture(1)
    assert low < records.min() < records.max() < high


def test_too_few_triggers_are_a_fault_that_arming_ends(rig):
    rig.capture(rig.most)
    for came in {0, rig.most - 1}:
        rig.run(1)  # before the arming, so it must not count
        rig.scope.arm(rig.most)
        rig.run(came)
        with pytest.raises(MissedTrigger):
            rig.scope.wait(SOON)
        with pytest.raises(ScopeFault):
            rig.scope.fetch()
        rig.capture(rig.most)


def test_too_many_triggers_are_a_fault(rig):
    if rig.most == 1 and not rig.setup.sees_false_triggers:
        pytest.skip("it has no sequences, and does not claim to see false triggers")
    for number in {1, min(2, rig.most), rig.most}:
        rig.scope.arm(number)
        rig.run(number + 1)
        with pytest.raises(MissedTrigger):
            rig.finish()
        rig.capture(number)


def test_arming_drops_a_capture_that_was_not_fetched(rig):
    for came in (rig.most, rig.most - 1):
        rig.scope.arm(rig.most)
        rig.run(came)
        rig.capture(rig.most)


def test_a_stale_record_never_passes(rig):
    rig.capture(rig.most)
    for unseen in (False, True):
        if unseen:
            rig.scope.arm(rig.most)
            rig.run(rig.most)
        rig.faults.rates["stale_record"] = 1
        with pytest.raises(ScopeFault):
            rig.capture(rig.most)
        rig.faults.rates.clear()
        rig.capture(rig.most)


def test_under_faults_no_label_slips(rig):
    rig.faults.rates |= dict.fromkeys(["missed_trigger", "extra_trigger", "stale_record"], 0.08)
    outcomes = []
    for _ in range(40):
        try:
            rig.scope.arm(rig.most)
            runs = rig.run(rig.most)
            records = rig.finish(SOON)
        except ScopeFault:
            outcomes.append(False)
        else:
            rig.check(records, runs)
            outcomes.append(True)
    assert 0 < sum(outcomes) < len(outcomes)


def test_a_record_that_does_not_fit_is_refused_with_one_that_does(rig):
    with pytest.raises(DoesNotFit) as refusal:
        rig.scope.configure(replace(REQUEST, after=1000.0))
    most = refusal.value.most_seconds
    with pytest.raises(DoesNotFit):
        rig.scope.configure(replace(REQUEST, before=0.0, after=1.1 * most))
    assert REQUEST.after < most < 1000
    assert rig.scope.configure(REQUEST) == rig.setup
    rig.capture(1)


def test_misuse_is_refused(rig):
    for number in (0, rig.most + 1):
        with pytest.raises(InputError):
            rig.scope.arm(number)
    with pytest.raises(ScopeFault):
        rig.scope.fetch()
    with pytest.raises(ValidationError):
        rig.driver.Config(**rig.table, sample_rat=1e9)
