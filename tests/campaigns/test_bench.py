"""Campaigns on the virtual bench: the real client, pyserial and a real scope driver."""

import errno
import json
import subprocess
import sys
import time
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from ladderlab import InputError, TargetError
from ladderlab.acquisition import source as source_module
from ladderlab.acquisition.activity import check_signal
from ladderlab.acquisition.bench import Bench
from ladderlab.acquisition.scopes.base import DoesNotFit
from ladderlab.acquisition.virtual.probe import ProbePulse
from ladderlab.campaigns import load, run
from ladderlab.campaigns.bench import bench_source, on_bench
from ladderlab.campaigns.bench_file import bench_from
from ladderlab.campaigns.checked import record_checked
from ladderlab.campaigns.inputs import Plan
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.tvla import tvla
from ladderlab.simulation.models import ScopeModel
from ladderlab.simulation.source import SimulatedFirmware
from ladderlab.targets.firmware.build import build_image
from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.source import FAULTS
from ladderlab.tracesets.writer import TraceWriter

pytest.importorskip("pyvisa")

SCOPE = {"driver": "lecroy", "sample_rate": 25e6, "range": 0.08}
with_no_report = pytest.mark.usefixtures("no_report")
RPC = {"a": {"countermeasures": ["rpc"]}}


def campaign(traces, variants=RPC, **keys):
    return load("x25519-rpc", traces=traces, variants=variants, **keys)


def bench_of(virtual=(), scope=(), board=(), **capture):
    tables = {"virtual": {"seed": 1, **dict(virtual)}, "scope": SCOPE | dict(scope)}
    return Bench(bench_from(tables | {"board": {"timeout": 10, **dict(board)}, "capture": capture}))


@pytest.fixture(scope="module")
def shared():
    with bench_of(board={"timeout": 0.4}, retries=30) as bench:
        plan = Plan(campaign(40), "a")
        yield bench, plan, bench_source(bench, plan)


@pytest.fixture
def rig(shared, monkeypatch):
    """A bench in working order, with full-length sequences. A test's changes are undone."""
    bench, plan, source = shared
    monkeypatch.setattr(bench.virtual.faults, "strikes", lambda name: False)
    record_checked(plan, source, plan.pilot)
    monkeypatch.setattr(source, "_length", source.batch_size)
    return shared


def script(bench, name, *moments):
    """The fault strikes at these of its chances, counted from 1."""
    chances, before = Counter(), bench.virtual.faults.strikes

    def strikes(asked):
        chances[asked] += 1
        return chances[asked] in moments if asked == name else before(asked)

    bench.virtual.faults.strikes = strikes


def counts(recording):
    return {k: n for k, n in zip(FAULTS, recording.faults.sum(axis=0).tolist(), strict=True) if n}


def by_operation(traces, sample_map):
    sums = np.add.reduceat(traces.astype(float), sample_map.span_starts(), axis=1)
    sums = sums[:, [span.operation is not None for span in sample_map.spans]]
    return (sums - sums.mean(axis=0)) / sums.std(axis=0)


def assert_each_trace_is_its_inputs(plan, inputs, traces, sample_map):
    """Against the lockstep simulator, which runs another image and knows no cycles or scope."""
    image, tiles = build_image(plan.scheme, "cortex-m4"), []
    quiet = {"scope": ScopeModel(noise=0.0), "seed": 0, "pilot": plan.pilot}
    simulator = SimulatedFirmware(image, plan.scheme, plan.protection, plan.window, **quiet)
    simulator.capture(inputs, lambda _, tile: tiles.append(tile.copy()))
    expected = by_operation(np.hstack(tiles), simulator.sample_map)
    likeness = by_operation(traces, sample_map) @ expected.T - (expected**2).sum(axis=1) / 2
    assert likeness.argmax(axis=1).tolist() == list(range(len(inputs)))


def assert_file_is_right(plan, path):
    stored, (groups, inputs) = open_traces(path), plan.draw(0, plan.campaign.traces)
    assert np.array_equal(stored.columns["group"](), groups)
    for name in "secret", "point", "randomness":
        assert np.array_equal(stored.columns[name](), getattr(inputs, name))
    plan.check(inputs, stored.columns["output"]())
    traces = np.vstack(list(stored.batches()))
    assert_each_trace_is_its_inputs(plan, inputs, traces, stored.sample_map)
    return stored


