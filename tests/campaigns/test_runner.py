import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from ladderlab import InputError, TargetError
from ladderlab.campaigns import load, run
from ladderlab.campaigns.engine import capture
from ladderlab.campaigns.tvla import tvla
from ladderlab.curves import scheme_named
from ladderlab.tracesets import limits
from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.source import TimingLeak

pytestmark = pytest.mark.usefixtures("no_report")

CAMPAIGN = load("x25519-rpc", traces=600)
THIRD_ORDER = load("x25519-rpc", traces=600, order=3)


def stop_at(variant, trace, error):
    def hook(name, inputs, outputs):
        if name == variant and inputs.first + len(inputs) > trace:
            raise error

    return hook


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored(path):
    traces = open_traces(path)
    return {"traces": np.vstack(list(traces.batches()))} | {
        name: read() for name, read in traces.columns.items()
    }


def assert_same(a, b, keep=False):
    assert (a.folder / "results.json").read_text() == (b.folder / "results.json").read_text()
    for name in a.variants:
        assert np.array_equal(a.variants[name].ttest.t, b.variants[name].ttest.t)
        assert np.array_equal(a.variants[name].trace, b.variants[name].trace)
        if keep:
            np.testing.assert_equal(*(stored(r.folder / f"{name}.ets") for r in (a, b)))


def test_verdicts_and_what_qualifies_them(tmp_path, fake):
    results = run(CAMPAIGN, tmp_path, connect=fake())
    assert results.unmet == []
    leaky, clean = json.loads((tmp_path / "results.json").read_text())["variants"].values()
    assert (leaky["verdict"], clean["verdict"]) == ("leak", "no-leak")
    where = {"sample": 25, "step": 1, "operation": "t8", "line": 12, "kind": "power"}
    assert where.items() <= leaky["leaks"][0].items()
    assert (clean["fixed_traces"], clean["random_traces"], clean["simulated"]) == (300, 300, True)
    assert clean["coverage"]["steps"] == [0, 2]
    assert clean["coverage"]["regions_not_tested"] == ["setup", "finish"]
    assert 0.5 < clean["detectable_effect"] < 0.6
    assert not list(tmp_path.glob("*.ets*"))


def test_kept_traces_give_the_same_t_in_scipy_scared_and_tvla(tmp_path, fake):
    scared = pytest.importorskip("scared")
    outcome = run(CAMPAIGN, tmp_path, keep=True, connect=fake()).variants["unprotected"]
    path, t = tmp_path / "unprotected.ets", outcome.ttest.t[0]
    data = stored(path)
    classes = [data["traces"][data["group"] == group].astype(float) for group in (0, 1)]
    np.testing.assert_allclose(t, stats.ttest_ind(*classes, equal_var=False).statistic, rtol=1e-9)
    assert [len(np.unique(data["point"][data["group"] == g], axis=0)) for g in (0, 1)] == [1, 300]
    public = scheme_named("x25519").public_key(data["secret"][0].tobytes())
    assert open_traces(path).attributes["public_key"] == public.hex()

    ths = scared.traces.read_ths_from_ets_file(str(path))
    theirs = scared.TTestAnalysis(precision="float64")
    theirs.run(scared.TTestContainer(*(ths.filter(lambda x, g=g: x.group == g) for g in (0, 1))))
    np.testing.assert_allclose(theirs.result * np.sqrt(299 / 300), t, rtol=1e-6)  # it divides by n

    again = tvla(path).summary
    assert {k for k, v in outcome.summary.items() if again.get(k) != v} == {"growth", "expect"}


def test_threads_change_nothing(tmp_path, fake):
    runs = [run(THIRD_ORDER, tmp_path / str(n), threads=n, connect=fake()) for n in (1, 5)]
    assert_same(*runs)


def test_batch_size_changes_no_trace(tmp_path, fake):
    for size in (7, 63):
        run(CAMPAIGN, tmp_path / str(size), keep=True, connect=fake(batch_size=size))
    np.testing.assert_equal(*(stored(tmp_path / size / "randomized.ets") for size in ("7", "63")))


@pytest.mark.parametrize("keep", [False, True])
def test_resumes_after_ctrl_c(tmp_path, fake, monkeypatch, keep):
    whole = run(THIRD_ORDER, tmp_path / "whole", keep=keep, connect=fake())
    monkeypatch.setattr(capture, "CHECKPOINT_SECONDS", 0)
    out, second = tmp_path / "resumed", fake()
    with pytest.raises(KeyboardInterrupt):
        run(
            THIRD_ORDER,
            out,
            keep=keep,
            connect=fake(hook=stop_at("randomized", 333, KeyboardInterrupt)),
        )
    assert not (out / "results.json").exists()
    assert_same(whole, run(THIRD_ORDER, out, connect=second), keep)
    first = min(second.log)[1]
    assert 313 < first <= 333
    assert sorted(second.log) == [("randomized", trace) for trace in range(first, 600)]


KILLED_RUN = """
import runpy, sys
from ladderlab.campaigns import load, run
from ladderlab.campaigns.engine import capture
from ladderlab.campaigns.progress import Progress

class Hang(Progress):
    def advance(self, task, done, total):
        if task == "randomized" and done >= 300:
            print(done, flush=True)
            sys.stdin.read()

capture.CHECKPOINT_SECONDS = 0
fake = runpy.run_path(sys.argv[1])["Fake"]()
campaign = load("x25519-rpc", traces=600, order=3)
run(campaign, sys.argv[2], keep=sys.argv[3] == "True", connect=fake, progress=Hang())
"""


