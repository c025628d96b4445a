import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from ladderlab import InputError
from ladderlab.analysis.preprocessing import parse
from ladderlab.campaigns import load, run
from ladderlab.tracesets.coverage import Coverage
from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.samplemap import SampleMap, Site, Span
from ladderlab.tracesets.traceset import TraceSet


def trace_set(traces, starts=None, **more):
    """With `starts`, a map of those steps in which each sample's address is its number."""
    if starts is not None:
        spans = tuple(Span(start, "ladder", step) for step, start in enumerate(starts))
        sites = tuple(Site(sample, "nop") for sample in range(traces.shape[1]))
        more["sample_map"] = SampleMap(spans, sites, np.arange(len(sites), dtype=np.uint32))

    def read(rows):
        return (traces[first : first + rows] for first in range(0, len(traces), rows))

    return TraceSet(Path("made-up"), "npy", *traces.shape, traces.dtype, read, **more)


def whole(traces):
    batches = list(traces.read(7))
    assert {len(batch) for batch in batches[:-1]} <= {7}
    values = np.concatenate(batches)
    assert (values.shape, values.dtype) == ((traces.traces, traces.samples), traces.dtype)
    return values


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("ladderlab.tracesets.traceset.BATCH_BYTES", 1 << 15)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["allign"], "Did you mean 'align'"),
        (["align:maxshift=3"], "Did you mean 'max_shift'"),
        (["align:max_shift=-3"], "whole number from 1 up"),
        (["align:subsample=maybe"], "yes or no"),
        (["lowpass"], "needs cutoff"),
        (["lowpass:nan"], "share of half the sample rate"),
        (["lowpass:0.1,0.2"], "too many values"),
        (["decimate:4,factor=2"], "twice"),
        (["bandpass:0.3,0.1"], "low must be below high"),
        (["align", "window:5"], "must be the first"),
        ("align", "as a list"),
        ([4], "is a text"),
    ],
)
def test_bad_steps(steps, message):
    with pytest.raises(InputError, match=message):
        parse(steps)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("window:0,501", "only 500 samples"),
        ("lowpass:0.01", "spans 801 samples"),
        ("align:250", "below half"),
        ("align-steps", "no map"),
        ("segment:4", "repeats|look alike"),
        ("segment:100", "do not fit"),
        ("drop-outliers", "takes 10 traces"),
    ],
)
def test_steps_that_do_not_suit_the_traces(rng, step, message):
    with pytest.raises(InputError, match=message):
        parse([step]).apply(trace_set(rng.normal(size=(5, 500))))


def test_a_window_narrows_the_coverage_and_is_blind_without_the_computation(rng):
    spans = Span(0, "idle"), Span(20, "ladder", 4), Span(50, "ladder", 5), Span(80, "margin")
    source = trace_set(
        rng.normal(size=(5, 100)),
        sample_map=SampleMap(spans, (Site(),), np.zeros(100, np.uint32)),
        attributes=Coverage("point", "ladder", steps=(4, 6)).put_in({}),
    )
    late, before, after = (
        parse([f"window:{window}"]).apply(source).attributes["coverage"]
        for window in ("50", "0,20", "80")
    )
    assert (late["steps"], late["blind_spots"]) == ([5, 6], [])
    assert len(before["blind_spots"]) == len(after["blind_spots"]) == 1


