"""A failure must be the target's doing, and noise must not pass for a key."""

from dataclasses import replace

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.analysis.attacks import Options, attack
from ladderlab.tracesets.files import open_traces


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "5 holds NaN"), (0, "5 holds one value")])
def test_a_failure_on_faulty_traces_is_refused(emulated, value, fault):
    traces = open_traces(emulated("x25519", 4, 12, "rpc")[1])
    assert attack("cpa", traces).summary().keys().isdisjoint({"secret", "bits"})
    samples = np.vstack(list(traces.batches())).astype(np.float32)
    samples[5] = value
    with pytest.raises(InputError, match=fault):
        attack("cpa", replace(traces, dtype=samples.dtype, read=lambda rows: iter([samples])))
    with pytest.raises(InputError, match="at least 6 traces"):
        attack("cpa", traces, Options(traces=3))
    with pytest.raises(InputError, match="holds the key under attack"):
        attack("template", traces, Options(profile=traces.path))


@pytest.mark.parametrize(
    ("countermeasures", "operations", "steps"),
    [(["rpc", "blinding"], ("swap",), ()), (["rpc"], None, ["segment:255"])],
    ids=["blinded", "unmarked"],
)
def test_a_trace_that_does_not_state_its_design(emulated, countermeasures, operations, steps):
    traces = open_traces(emulated("x25519", "all", 1, *countermeasures, operations=operations)[1])
    facts = {k: traces.attributes[k] for k in ("scheme", "public_key")}
    bare = replace(traces, attributes=facts, sample_map=None if steps else traces.sample_map)
    result = attack("cluster", bare, Options(preprocess=steps))
    assert result.secret == traces.columns["secret"]()[0].tobytes()


@pytest.mark.parametrize("mean", [0, 0.6])
def test_a_template_does_not_believe_noise(tmp_path, mean):
    rng = np.random.default_rng(1)
    swaps = rng.integers(2, size=2000)
    profile = rng.normal(size=(2000, 60))
    profile[:, :10] += 1.2 * swaps[:, None]
    np.savez(tmp_path / "profile.npz", traces=profile, swaps=swaps)
    np.save(tmp_path / "noise.npy", rng.normal(mean, size=(255, 60)))
    np.save(
        tmp_path / "real.npy",
        rng.normal(size=(255, 60)) + 1.2 * swaps[:255, None] * (np.arange(60) < 10),
    )
    options = Options(profile=tmp_path / "profile.npz", rows_are_steps=True)
    statuses = [attack("template", tmp_path / f, options).status for f in ("noise.npy", "real.npy")]
    assert statuses == ["failed", "unchecked"]


def test_an_attack_that_fails_is_repeated_on_conditioned_traces(modelled):
    traces = modelled("x25519", 4, 200)
    samples = np.vstack(list(traces.batches()))
    samples += np.random.default_rng(0).normal(0, 100, (200, 1))
    result = attack("cpa", replace(traces, read=lambda rows: iter([samples])))
    assert result.guess.values == attack("cpa", traces).guess.values
    assert [entry["step"] for entry in result.summary()["preprocessing"]] == ["condition"]