@pytest.mark.parametrize(
    ("fault", "counted"),
    [
        ("missed_trigger", {"missed_trigger"}),
        ("extra_trigger", {"missed_trigger"}),
        ("serial_error", {"serial_error"}),
        ("wrong_output", {"wrong_output"}),
        ("hang", {"serial_error", "board_reset"}),
        ("unplug", {"reconnection"}),
    ],
)
def test_a_fault_is_counted_and_moves_no_label(rig, fault, counted):
    bench, plan, source = rig
    script(bench, fault, 5)
    inputs = plan.draw(0, 12)[1]
    recording = record_checked(plan, source, inputs)
    assert counted <= set(counts(recording))
    plan.check(inputs, recording.outputs)
    assert_each_trace_is_its_inputs(plan, inputs, recording.traces, source.sample_map)


def test_sequences_shrink_under_faults_and_grow_again(rig, monkeypatch):
    bench, plan, source = rig
    arm, lengths = bench.scope.arm, []
    monkeypatch.setattr(bench.scope, "arm", lambda count: lengths.append(count) or arm(count))
    script(bench, "extra_trigger", 2, 42, 62)
    record_checked(plan, source, plan.draw(0, 40)[1])
    assert lengths == [40, 20, 10, 5, 6, 7, 8, 10, 4]


def test_records_that_a_driver_passes_are_still_vetted(rig, monkeypatch):
    bench, plan, source = rig
    fetch, fetched = bench.scope.fetch, []

    def spoilt():
        fetched.append(records := fetch())
        if len(fetched) == 2:
            return fetched[0]
        if len(fetched) == 3:
            records[1, 9000:] = 0
        if len(fetched) == 4:
            records[0, 100] = 127
        return records

    monkeypatch.setattr(bench.scope, "fetch", spoilt)
    monkeypatch.setattr(source, "_length", 4)
    monkeypatch.setattr(source, "_longest", 4)
    inputs = plan.draw(0, 12)[1]
    recording = record_checked(plan, source, inputs)
    assert counts(recording) == {"stale_record": 1, "dead_record": 1, "clipped_record": 1}
    assert recording.traces[4, 100 - source.setup.trigger_sample] == 127  # kept, not taken again
    assert_each_trace_is_its_inputs(plan, inputs, recording.traces, source.sample_map)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("wrong_output", "not the reference's in 2 runs"), ("hang", "a hung board is reset")],
)
def test_a_lasting_fault_ends_the_run(rig, monkeypatch, fault, message):
    bench, plan, source = rig
    monkeypatch.setattr(source, "retries", 1)
    monkeypatch.setattr(bench.port, "reset", lambda: False)
    script(bench, fault, *range(100))
    with pytest.raises(TargetError, match=message):
        record_checked(plan, source, plan.pilot)


def test_a_scope_that_is_away_is_waited_for_but_not_for_ever(rig, monkeypatch):
    monkeypatch.setattr(source_module, "_PAUSE", 0)
    bench, plan, source = rig
    monkeypatch.setattr(source, "retries", 2)
    driver, tries = type(bench.scope), []
    connect = driver.__init__

    def unplugged(self, config):
        tries.append(1)
        if len(tries) != 6:
            raise InputError("check the cable")
        connect(self, config)

    monkeypatch.setattr(driver, "__init__", unplugged)
    bench.drop_scope()
    assert counts(record_checked(plan, source, plan.pilot)) == {"scope_error": 1}
    bench.drop_scope()
    monkeypatch.setattr(source, "_patience", 0)
    with pytest.raises(TargetError, match="check the cable"):
        record_checked(plan, source, plan.pilot)


@pytest.mark.whole
def test_both_verdicts_with_their_files_and_report(tmp_path):
    results = run(load("x25519-rpc", traces=300), tmp_path, bench="virtual")
    assert results.unmet == []
    leaky, clean = json.loads((tmp_path / "results.json").read_text())["variants"].values()
    assert {leak["step"] for leak in leaky["leaks"]} == {0, 1}
    assert (clean["simulated"], set(clean["faults"])) == (True, set(FAULTS))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Simulated, not measured", "approximate", "Faults"))
    stored = assert_file_is_right(Plan(results.campaign, "randomized"), tmp_path / "randomized.ets")
    assert stored.simulated
    before = stored.path.read_bytes()
    assert run(results.campaign, tmp_path, bench="virtual").variants["randomized"].summary == clean
    assert stored.path.read_bytes() == before