def test_parsing_loads_neither_scipy_nor_numba():
    code = (
        "import sys; from ladderlab.analysis.preprocessing import parse; parse(['lowpass:0.2']);"
        "assert not {'scipy', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_whole_shifts_keep_the_codes_and_the_map_and_invent_nothing(rng, dtype):
    pattern, delays = rng.integers(20, 120, 700), np.tile(np.arange(-9, 10), 2)[:31]
    delays -= int(np.median(delays))
    traces = np.array([pattern[50 - d : 650 - d] for d in delays], dtype)
    made = parse(["align"]).apply(trace_set(traces, [0, 300], attributes={"rails": [0, 255]}))
    first, last = -delays.min(), 600 - delays.max()
    assert (whole(made) == pattern[50 + first : 50 + last]).all()
    assert (made.dtype, made.rails, made.warnings) == (traces.dtype, (0, 255), ())
    assert made.sample_map.site_index.tolist() == list(range(first, last))
    assert made.sample_map.step_starts() == {0: 0, 1: 300 - first}
    assert whole(made.shifts[0].values)[:, 0].tolist() == delays.tolist()
    assert "raise max_shift" in parse(["align:4"]).apply(trace_set(traces)).warnings[0]


def test_fractions_of_a_sample_where_they_pay(rng):
    rates, phases = rng.uniform(0.05, 1.5, 40), rng.uniform(0, 7, 40)
    delays = rng.uniform(-5, 5, 40)
    clean = np.sin((np.arange(800) - delays[:, None])[..., None] * rates + phases).sum(axis=2)
    traces = trace_set((2048 + 50 * clean + rng.normal(0, 3, clean.shape)).astype(np.int16))
    fine, coarse = (parse([step]).apply(traces) for step in ("align", "align:subsample=no"))
    assert fine.record[0]["subsample"]
    assert (whole(fine.shifts[0].values)[:, 0] - delays).std() < 0.03
    assert whole(fine).std(axis=0).mean() < whole(coarse).std(axis=0).mean() / 5


def drifting(rng, count, steps, length=200, lead=300):
    """Noisy traces of one pattern, repeated with pauses, and where each repetition starts."""
    pattern, traces = rng.normal(size=length), rng.normal(size=(count, 2 * lead + steps * length))
    starts = (
        lead + np.cumsum(rng.integers(0, 4, (count, steps)), axis=1) + length * np.arange(steps)
    )
    for row, start in zip(np.repeat(range(count), steps), starts.ravel(), strict=True):
        traces[row, start : start + length] = pattern + rng.normal(0, 0.5, length)
    return traces, starts


def test_each_step_is_aligned_where_a_static_shift_fails(rng):
    traces, starts = drifting(rng, 30, 12)
    source = trace_set(traces, np.median(starts, axis=0).astype(int).tolist())
    made = parse(["align-steps:max_shift=20"]).apply(source)
    assert np.ptp(whole(made.shifts[0].values) - starts, axis=0).max() == 0
    assert whole(made)[:, 400:2600].std(axis=0).mean() < 0.55
    assert whole(parse(["align"]).apply(source))[:, 400:2600].std(axis=0).mean() > 0.9


def test_unequal_steps_are_found_and_split_into_rows_with_their_metadata(rng):
    traces, starts = drifting(rng, 9, 12)
    source = trace_set(traces, columns={"name": lambda: np.arange(9)})
    made = parse(["segment:steps=12,split=yes"]).apply(source)
    assert made.columns["name"]().tolist() == np.repeat(range(9), 12).tolist()
    assert made.columns["step"]().tolist() == list(range(12)) * 9
    cuts = whole(made).reshape(9, 12, -1)
    found = np.array([[np.flatnonzero(traces[i] == c[0])[0] for c in cuts[i]] for i in range(9)])
    assert np.ptp(found - starts) == 0
    assert abs(found - starts).max() <= 10


def test_finding_many_steps_takes_memory_for_a_few_traces(rng):
    traces = np.tile(rng.normal(size=200), (3, 300)) + rng.normal(0, 0.5, (3, 60_000))
    parse(["segment:12"]).apply(trace_set(drifting(rng, 9, 12)[0]))  # loads the modules
    tracemalloc.start()
    parse(["segment:300"]).apply(trace_set(traces))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * traces[0].nbytes  # a copy for each step would be 150


def test_found_steps_replace_those_of_an_exported_outline(rng):
    traces = drifting(rng, 9, 12)[0]
    spans = Span(0, "idle"), *(Span(100 + 230 * step, "ladder", step) for step in range(12))
    outline = SampleMap(spans, (Site(),), np.zeros(traces.shape[1], np.uint32))
    bare, outlined = (
        parse(["segment:12"]).apply(trace_set(traces, sample_map=m)) for m in (None, outline)
    )
    assert outlined.sample_map.spans == bare.sample_map.spans


def test_steps_under_a_strong_drifting_clock(rng):
    power = np.r_[rng.normal(size=500), np.tile(rng.normal(size=400), 10), rng.normal(size=700)]
    cycles = np.arange(19_000) / 3.7 * (1 + np.array([[-2e-4], [0], [3e-4]]))
    traces = np.interp(cycles, np.arange(len(power)), power + 4) * (1 + np.cos(2 * np.pi * cycles))
    made = parse(["segment:10"]).apply(trace_set(traces + rng.normal(0, 0.5, traces.shape)))
    assert made.record[0]["period"] == pytest.approx(400 * 3.7, abs=1)
    assert made.record[0]["first_sample"] == pytest.approx(500 * 3.7, abs=0.02 * 400 * 3.7)


@pytest.mark.whole
@pytest.mark.parametrize(
    ("scheme", "steps"), [("x25519", [0, 8]), ("kummer", [0, 2]), ("x25519", '"all"')]
)
def test_simulated_steps_with_the_map_hidden(tmp_path, monkeypatch, scheme, steps):
    monkeypatch.setattr("ladderlab.campaigns.runner.write_report", lambda *_: None)
    (tmp_path / "c.toml").write_text(
        f'scheme = "{scheme}"\ntarget = "cortex-m4"\ntest = "attack"\ntraces = 8\n'
        f"steps = {steps}\n[variants.v]\ncountermeasures = []\n"
    )
    run(load(str(tmp_path / "c.toml")), tmp_path / "out", keep=True)
    traces = open_traces(tmp_path / "out" / "v.ets")
    true = traces.sample_map.step_starts()
    made = parse([f"segment:{len(true)}"]).apply(replace(traces, sample_map=None))
    found = made.sample_map.step_starts()
    found = {step: start + max(0, made.record[0]["first_sample"]) for step, start in found.items()}
    assert list(found) == list(true)
    error = max(abs(found[step] - true[step]) for step in true)
    print(f"{scheme}: {len(true)} steps of {made.record[0]['period']} samples, off by {error}")
    assert error <= 8
    assert made.sample_map.locate(20) == {"region": "ladder", "step": 0}


@pytest.mark.whole
def test_measured_steps_of_p256(shared_data):
    traces = open_traces(shared_data / "traces/p256_fpga/full_trace.npz")
    cycles = np.load(shared_data / "traces/p256_fpga/ecc_cycles.npy")
    made = parse(["segment:steps=256,split=yes"]).apply(traces)
    offset, trace = made.record[0]["first_sample"] - cycles[0], whole(traces)[0]
    print(f"P-256: 256 steps of {made.samples} samples, off by {offset}")
    assert abs(offset) < 21  # half a percent of a step
    assert (whole(made) == trace[cycles[:, None] + offset + np.arange(4204)]).all()


@pytest.mark.parametrize("steps", [6, 11, 13, 24])
def test_a_wrong_number_of_steps_is_refused(rng, steps):
    with pytest.raises(InputError, match=r"repeats|look alike"):
        parse([f"segment:{steps}"]).apply(trace_set(drifting(rng, 3, 12)[0]))


@pytest.mark.parametrize(
    ("step", "passed", "stopped"),
    [
        ("lowpass:0.2", 0.05, 0.4),
        ("lowpass:0.05", 0.01, 0.2),
        ("highpass:0.2", 0.5, 0.02),
        ("bandpass:0.3,0.6", 0.45, 0.9),
        ("decimate:4", 0.05, 0.55),
    ],
)
def test_filters_keep_their_band_in_its_place(step, passed, stopped):
    kept, lost = (np.sin(np.pi * rate * np.arange(1001) + 1) for rate in (passed, stopped))
    source = trace_set(np.array([kept + lost] * 3), [0, 500], attributes={"rails": [-2, 2]})
    made = parse([step]).apply(source)
    assert abs(whole(made) - kept[made.sample_map.site_index]).max() < 0.01
    assert made.rails is None


def test_decimation_is_scipys_and_a_nan_stays_local(rng):
    traces = rng.normal(size=(3, 2000))
    made = parse(["decimate:4"]).apply(trace_set(traces, attributes={"sample_rate": 8.0}))
    np.testing.assert_allclose(whole(made), signal.decimate(traces, 4, 32, "fir")[:, 4:-4])
    assert made.attributes["sample_rate"] == 2
    traces[1, 1000] = np.nan
    assert np.isnan(whole(parse(["lowpass:0.05"]).apply(trace_set(traces)))).sum() == 161


def test_outliers_are_dropped_with_their_metadata_which_no_step_reads(rng):
    traces = rng.normal(size=(400, 300)) + 3 * rng.normal(size=300)
    traces[3] += 2
    traces[50] = 0
    traces[51, 17] += 30
    traces[200] = np.roll(traces[200], 1)
    traces[399, 5] = np.nan
    read = []
    source = trace_set(traces, columns={"group": lambda: read.append(1) or np.arange(400)})
    made = parse(["drop-outliers", "align"]).apply(source)
    kept = np.delete(np.arange(400), [3, 50, 51, 200, 399])
    assert (whole(made) == traces[kept]).all()
    assert (read, made.dropped) == ([], 5)
    assert made.columns["group"]().tolist() == made.rows.tolist() == kept.tolist()


@pytest.mark.whole
def test_memory_is_flat(rng, monkeypatch):
    monkeypatch.setattr("ladderlab.analysis.preprocessing.align._AT_A_TIME", 1 << 17)
    pipeline, peaks = parse(["drop-outliers", "align-steps:length=1000", "decimate:4"]), []
    pattern = rng.integers(0, 200, 4000, np.uint8)
    for count in 20, 300, 1500:  # the first loads the modules
        source = trace_set(pattern + rng.integers(0, 20, (count, 4000), np.uint8))
        tracemalloc.start()
        assert sum(map(len, pipeline.apply(source).batches())) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 1200 * 4000 / 10
