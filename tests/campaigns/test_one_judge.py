"""The same traces get one verdict, whichever way they reach the judge."""

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.analysis.verdict import Blocks, Doubt, DoubtKind
from ladderlab.campaigns import load, run
from ladderlab.campaigns.matrix import Matrix, measure
from ladderlab.campaigns.report.compare import compare
from ladderlab.campaigns.targets import Target
from ladderlab.campaigns.tvla import tvla
from ladderlab.simulation.models import LeakageModel
from ladderlab.tracesets.samplemap import SampleMap, Span
from ladderlab.tracesets.source import TimingLeak, TraceFormat

pytestmark = pytest.mark.usefixtures("no_report", "small_shares")

LADDER = (Span(0, "ladder", 2),)
GAP = Span(0, "idle"), Span(8, "ladder", 2)
ADDRESSES = dict.fromkeys(LeakageModel().weights(), 0.0) | {"bus_address": 1.0}


def source_of(spoil=None, spans=LADDER, simulated=True, caveats=()):
    """A `connect` of noise. `spoil(trace, number, fixed, rng)` changes each trace in place."""

    class Noise:  # a local class travels to the workers by value
        batch_size, concurrent = 20, True
        format = TraceFormat(40, np.dtype(np.float32), (-100, 100), 1e6, 1.0, 0.0)
        sample_map = SampleMap.outline(spans, 40)

        def __init__(self, plan):
            self.plan, self.simulated, self.provenance = plan, simulated, {}

        def capture(self, inputs, sink):
            plan, scheme = self.plan, self.plan.scheme
            traces, outputs = np.empty((len(inputs), 40), np.float32), []
            for row, trace in enumerate(traces):
                point, rng = inputs.point[row].tobytes(), np.random.default_rng(inputs.first + row)
                bits = scheme.ladder_bits(plan.secret, point, b"", plan.protection)
                state = scheme.ladder(scheme.field, point, bits[: plan.window.last], None)
                outputs.append(list(scheme.field.encode_all(x for p in state for x in p)))
                trace[:] = rng.normal(0, 3, 40).round()
                if spoil:
                    spoil(trace, inputs.first + row, point == plan.point, rng)
            sink(0, traces)
            return np.array(outputs, np.uint8)

    return lambda plan, progress: Target(Noise(plan), caveats=caveats)


def setting(samples, value, only=None):
    return lambda trace, number, *_: only in (None, number) and trace.__setitem__(samples, value)


def leaking(*samples):
    return lambda trace, _, fixed, rng: np.add.at(trace, list(samples), 30 * fixed)


# From the traces or the settings: the kind, the verdict, and what gives it.
ARISING = {
    "sound": (None, "no-leak", {}),
    "leak": (None, "leak", {"spoil": leaking(20)}),
    "NaN": ("not_finite", "inconclusive", {"spoil": setting(5, np.nan, only=7)}),
    "dead": ("dead", "inconclusive", {"spoil": setting(5, 1)}),
    "blank": ("blank", "inconclusive", {"spoil": setting(slice(None), 1, only=7)}),
    "wild": ("wild", "no-leak", {"spoil": setting(5, 95, only=7), "simulated": False}),
    "rare": ("wild", "no-leak", {"spoil": setting(5, 95, only=7)}),
    "clipped": ("clipped", "inconclusive", {"spoil": setting(5, 100)}),
    "grazed": ("clipped", "no-leak", {"spoil": setting(5, 100, only=7)}),
    "offset in the gap": ("bench_fault", "inconclusive", {"spoil": leaking(3), "spans": GAP}),
    "and a leak after it": ("bench_fault", "leak", {"spoil": leaking(3, 20), "spans": GAP}),
    "idle": ("only_idle", "inconclusive", {"spans": (Span(0, "margin"),)}),
    "addresses alone": ("blind_model", "inconclusive", {"leakage": LeakageModel(**ADDRESSES)}),
    "a caveat in words": ("set_up", "no-leak", {"caveats": ["the probe is taped on"]}),
}
# From the target: every kind, and each of the things that a doubt can block.
GIVEN = {kind.value: (kind, "inconclusive", {"caveats": [kind.cause("so")]}) for kind in DoubtKind}
GIVEN |= {
    f"a leak under a doubt that blocks {blocks}": (
        "set_up",
        "inconclusive" if blocks is Blocks.LEAK else "leak",
        {"spoil": leaking(20), "caveats": [Doubt(DoubtKind.SET_UP, blocks, "so")]},
    )
    for blocks in Blocks
}