@pytest.mark.whole
@with_no_report
@pytest.mark.parametrize(("decay", "verdict"), [(5e-6, "inconclusive"), (200e-6, "leak")])
def test_a_class_offset_before_the_computation_is_blamed_on_the_bench(tmp_path, decay, verdict):
    with bench_of({"class_offset": 20, "offset_decay": decay}) as bench:
        outcome = run(campaign(100, steps=[0, 1]), tmp_path, connect=on_bench(bench)).variants["a"]
    for judged in outcome, tvla(tmp_path / "a.ets"):
        assert judged.verdict == judged.ttest.verdict == verdict
        said = judged.summary["warnings" if verdict == "leak" else "causes"]
        assert said[0].startswith("a fault of the bench")


@pytest.mark.parametrize(
    ("virtual", "capture", "message"),
    [
        ({"pace": 1.5}, {}, "not idle at the end of the record"),
        ({"pace": 1.19}, {}, None),
        pytest.param({"pace": 0.84}, {}, None, marks=pytest.mark.whole),
        pytest.param({"pace": 1.5}, {"margin": 0.5}, None, marks=pytest.mark.slow),
    ],
)
def test_a_record_that_misses_the_computations_end_is_refused(virtual, capture, message):
    with bench_of(virtual, **capture) as bench:
        plan = Plan(campaign(8), "a")
        if message:
            with pytest.raises(InputError, match=message):
                on_bench(bench)(plan, Progress())
            return
        source = on_bench(bench)(plan, Progress()).source
        ends = record_checked(plan, source, plan.draw(0, 8)[1]).traces[:, -1000:]
    assert ends.std(axis=0).mean() < 4  # codes: the noise is 3.2, and any work adds much more


def one_step(traces):
    return campaign(traces, {"a": {"countermeasures": []}}, steps=[0, 1])


def alter(bench, change):
    """The scope gets `change(pulse)` for each pulse."""
    cables, _ = bench.virtual.cables, bench.scope
    scope = cables.scope
    cables.scope = lambda pulse: scope(change(pulse))


def pick_up(monkeypatch, added):
    """`added(seconds since the edge)` volts reach the probe while the trigger is high."""
    volts = ProbePulse.volts

    def both(pulse, start, rate, count):
        t = start + np.arange(count) / rate
        extra = added(np.maximum(t, 0)) * ((t >= 0) & (t < pulse.seconds))
        return volts(pulse, start, rate, count) + extra.astype(np.float32)

    monkeypatch.setattr(ProbePulse, "volts", both)


@with_no_report
@pytest.mark.parametrize("gain", [1, pytest.param(0.025, marks=pytest.mark.whole)])
def test_a_probe_that_slips_stops_the_run_and_no_noise_is_kept(tmp_path, monkeypatch, gain):
    monkeypatch.setattr(source_module, "BATCH_SECONDS", 0.5)
    monkeypatch.setattr(source_module, "_MOST_PILOTS", 256)
    runs, plan = [], Plan(one_step(80), "a")

    def slipping(pulse):
        runs.append(1)
        return replace(pulse, coupling=0.0) if len(runs) > 50 else pulse

    def connect(plan, progress):
        target = on_bench(bench)(plan, progress)
        alter(bench, slipping)
        return target

    with bench_of({"gain": gain}) as bench, pytest.raises(TargetError, match="check the probe"):
        run(plan.campaign, tmp_path, connect=connect)
    with bench_of({"gain": gain, "seed": 2}) as bench:
        run(plan.campaign, tmp_path, connect=on_bench(bench))
    stored = open_traces(tmp_path / "a.ets")
    gaps = np.vstack(list(stored.batches()))[:, :1000].mean(axis=1)
    dead = gaps > np.median(gaps) / 2  # an idle board is below 0 V, and a lost probe on it
    assert (stored.traces, dead.sum()) == (80, 0)


@with_no_report
@pytest.mark.parametrize("jitter", [2e-9, pytest.param(1e-6, marks=pytest.mark.whole)])
def test_a_false_trigger_ahead_of_a_single_record_is_taken_again(tmp_path, jitter):
    with bench_of({"jitter": jitter}, {"driver": "rigol"}) as bench:
        bench.virtual.faults.rates["early_trigger"] = 0.3
        summary = run(one_step(40), tmp_path, connect=on_bench(bench)).variants["a"].summary
    assert summary["faults"]["missed_trigger"] >= 5
    assert summary["coverage"]["caveats"] == []
    stored = open_traces(tmp_path / "a.ets")
    traces = np.vstack(list(stored.batches())).astype(float)
    onsets = (traces > traces[:, :100].mean() + 0.5 * np.ptp(traces)).argmax(axis=1)
    assert np.ptp(onsets) < 0.05 * stored.samples


