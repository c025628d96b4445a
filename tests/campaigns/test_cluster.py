"""On two worker processes that these tests start. One process's result is the reference."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from distributed import LocalCluster
from scipy import stats

from ladderlab import InputError, TargetError
from ladderlab.analysis import Assessment, ttest
from ladderlab.analysis.attacks import Options
from ladderlab.campaigns import Campaign, capture, capture_spread, run, tvla_sums
from ladderlab.campaigns import cluster as clusters
from ladderlab.campaigns.attack import attack_file
from ladderlab.campaigns.cluster import Cluster, ClusterError
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.reader import validated
from ladderlab.campaigns.targets import Target, simulate
from ladderlab.campaigns.tvla import tvla
from ladderlab.tracesets import limits
from ladderlab.tracesets.reading import Reading
from ladderlab.tracesets.source import TimingLeak
from ladderlab.tracesets.traceset import TraceSet

pytestmark = pytest.mark.usefixtures("no_report")

COUNT, SAMPLES = 4000, 40
GROUPS = np.random.default_rng(0).integers(0, 2, COUNT)


@pytest.fixture(scope="module")
def workers():
    with clusters.open_cluster("local:2") as cluster:
        cluster.client.wait_for_workers(2)
        yield cluster


@pytest.fixture(autouse=True)
def small_shares(monkeypatch):
    monkeypatch.setattr(tvla_sums, "SHARE_SAMPLES", 1)
    monkeypatch.setattr(tvla_sums, "SHARE_TRACES", 500)
    monkeypatch.setattr(capture_spread, "SHARE_BATCHES", 2)


class Watch(Progress):
    """Calls `action` once, when `after` traces are done."""

    def __init__(self, after=np.inf, action=None):
        self.after, self.action, self.counts, self.notes = after, action, [], []

    def note(self, text):
        self.notes.append(text)

    def advance(self, task, done, total):
        self.counts.append(done)
        if self.after <= done < total:
            self.after = np.inf
            self.action()


def noise(dtype="i2"):
    return (2048 + 5 * np.random.default_rng(1).normal(size=(COUNT, SAMPLES))).astype(dtype)


def saved(folder, traces, groups=GROUPS):
    with h5py.File(folder / "traces.ets", "w") as file:
        file["traces"], file["metadata/group"] = traces, groups
    return folder / "traces.ets"


def assert_close(ours, theirs):
    """JSON values, with floats equal up to rounding."""
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert_close(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    else:
        assert ours == (pytest.approx(theirs, rel=1e-9) if isinstance(theirs, float) else theirs)


def forbid_reading(monkeypatch):
    """In this process; the workers are others."""
    monkeypatch.setattr(TraceSet, "span", lambda *_: pytest.fail("the client read traces"))


def kill_a_worker(workers):
    psutil.Process(min(workers.client.run(os.getpid).values())).kill()


def damaged(kind):
    traces, groups = noise("f4" if kind == "NaN" else "i2"), GROUPS.copy()
    if kind == "leak":
        traces[groups == 0, 7] += 3
    elif kind == "one half":
        traces[2000:, 7] += 3 * groups[2000:].astype("i2")
    elif kind == "clipped":
        traces[3000:, 9] += 20
        traces = np.minimum(traces, 2070)
    elif kind == "dead":
        traces[:, 5] = 2048
    elif kind == "dead in one share":
        traces[:500, 5] = 2048
    elif kind == "blank":
        traces[[700, 3900]] = 2048
    elif kind == "wild":
        traces[3500, 4] = 900
    elif kind == "finer steps later":
        traces[:500] &= ~3
        traces[:, 4] = 2048
        traces[3500, 4] += 16
    elif kind == "NaN":
        traces[2600, 3] = np.nan
    elif kind == "too narrowly":  # the small class happens to miss a rare event
        groups[:] = 1
        groups[::40] = 0
        traces[1::40, 6] += 900
    return traces, groups


@pytest.mark.parametrize(
    ("kind", "verdict"),
    [
        *((kind, "leak") for kind in ("leak", "one half")),
        *((kind, "no-leak") for kind in ("sound", "dead in one share", "finer steps later")),
        *((k, "inconclusive") for k in ("clipped", "dead", "blank", "wild", "NaN", "too narrowly")),
    ],
)
def test_every_check_of_the_verdict_merges(workers, tmp_path, monkeypatch, kind, verdict):
    path = saved(tmp_path, *damaged(kind))
    alone, progress = tvla(path), Watch()
    forbid_reading(monkeypatch)
    spread = tvla(path, cluster=workers, progress=progress)
    assert len(progress.counts) == 8
    assert spread.verdict == verdict
    assert verdict != "inconclusive" or kind in " ".join(spread.summary["causes"])
    assert spread.summary["classic_samples"] == (kind in ("leak", "too narrowly"))
    if kind == "NaN":
        assert_close(spread.summary, alone.summary)
    else:
        assert spread.summary == alone.summary
        np.testing.assert_array_equal(spread.ttest.t, alone.ttest.t)


@pytest.mark.whole
@pytest.mark.parametrize(
    "options",
    [
        {"order": 3},
        {"traces": 900, "chi_square": True, "bivariate": 4},
        {"preprocess": ["window:2,38", "decimate:2"], "chi_square": True},
    ],
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_two_files_of_floats(workers, tmp_path, monkeypatch, options, save):
    monkeypatch.chdir(tmp_path)  # which is not the workers' folder
    fixed, random = np.split(noise("f8"), [1700])
    fixed[:, 20] += 2
    save("f.npz", fixed)
    save("r.npz", random)
    spread = tvla("f.npz", "r.npz", cluster=workers, **options)
    assert_close(spread.summary, tvla("f.npz", "r.npz", **options).summary)
    assert spread.verdict == "leak"
    if "order" in options:
        expected = stats.ttest_ind(fixed, random, equal_var=False).statistic
        np.testing.assert_allclose(spread.ttest.t[0], expected, atol=1e-9)


def test_steps_that_learn_from_all_traces_run_on_one_worker(workers, tmp_path, monkeypatch):
    path, progress = saved(tmp_path, *damaged("wild")), Watch()
    alone = tvla(path, preprocess=["drop-outliers"])
    forbid_reading(monkeypatch)
    spread = tvla(path, preprocess=["drop-outliers"], cluster=workers, progress=progress)
    assert spread.summary == alone.summary
    assert "one worker" in progress.notes[0]


def test_threads_give_what_one_gives(tmp_path, monkeypatch):
    path = saved(tmp_path, *damaged("finer steps later"))
    alone = tvla(path, order=2)
    monkeypatch.setattr(tvla_sums, "_THREAD_SAMPLES", 1)
    monkeypatch.setattr(tvla_sums, "usable_cores", lambda: 3)
    assert tvla(path, order=2).summary == alone.summary


def test_only_the_next_whole_share_is_taken():
    traces, test = noise(), Assessment(GROUPS, SAMPLES, "i2")
    first, second = test.share(range(100)), test.share(range(100, 200))
    first.update(0, 0, traces[:100])
    second.update(100, 0, traces[100:199])
    with pytest.raises(RuntimeError, match="not next"):
        test.append(second)
    test.append(first)
    with pytest.raises(RuntimeError, match="not next"):
        test.append(first)
    with pytest.raises(RuntimeError, match="exactly its traces"):
        test.append(second)
    assert test.count == 100


def test_few_shares_are_under_way_however_many_there_are(workers):
    asked = []
    tasks = ((asked.append(i) or -i,) for i in range(40))
    for index, result in enumerate(workers.map(abs, tasks)):
        assert result == index
        assert len(asked) <= index + 4


def test_another_file_at_the_path_is_refused(workers, tmp_path, monkeypatch):
    traces = noise()
    path, slots = saved(tmp_path, traces), workers.slots
    times = path.stat()

    def swap():  # after the client has looked, and with the same size and time
        saved(tmp_path, traces[::-1])
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        return slots()

    monkeypatch.setattr(workers, "slots", swap)
    with pytest.raises(ClusterError, match=r"on worker tcp://127.0.0.1.*content differs"):
        tvla(path, cluster=workers)


def test_a_file_that_changes_on_the_way_is_refused(workers, tmp_path):
    path = saved(tmp_path, noise())
    with pytest.raises(ClusterError, match="change"):
        tvla(path, cluster=workers, progress=Watch(1, lambda: os.utime(path, (1, 1))))


def test_a_scheduler_is_joined_by_address_unless_versions_differ(workers, tmp_path, monkeypatch):
    path, address = saved(tmp_path, noise()), workers.client.scheduler.address
    (theirs,) = set(workers.client.run(clusters.release).values())
    monkeypatch.setattr(clusters, "release", lambda: theirs)
    assert tvla(path, cluster=address).summary == tvla(path).summary
    monkeypatch.setattr(clusters, "release", lambda: "9.9 (abc)")
    with pytest.raises(ClusterError, match=r"it runs ladderlab 0.*this computer 9.9"):
        tvla(path, cluster=address)
    assert len(workers.slots()) == 2


def test_a_worker_without_ladderlab_is_named(workers):
    def hide():
        package = sys.modules["ladderlab.campaigns"]
        sys.modules["ladderlab.campaigns"], sys.modules["hidden"] = None, package

    workers.client.run(clusters.release)  # imports it
    workers.client.run(hide)
    try:
        with pytest.raises(ClusterError, match=r"on worker .*install ladderlab"):
            workers.call(abs, 0)
    finally:
        workers.client.run(
            lambda: sys.modules.update({"ladderlab.campaigns": sys.modules.pop("hidden")})
        )


def test_a_local_cluster_is_closed_to_other_computers(workers):
    pids = os.getpid(), *workers.client.run(os.getpid).values()
    sockets = [each for pid in pids for each in psutil.Process(pid).net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    scheduler = workers.client.cluster.scheduler
    assert [rule.target for rule in scheduler.http_application.applications] == []


@pytest.mark.parametrize("listening", [False, True])
def test_no_scheduler_is_one_message(tmp_path, monkeypatch, capfd, listening):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.3)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        with pytest.raises(ClusterError, match="no Dask scheduler answered"):
            tvla(saved(tmp_path, noise()), cluster=f"127.0.0.1:{port.getsockname()[1]}")
    assert capfd.readouterr().err == ""


def test_a_scheduler_without_workers_is_not_waited_for_in_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "WORKER_SECONDS", 0.1)
    closed = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **closed) as empty:
        path, progress = saved(tmp_path, noise()), Watch()
        with pytest.raises(ClusterError, match="has had no worker"):
            tvla(path, cluster=empty.scheduler_address, progress=progress)
    assert "waiting for a worker" in progress.notes[0]


def test_workers_read_a_source_as_the_client_does(workers, tmp_path):
    traces, groups = damaged("leak")
    (tmp_path / "folder").mkdir()
    for index, rows in enumerate(np.split(np.arange(COUNT), [300, 2100])):
        channels = {"quiet": noise()[rows], "power": traces[rows]}
        np.savez(tmp_path / "folder" / f"{index}.npz", **channels, group=groups[rows])
    spread = tvla(tmp_path / "folder", reading=Reading(channel=2), cluster=workers)
    np.testing.assert_array_equal(spread.ttest.t, ttest(traces, groups).t)


@pytest.mark.parametrize("address", ["", "locl", "local:0", "http://head:80", "head:99999"])
def test_what_is_no_address(address):
    with pytest.raises(InputError, match="--cluster takes"):
        Cluster(address)


@pytest.mark.whole
def test_dask_is_needed_only_with_the_option(tmp_path, monkeypatch):
    path = saved(tmp_path, noise())
    script = (
        "import sys, ladderlab.cli.main, ladderlab.campaigns.runner;"
        "from ladderlab.campaigns.tvla import tvla; tvla(sys.argv[1]);"
        "assert not {'dask', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r'pip install "\.\[dask\]"'):
        tvla(path, cluster="local")


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((10**9, 4), {}, "labelling 1,000,000,000 traces"),
        ((100, 10**7), {"preprocess": ["window:0,9000000", "align"]}, "9,000,000 samples"),
        ((100, 10**5), {"preprocess": ["align"], "bivariate": 1000}, "bivariate test"),
        ((100, 10**6), {"cluster": "local:2"}, "on 2 local workers"),
    ],
)
def test_a_test_too_large_is_refused_unread(tmp_path, monkeypatch, shape, options, message):
    np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", "i1", shape)
    np.save(tmp_path / "groups.npy", GROUPS[:100])
    monkeypatch.setattr(limits, "memory", lambda: 10**9)
    forbid_reading(monkeypatch)
    with pytest.raises(InputError, match=f"{message}.* of memory"):
        tvla(tmp_path / "sparse.npy", groups=str(tmp_path / "groups.npy"), **options)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("cpa", Options(preprocess=["segment:2"], facts={"scheme": "x25519"})),
        ("cluster", Options(rows_are_steps=True)),
    ],
)
def test_an_attack_too_large_is_refused_unread(tmp_path, monkeypatch, method, options):
    np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", "i1", (10**6, 100))
    monkeypatch.setattr(limits, "memory", lambda: 10**9)
    forbid_reading(monkeypatch)
    with pytest.raises(InputError, match=r"1,000,000 traces.* of memory"):
        attack_file(method, tmp_path / "sparse.npy", options)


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


@pytest.mark.whole
@pytest.mark.parametrize("job", ["tvla", "campaign", "attack"])
def test_a_killed_worker_changes_nothing(workers, alone, victim, tmp_path, monkeypatch, job):
    before = set(workers.slots())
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
    workers.client.wait_for_workers(2)  # Dask starts another
