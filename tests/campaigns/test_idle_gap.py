"""A bench's idle gap goes on qualifying the verdict after a window or an export."""

import json
from dataclasses import replace

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.campaigns.convert import export_traces, import_traces, write
from ladderlab.campaigns.preprocess import preprocess
from ladderlab.campaigns.tvla import tvla
from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.samplemap import SampleMap, Site, Span

from .stored import GROUPS, SAMPLES, noise, saved

REGIONS = Span(0, "idle"), Span(8, "margin"), Span(10, "ladder", 4), Span(20, "ladder", 5)
TAIL = Span(35, "margin")


def bench_faults(outcome):
    return [doubt for doubt in outcome.summary["doubts"] if doubt["kind"] == "bench_fault"]


def recorded(folder, offset=()):
    """The classes differ in the samples `offset`."""
    traces = noise()
    traces[:, list(offset)] += 3 * GROUPS[:, None].astype("i2")
    spans = *REGIONS, Span(22, "ladder", 4, "late"), TAIL
    sample_map = SampleMap(spans, (Site(),), np.zeros(SAMPLES, np.uint32))
    made = replace(open_traces(saved(folder, traces)), sample_map=sample_map)
    write(made, folder / "bench.ets", None)
    return folder / "bench.ets"


@pytest.mark.parametrize(
    ("offset", "verdict", "said"),
    [((), "no-leak", None), ([3], "inconclusive", "causes"), ([3, 15], "leak", "warnings")],
)
def test_a_window_does_not_hide_a_fault_of_the_bench(tmp_path, offset, verdict, said):
    judged = tvla(recorded(tmp_path, offset), preprocess=["window:10"])
    assert judged.verdict == verdict
    assert len(bench_faults(judged)) == bool(said)
    assert not said or judged.summary[said][0].startswith("a fault of the bench")


@pytest.mark.whole
def test_nor_does_it_on_a_cluster(tmp_path, workers):
    path, steps = recorded(tmp_path, [3]), ["window:10", "decimate:2"]
    spread = tvla(path, preprocess=steps, cluster=workers)
    assert bench_faults(spread) == bench_faults(tvla(path, preprocess=steps)) != []


@pytest.mark.parametrize(("window", "says"), [("10", True), ("6", True), ("0,30", False)])
def test_a_file_that_was_stored_without_its_gap_says_so(tmp_path, window, says):
    preprocess(recorded(tmp_path), [f"window:{window}"], tmp_path / "cut.ets")
    assert ("idle gap" in tvla(tmp_path / "cut.ets").summary["warnings"][0]) == says


def test_a_file_joined_with_an_export_keeps_its_gap(tmp_path):
    (other := tmp_path / "other").mkdir()
    export_traces(recorded(other, [3, 4]), out := tmp_path / "out.npz")  # a copy would be refused
    import_traces([recorded(tmp_path, [3]), out], tmp_path / "both.ets")
    assert len(bench_faults(tvla(tmp_path / "both.ets"))) == 1


@pytest.mark.parametrize("suffix", [".npz", ".trs", ".cwp", ".zip"])
def test_an_export_keeps_the_regions_and_the_steps(tmp_path, suffix):
    export_traces(recorded(tmp_path, [3]), out := tmp_path / f"out{suffix}")
    assert open_traces(out).sample_map.spans == (*REGIONS, TAIL)
    judged = tvla(out)
    assert (judged.verdict, len(bench_faults(judged))) == ("inconclusive", 1)


@pytest.mark.parametrize("window", ["window:0,10", "window:35"])
def test_a_window_without_the_computation_is_blind(tmp_path, window):
    export_traces(path := recorded(tmp_path), out := tmp_path / "out.npz")
    for judged in tvla(path, preprocess=[window]), tvla(out, preprocess=[window]):
        assert judged.verdict == "inconclusive"
        assert "before or after the computation" in judged.summary["causes"][0]


@pytest.mark.parametrize(
    ("samples", "outline", "message"),
    [(30, None, "do not fit its 30 samples"), (40, "[]", "do not fit"), (40, "[[0]]", "damaged")],
)
def test_an_outline_that_does_not_fit_is_refused(tmp_path, samples, outline, message):
    export_traces(recorded(tmp_path), out := tmp_path / "out.npz")
    arrays = dict(np.load(out))
    attributes = json.loads(str(arrays["ladderlab"])) | (
        {} if outline is None else {"outline": outline}
    )
    changed = {"traces": arrays["traces"][:, :samples], "ladderlab": json.dumps(attributes)}
    np.savez(out, **arrays | changed)
    with pytest.raises(InputError, match=message):
        open_traces(out)


def test_faults_are_counted_over_the_tested_traces(tmp_path):
    made = open_traces(saved(tmp_path, noise()))
    columns = {**made.columns, "faults": lambda: np.ones((made.traces, 1), np.uint8)}
    counted = replace(made, columns=columns, attributes={"fault_names": "missed_trigger"})
    write(counted, tmp_path / "a.ets", None)
    assert tvla(tmp_path / "a.ets", traces=300).summary["faults"] == {"missed_trigger": 300}
    write(replace(counted, columns=made.columns), tmp_path / "b.npz", None)
    assert "faults" not in tvla(tmp_path / "b.npz").summary