@pytest.mark.whole
@pytest.mark.parametrize("keep", [False, True])
def test_resumes_after_a_kill_and_refuses_a_second_run_meanwhile(tmp_path, fake, keep):
    whole = run(THIRD_ORDER, tmp_path / "whole", keep=keep, connect=fake())
    out, second = tmp_path / "killed", fake()
    command = [sys.executable, "-c", KILLED_RUN, Path(__file__).with_name("conftest.py"), out]
    with subprocess.Popen(
        [*command, str(keep)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        done = int(child.stdout.readline())
        with pytest.raises(InputError, match="another run is writing"):
            run(THIRD_ORDER, out, connect=fake())
        child.kill()
    assert_same(whole, run(THIRD_ORDER, out, keep=keep, connect=second), keep)
    assert sorted(second.log) == [("randomized", trace) for trace in range(done, 600)]


def test_a_finished_run_is_only_judged_again(tmp_path, fake):
    run(CAMPAIGN, tmp_path, connect=fake())
    second = fake()
    hopeful = load("x25519-rpc", ["variants.unprotected.expect=no-leak"], traces=600)
    assert run(hopeful, tmp_path, connect=second).unmet == ["unprotected"]
    assert second.log == []
    run(CAMPAIGN, tmp_path, keep=True, connect=second)
    assert open_traces(tmp_path / "randomized.ets").traces == 600


def test_measured_traces_are_always_kept_and_never_taken_twice(tmp_path, fake):
    summary = run(CAMPAIGN, tmp_path, connect=fake(simulated=False)).variants["randomized"].summary
    assert (summary["simulated"], summary["origin"]) == (False, "measured")
    assert open_traces(tmp_path / "randomized.ets").simulated is False
    (tmp_path / ".ladderlab" / "randomized.sums.npz").unlink()
    again = run(CAMPAIGN, tmp_path, connect=(second := fake(simulated=False)))
    assert (again.variants["randomized"].summary, second.log) == (summary, [])


@pytest.mark.parametrize(
    ("keys", "image", "message"),
    [
        ({"seed": 2}, "a", "another campaign, which differs in seed"),
        ({"steps": [0, 3]}, "a", "differs in steps"),
        ({}, "b", "differs in provenance.image_sha256"),
    ],
)
def test_leaves_another_campaigns_output_alone(tmp_path, fake, keys, image, message):
    run(CAMPAIGN, tmp_path, connect=fake())
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        run(load("x25519-rpc", traces=600, **keys), tmp_path, connect=fake(image=image))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["report.html", "randomized.ets", "ttest.png"])
def test_leaves_foreign_files_alone(tmp_path, fake, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        run(CAMPAIGN, tmp_path, connect=fake())
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


@pytest.mark.parametrize("keep", [False, True])
def test_one_wrong_output_gives_no_verdict_however_often_it_is_run(
    tmp_path, fake, monkeypatch, keep
):
    def corrupt(name, inputs, outputs):
        if inputs.first + len(inputs) == 600:
            outputs[-1, 0] ^= 1

    monkeypatch.setattr(capture, "CHECKPOINT_SECONDS", 0)
    for _ in range(2):
        with pytest.raises(TargetError, match="trace 599"):
            run(CAMPAIGN, tmp_path, keep=keep, connect=fake(hook=corrupt))
    assert not [*tmp_path.glob("*.json"), *tmp_path.glob("*.ets")]


def test_a_timing_leak_is_a_leak(tmp_path, fake):
    branch = TimingLeak({"file": "ladder.c", "line": 9})
    run(CAMPAIGN, tmp_path, keep=True, connect=fake(hook=stop_at("randomized", 100, branch)))
    results = run(CAMPAIGN, tmp_path, keep=True, connect=fake())
    assert results.unmet == ["randomized"]
    summary = results.variants["randomized"].summary
    assert summary["verdict"] == "leak"
    assert summary["leaks"] == [{"file": "ladder.c", "line": 9, "kind": "timing"}]
    assert [path.name for path in tmp_path.glob("*.ets*")] == ["unprotected.ets"]


def test_too_few_traces_meet_no_expectation_of_no_leak(tmp_path, fake):
    results = run(load("x25519-rpc", traces=8), tmp_path, connect=fake())
    assert results.variants["randomized"].verdict == "inconclusive"
    assert "randomized" in results.unmet


def test_the_attack_test_stores_traces_and_judges_nothing(tmp_path, fake):
    campaign = load("null", test="attack", traces=50, variants={"a": {}})
    for _ in range(2):
        assert run(campaign, tmp_path, connect=fake()).variants["a"].verdict is None
    data = stored(tmp_path / "a.ets")
    assert [len(np.unique(data[name], axis=0)) for name in ("secret", "point")] == [1, 50]


def test_a_run_that_writes_nothing_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    (tmp_path / "mine").mkdir()
    for out in tmp_path / "runs" / "new", tmp_path / "mine":
        with pytest.raises(InputError, match="needs Dask"):
            run(CAMPAIGN, out, cluster="local")
    assert [*tmp_path.rglob("*")] == [tmp_path / "mine"]


def test_disk_and_memory_are_checked_before_any_capture(tmp_path, fake, monkeypatch):
    source = fake()
    usage = type("Usage", (), {"free": 10**9})
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="not enough disk space"):
        run(load("x25519-rpc", traces=10**7), tmp_path, keep=True, connect=source)
    monkeypatch.setattr(limits, "memory", lambda: 10**6)
    with pytest.raises(InputError, match="of memory"):
        run(CAMPAIGN, tmp_path, connect=source)
    assert source.log == []