@pytest.mark.parametrize(
    "case", [*ARISING, *(pytest.param(c, marks=pytest.mark.whole) for c in GIVEN)]
)
def test_every_kind_of_doubt_gets_one_answer(case, workers, tmp_path, monkeypatch):
    monkeypatch.setattr("ladderlab.campaigns.matrix.measuring.write_report", lambda *_: None)
    kind, verdict, keys = (ARISING | GIVEN)[case]
    settings = {"schemes": ["x25519"], "rows": ["none"], "columns": ["point"], "keys": 1}
    matrix = Matrix(**settings, test_traces=128, leakage=keys.get("leakage", LeakageModel()))
    connect = source_of(**{key: value for key, value in keys.items() if key != "leakage"})
    campaign = matrix.campaign("x25519", "none", 0, "point")

    ran = run(campaign, tmp_path / "a", keep=True, connect=connect).variants["row"].summary
    assert ran["verdict"] == verdict
    kinds = [doubt["kind"] for doubt in ran["doubts"]]
    assert kind in kinds if kind else not kinds

    others = [tvla(tmp_path / "a" / "row.ets", cluster=cluster) for cluster in (None, workers)]
    if keys.get("simulated", True):
        others.append(
            run(campaign, tmp_path / "b", connect=connect, cluster=workers).variants["row"]
        )
    for other in others:
        assert other.verdict == other.ttest.verdict == verdict
        for key in "doubts", "causes", "warnings":
            assert other.summary[key] == ran[key]

    (trial,) = (
        measure(matrix, tmp_path / "m", connect=connect).cells["x25519", "none", "point"].trials
    )
    assert (trial.needed is not None, trial.measured) == (
        verdict == "leak",
        verdict != "inconclusive",
    )
    assert trial.measured or trial.note == "; ".join(ran["causes"])


@pytest.mark.parametrize("baseline", [5, 100])
@pytest.mark.parametrize("steps", [[], ["drop-outliers"]])
def test_a_fault_in_the_gap_is_no_leak_of_the_conditioned_view(tmp_path, baseline, steps):
    def spoil(trace, number, fixed, rng):
        trace += rng.uniform(-baseline, baseline) * 0.7
        trace[3] += 6 * fixed

    campaign = load("null", test="point", traces=600, steps=[2, 3], variants={"a": {}})
    run(campaign, tmp_path, connect=source_of(spoil, GAP, simulated=False))
    summary = tvla(tmp_path / "a.ets", preprocess=steps).summary
    assert summary["verdict"] == "inconclusive"
    assert "bench_fault" in [doubt["kind"] for doubt in summary["doubts"]]


def two_shares(trace, number, fixed, rng):
    """Neither sample shows the class by itself."""
    mask = rng.integers(2)
    trace[[10, 12]] += 20 * mask, 20 * (mask if fixed else rng.integers(2))


def two_modes(trace, number, fixed, rng):
    """The classes have one mean."""
    trace[10] += 0 if fixed else rng.choice([-12, 12])


@pytest.mark.parametrize(
    ("spoil", "keys"), [(two_shares, {"bivariate": 4}), (two_modes, {"chi_square": True})]
)
def test_a_campaign_names_further_tests(tmp_path, spoil, keys):
    usual = {"test": "point", "traces": 1000, "steps": [2, 3], "variants": {"a": {}}}
    connect, (name,) = source_of(spoil), keys
    assert (
        run(load("null", **usual), tmp_path / "t", connect=connect).variants["a"].verdict
        == "no-leak"
    )
    summary = (
        run(load("null", **usual, **keys), tmp_path / "b", connect=connect).variants["a"].summary
    )
    assert (summary["verdict"], summary["shown_by"]) == ("leak", [name])
    assert summary["leaks"][0]["sample"] == 10
    stored = tvla(tmp_path / "b" / "a.ets", **keys).summary
    assert {key for key in summary if stored.get(key) != summary[key]} == {"growth"}
    assert f"{name} was" in compare(tmp_path / "b", tmp_path / "t")["weaker"][0]
    with pytest.raises(InputError, match=f"differs in {name}"):  # it would overwrite the leak
        run(load("null", **usual), tmp_path / "b", connect=connect)


def test_the_attack_test_takes_no_further_tests():
    with pytest.raises(InputError, match="the attack test has none"):
        load("x25519-cpa", chi_square=True)


def test_a_further_tests_leak_in_the_idle_gap_is_the_benchs_fault(tmp_path):
    campaign = load("null", test="point", traces=1000, chi_square=True, variants={"a": {}})
    connect = source_of(two_modes, spans=(Span(0, "idle"), Span(20, "ladder", 0)))
    summary = run(campaign, tmp_path, connect=connect).variants["a"].summary
    assert (summary["verdict"], summary["leaks"]) == ("inconclusive", [])
    assert [doubt["kind"] for doubt in summary["doubts"]] == ["bench_fault"]


def test_an_attack_that_fails_on_blind_traces_is_not_measured(tmp_path, monkeypatch):
    monkeypatch.setattr("ladderlab.campaigns.matrix.measuring.write_report", lambda *_: None)
    small = {"schemes": ["x25519"], "rows": ["none"], "keys": 1, "bits": 16, "traces": 8}
    matrix = Matrix(
        **small, columns=["point", "cpa"], test_traces=128, leakage=LeakageModel(**ADDRESSES)
    )
    for cell in measure(matrix, tmp_path).cells.values():
        assert cell.text == "not measured"
        assert "counts addresses alone" in cell.trials[0].note


def test_a_timing_leak_is_a_leak_in_the_matrix_too(tmp_path, monkeypatch):
    def branch(*_):
        raise TimingLeak({"file": "ladder.c", "line": 9})

    monkeypatch.setattr("ladderlab.campaigns.matrix.measuring.write_report", lambda *_: None)
    matrix = Matrix(schemes=["x25519"], rows=["none"], columns=["point"], keys=1)
    (cell,) = measure(matrix, tmp_path, connect=source_of(branch)).cells.values()
    assert (cell.needed, cell.trials[0].note) == (2, "timing: at ladder.c:9")
