"""Campaigns and attacks on two local workers. One process's result is the reference."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

from ladderlab import InputError, TargetError
from ladderlab.analysis.attacks import Options
from ladderlab.campaigns import Campaign, run
from ladderlab.campaigns.attack import attack_file
from ladderlab.campaigns.backends import simulate
from ladderlab.campaigns.cluster import ClusterError, open_cluster
from ladderlab.campaigns.engine import capture
from ladderlab.campaigns.spec.reader import validated
from ladderlab.campaigns.targets import Target
from ladderlab.campaigns.tvla import tvla
from ladderlab.tracesets.source import TimingLeak

from .stored import (
    Watch,
    assert_close,
    damaged,
    forbid_reading,
    saved,
)

pytestmark = pytest.mark.usefixtures("no_report", "small_shares")


def kill_a_worker(workers):
    psutil.Process(min(workers.client.run(os.getpid).values())).kill()


def campaign(**keys):
    usual = {"scheme": "x25519", "traces": 1100, "steps": [2, 3], "operations": ["t7"]}
    return validated(Campaign, usual | keys)


def results(folder):
    return json.loads((folder / "results.json").read_text())["variants"]


def contents(path):
    with h5py.File(path) as file:
        return [file["traces"][()].tobytes(), *(v[()].tobytes() for v in file["metadata"].values())]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ladderlab.campaigns.runner.write_report", lambda *_: None)
        return run(campaign(), tmp_path_factory.mktemp("alone"), keep=True).folder


def stop():
    raise KeyboardInterrupt


@pytest.mark.whole
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("on", [(True, True), (True, False), (False, True)])
def test_a_campaign_resumes_with_or_without_a_cluster(
    workers, alone, tmp_path, monkeypatch, keep, on
):
    monkeypatch.setattr(capture, "CHECKPOINT_SECONDS", 0)
    first, then = (workers if spread else None for spread in on)
    with pytest.raises(KeyboardInterrupt):
        run(campaign(), tmp_path, keep=keep, cluster=first, progress=Watch(500, stop))
    run(campaign(), tmp_path, cluster=then, progress=(progress := Watch()))
    assert any("resumes after 5" in note for note in progress.notes)
    assert results(tmp_path) == results(alone)
    assert len(results(alone)["unprotected"]["growth"]) > 3
    example = Path(".ladderlab", "unprotected.trace.npy")
    assert (tmp_path / example).read_bytes() == (alone / example).read_bytes()
    if keep:
        assert contents(tmp_path / "unprotected.ets") == contents(alone / "unprotected.ets")


def tampered(change):
    """A `connect` whose source is changed on the workers. Closures travel by value."""
    client = os.getpid()

    def connect(plan, progress):
        target = simulate(plan, progress)
        if os.getpid() != client:
            change(target.source)
        return Target(target.source, target.facts)

    return connect


@pytest.mark.whole
def test_what_goes_wrong_on_a_worker_ends_as_in_one_process(workers, tmp_path):
    def other_image(source):
        source.provenance = {**source.provenance, "image_sha256": "0"}

    def wrong_output(source):
        right = source.capture
        source.capture = lambda inputs, sink: right(inputs, sink) ^ np.uint8(inputs.first >= 630)

    def branching(source):
        def capture(inputs, sink):
            raise TimingLeak({"line": inputs.first})

        source.capture = capture

    with pytest.raises(ClusterError, match=r"another target.*image_sha256"):
        run(campaign(), tmp_path / "a", cluster=workers, connect=tampered(other_image))
    with pytest.raises(TargetError, match="trace 630 is not the reference's"):
        run(campaign(), tmp_path / "b", cluster=workers, connect=tampered(wrong_output))
    run(campaign(), tmp_path / "c", cluster=workers, connect=tampered(branching))
    assert results(tmp_path / "c")["unprotected"]["leaks"] == [{"line": 0, "kind": "timing"}]


@pytest.mark.whole
def test_kept_traces_need_the_clients_own_folder(workers, tmp_path):
    seal = tmp_path / ".ladderlab" / "unprotected.sums.seal"
    elsewhere = tampered(lambda _: seal.write_text("another run's"))
    with pytest.raises(ClusterError, match="storage that all workers share"):
        run(campaign(), tmp_path, keep=True, cluster=workers, connect=elsewhere)


@pytest.fixture(scope="module")
def victim(tmp_path_factory, workers):
    keys = {"test": "attack", "traces": 70, "steps": [0, 20], "operations": ["swap", "t7", "t14"]}
    attacked = campaign(**keys, variants={"v": {"countermeasures": [], "swap": "address"}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ladderlab.campaigns.runner.write_report", lambda *_: None)
        return run(attacked, tmp_path_factory.mktemp("victim"), cluster=workers).folder / "v.ets"


@pytest.mark.whole
@pytest.mark.parametrize("method", ["cpa", "dpa", "address", "cluster"])
def test_attacks(workers, victim, monkeypatch, method):
    options = {"options": Options(traces=65), "scored": True, "rated": method == "cpa"}
    expected = attack_file(method, victim, **options)
    forbid_reading(monkeypatch)
    found = attack_file(method, victim, cluster=workers, **options)
    if method == "address":
        assert_close(found, expected)
    else:
        assert found == expected
    if method in ("cpa", "dpa"):
        assert found["score"]["success"]


@pytest.mark.whole
def test_a_campaigns_attacks_and_preprocessing(workers, tmp_path, monkeypatch):
    monkeypatch.setattr("ladderlab.campaigns.attack._figure", lambda *_: None)
    both = campaign(traces=80, steps=[0, 3], attacks=["cpa"], preprocess=["window:1"])
    run(both, tmp_path / "alone")
    forbid_reading(monkeypatch)
    run(both, tmp_path / "spread", cluster=workers)
    assert results(tmp_path / "spread") == results(tmp_path / "alone")
    assert results(tmp_path / "alone")["unprotected"]["attacks"]["cpa"]["status"] != "refused"


@pytest.mark.whole
def test_a_failed_attack_names_the_bad_trace_of_any_part(workers, victim, tmp_path):
    path = tmp_path / "blank.ets"
    path.write_bytes(victim.read_bytes())
    with h5py.File(path, "r+") as file:
        file["traces"][:] = file["traces"][()][::-1]
        file["traces"][60] = 7
    with pytest.raises(InputError, match="trace 60 holds one value"):
        attack_file("cpa", path, Options(), cluster=workers)


@pytest.fixture
def mortal():
    """A cluster for one test, since Dask does not always replace a worker that was killed."""
    with open_cluster("local:2") as cluster:
        cluster.client.wait_for_workers(2, timeout=300)
        yield cluster


@pytest.mark.whole
@pytest.mark.parametrize("job", ["tvla", "campaign", "attack"])
def test_a_killed_worker_changes_nothing(mortal, alone, victim, tmp_path, monkeypatch, job):
    workers, before = mortal, set(mortal.slots())
    progress = Watch(100, lambda: kill_a_worker(workers))
    if job == "tvla":
        path = saved(tmp_path, *damaged("leak"))
        assert tvla(path, cluster=workers, progress=progress).summary == tvla(path).summary
    elif job == "campaign":
        run(campaign(), tmp_path, keep=True, cluster=workers, progress=progress)
        assert results(tmp_path) == results(alone)
        assert contents(tmp_path / "unprotected.ets") == contents(alone / "unprotected.ets")
    else:
        expected = attack_file("cpa", victim, Options())
        steps = lambda done, total: progress.advance("", 10 * done, 10 * total)  # noqa: E731
        monkeypatch.setattr("ladderlab.campaigns.attack._notes", lambda *_: steps)
        assert attack_file("cpa", victim, Options(), cluster=workers) == expected
    assert not before <= set(workers.slots())