@pytest.mark.whole
def test_a_faint_signal_gets_more_pilots_and_a_caveat_on_false_triggers():
    with bench_of({"gain": 0.02}, {"segments": 1}) as bench:
        runs = []
        alter(bench, lambda pulse: runs.append(1) or pulse)
        target = on_bench(bench)(Plan(one_step(8), "a"), Progress())
    assert len(runs) > 64
    assert "false trigger" in target.caveats[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda p: replace(p, levels=p.levels[::-1].copy()),
        lambda p: replace(p, levels=p.levels[:0]),
        lambda p: replace(p, coupling=20.0),
        lambda p: replace(p, clock_hz=1.015 * p.clock_hz),
    ],
    ids=["unlike", "flat", "clipped", "drifted"],
)
def test_no_look_that_comes_with_the_data_is_a_fault(change):
    with bench_of() as bench:
        plan, sent = Plan(one_step(4), "a"), []
        source, exchange = on_bench(bench)(plan, Progress()).source, bench.client.exchange
        bench.client.exchange = lambda *run: sent.append(run[1]) or exchange(*run)
        alter(bench, lambda pulse: change(pulse) if sent[-1] == plan.point else pulse)
        assert "missed_trigger" not in counts(record_checked(plan, source, plan.pilot))


def test_pick_up_from_the_trigger_is_no_sign_of_the_computation(monkeypatch):
    monkeypatch.setattr(source_module, "_MOST_PILOTS", 64)
    pick_up(monkeypatch, lambda t: 2e-3 * (1 - np.exp(-t / 30e-6)))
    with bench_of({"gain": 0}) as bench:
        plan = Plan(one_step(32), "a")
        with pytest.raises(InputError, match="two different inputs look the same in 64 runs"):
            on_bench(bench)(plan, Progress())
        source = bench_source(bench, plan)
        traces = record_checked(plan, source, plan.draw(0, 32)[1]).traces
    with pytest.raises(InputError, match="show nothing of the computation"):
        check_signal(traces, source.sample_map)


@pytest.mark.parametrize("decay", [5e-6, pytest.param(20e-6, marks=pytest.mark.whole)])
def test_a_trigger_that_rings_is_not_taken_for_a_late_end(monkeypatch, decay):
    pick_up(monkeypatch, lambda t: 0.06 * np.exp(-t / decay) * np.cos(2 * np.pi * 3e6 * t))
    plan = Plan(one_step(8), "a")
    with bench_of({"gain": 0.2}) as bench:
        assert on_bench(bench)(plan, Progress()).caveats == []
    with bench_of({"gain": 0.2, "pace": 1.5}) as bench, pytest.raises(InputError, match="not idle"):
        on_bench(bench)(plan, Progress())


@with_no_report
@pytest.mark.parametrize(
    "trouble",
    [
        OSError(errno.ENOSPC, "disk full"),
        pytest.param(KeyboardInterrupt(), marks=pytest.mark.whole),
    ],
)
def test_an_interruption_loses_only_the_batch_in_flight(tmp_path, monkeypatch, trouble):
    monkeypatch.setattr(source_module, "BATCH_SECONDS", 0.25)
    monkeypatch.setattr("ladderlab.campaigns.capture._spaced", lambda *_: set())
    commit, kept = TraceWriter.commit, []

    def failing(self, *batch):
        if self.finished >= 16:
            kept.append(next(self.read_back(0, self.finished, 1 << 20))[1])
            raise trouble
        commit(self, *batch)

    with monkeypatch.context() as patches, bench_of(check_signal=False) as bench:
        patches.setattr(TraceWriter, "commit", failing)
        script(bench, "wrong_output", 4)
        with pytest.raises(type(trouble)):
            run(campaign(32), tmp_path, connect=on_bench(bench))
    with bench_of({"seed": 2}, check_signal=False) as bench:
        summary = run(campaign(32), tmp_path, connect=on_bench(bench)).variants["a"].summary
    stored = assert_file_is_right(Plan(campaign(32), "a"), tmp_path / "a.ets")
    assert np.array_equal(next(stored.batches(len(kept[0]))), kept[0])
    assert summary["faults"]["wrong_output"] == 1
    assert "check_signal is off" in summary["coverage"]["caveats"][0]


def test_a_window_that_does_not_fit_is_refused_with_one_that_does():
    with bench_of() as bench:
        configure = bench.scope.configure

        def short_memory(request):
            if request.after > 2e-3:
                raise DoesNotFit("the scope holds 2 ms", 2e-3)
            return configure(request)

        bench.scope.configure = short_memory
        for last in 30, 15:
            with pytest.raises(InputError, match=r"2 ms. --set \"steps=\[10,14\]\" would fit"):
                bench_source(bench, Plan(campaign(8, steps=[10, last]), "a"))
        source = bench_source(bench, Plan(campaign(8, steps=[10, 14]), "a"))
        assert list(source.sample_map.step_starts()) == [10, 11, 12, 13]


def test_what_a_bench_cannot_do_is_refused_by_name():
    with bench_of(board={"name": "msp430fr5994"}) as bench:
        with pytest.raises(InputError, match="operations cannot be used on a bench"):
            bench_source(bench, Plan(campaign(8, operations=["swap"]), "a"))
        with pytest.raises(InputError, match="--set target=msp430"):
            bench_source(bench, Plan(campaign(8), "a"))


@pytest.mark.whole
def test_the_time_out_follows_the_cycles_before_the_window_too():
    plan, timeouts = Plan(load("sidh-rpc", traces=4, steps=[20, 21]), "randomized"), []
    with bench_of(scope={"sample_rate": 10e6}, board={"timeout": 0.2}, retries=30) as bench:
        bench.port.slowness = 1
        source, exchange = bench_source(bench, plan), bench.client.exchange
        bench.client.exchange = lambda *run: timeouts.append(run[3]) or exchange(*run[:3], 60)
        record_checked(plan, source, plan.pilot)
    first, end = (span.start for span in (source.sample_map.spans[2], source.sample_map.spans[-1]))
    assert min(timeouts) > 2 * 21 * (end - first) / source.format.sample_rate > 0.2


@pytest.mark.slow
@with_no_report
def test_memory_is_flat_in_the_number_of_traces(tmp_path, monkeypatch):
    class Gauge(Progress):
        def advance(self, task, done, total):
            held.append(tracemalloc.get_traced_memory()[0])

    held = []
    monkeypatch.setattr(source_module, "BATCH_SECONDS", 0.25)
    with bench_of() as bench:
        tracemalloc.start()
        run(campaign(500), tmp_path, connect=on_bench(bench), progress=Gauge())
        tracemalloc.stop()
    early, late = max(held[5:15]), max(held[-10:])
    assert late - early < 0.1 * 400 * open_traces(tmp_path / "a.ets").samples


FAULTY = """
[board]
timeout = 0.3
[scope]
driver = "lecroy"
sample_rate = 25e6
range = 0.08
[capture]
retries = 30  # a busy computer adds time-outs of its own
[virtual.faults]
missed_trigger = 0.01
extra_trigger = 0.008
stale_record = 0.008
serial_error = 0.01
wrong_output = 0.008
hang = 0.003
unplug = 0.003
"""
VICTIM = """
import sys
from ladderlab.campaigns import load, run
from ladderlab.campaigns.progress import Progress

class Count(Progress):
    def watch(self, task, max_t, faults):
        self.faults = sum(faults.values())

    def advance(self, task, done, total):
        print(done, self.faults, flush=True)

campaign = load("x25519-rpc", traces=1000, variants={"a": {"countermeasures": ["rpc"]}})
run(campaign, sys.argv[1], bench=sys.argv[2], progress=Count())
"""


@pytest.mark.whole
@with_no_report
def test_a_thousand_captures_with_faults_and_five_kills(tmp_path):
    bench, out, done, faults = tmp_path / "faulty.toml", tmp_path / "out", 0, 0
    bench.write_text(FAULTY)
    for kill in range(1, 6):
        command = [sys.executable, "-c", VICTIM, out, bench]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            try:
                resumed = tuple(map(int, child.stdout.readline().split()))
                assert resumed[0] >= done
                assert resumed[1] >= faults
                while done < 150 * kill:
                    done, faults = map(int, child.stdout.readline().split())
                time.sleep(0.07 * (kill - 1))  # so that the kills fall in different places
            finally:
                child.kill()
    summary = run(campaign(1000), out, bench=bench).variants["a"].summary
    stored = assert_file_is_right(Plan(campaign(1000), "a"), out / "a.ets")
    assert (stored.traces, summary["traces"], summary["verdict"]) == (1000, 1000, "no-leak")
    assert sum(summary["faults"].values()) >= max(faults, 15)
    assert summary["max_t"] == pytest.approx(tvla(stored.path).summary["max_t"])
