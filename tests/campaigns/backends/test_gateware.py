"""The FPGA targets as users meet them: key exchanges and campaigns."""

from random import Random

import pytest

from ladderlab import InputError
from ladderlab.campaigns import run
from ladderlab.campaigns.compute import Request, compute
from ladderlab.campaigns.explore.points import FAMILIES, varieties
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.campaigns.spec.reader import load, validated
from ladderlab.curves import scheme_named
from ladderlab.curves.settings import Protection
from ladderlab.targets.fpga.catalogue import FPGAS, CoreOptions, options_from, variety_of

whole, slow = pytest.mark.whole, pytest.mark.slow
P751 = "sidh-p751-alice", "sidh-p751-bob"


def outputs(scheme, target, protection, pairs, **keys):
    requests = [Request(i, secret, point) for i, (secret, point) in enumerate(pairs)]
    return [
        bytes.fromhex(a["output"]) for a in compute(scheme, target, protection, requests, **keys)
    ]


def off_and_on(scheme, target):
    has = variety_of(scheme, target).countermeasures
    return [Protection(frozenset(names)) for names in [(), *((name,) for name in has), has]]


@pytest.mark.parametrize(
    ("scheme", "target"),
    [
        *(pytest.param(s, t, marks=whole) for s in ("x25519", "kummer") for t in FPGAS),
        *(pytest.param(s, t, marks=slow) for s in P751 for t in ("fpga-compact", "fpga-fast")),
    ],
)
def test_the_outside_vectors(scheme, target, outside_vectors):
    vectors = outside_vectors[scheme]
    protections = off_and_on(scheme, target)
    for protection in protections[:: 3 if scheme in P751 else 1]:
        assert outputs(scheme, target, protection, [v[:2] for v in vectors]) == [
            v[2] for v in vectors
        ]


@pytest.mark.parametrize("scheme", ["x25519", "kummer"])
def test_invalid_points_give_what_the_reference_gives(scheme, invalid_points):
    named = scheme_named(scheme)
    pairs = [(named.sample_secret(Random(1)), point) for point in invalid_points(named)]
    assert outputs(scheme, "fpga-tiny", Protection(), pairs) == [
        named.shared_secret(*p) for p in pairs
    ]


@pytest.mark.parametrize(
    ("scheme", "chosen"),
    [
        pytest.param(P751[0], slice(-1, None), marks=whole),
        *(pytest.param(s, slice(None), marks=slow) for s in P751),
    ],
)
def test_the_tiny_cores_three_point_ladder(scheme, chosen):
    named, rng = scheme_named(scheme), Random(1)
    pair = named.sample_secret(rng), named.sample_points(rng, 1)[0]
    for protection in off_and_on(scheme, "fpga-tiny")[chosen]:
        assert outputs(scheme, "fpga-tiny", protection, [pair], ladder=True) == [
            named.ladder_x(*pair)
        ]


def other_configurations():
    for variety in (v for family in FAMILIES for v in varieties(family)):
        keys = {
            k: v for k in ("multipliers", "architecture", "width") if (v := getattr(variety, k))
        }
        if keys and (keys.get("multipliers", 6) >= 6 or variety.family == "p751"):
            yield pytest.param(variety, CoreOptions(**keys), id=variety.name, marks=slow)


@pytest.mark.parametrize(("variety", "options"), list(other_configurations()))
def test_one_exchange_on_each_configuration(variety, options):
    names = (
        [f"sidh-{variety.family}-{p}" for p in ("alice", "bob")]
        if variety.sidh
        else [variety.family] * 2
    )
    rng, rpc = Random(1), Protection(frozenset(["rpc"]))
    a, b = map(scheme_named, names)
    secrets = a.sample_secret(rng), b.sample_secret(rng)
    publics = a.public_key(secrets[0]), b.public_key(secrets[1])
    shared = a.shared_secret(secrets[0], publics[1])
    for i, protection in enumerate([Protection(), rpc]):
        pairs = (secrets[i], None), (secrets[i], publics[1 - i])
        assert outputs(names[i], variety.target, protection, pairs, options=options) == [
            publics[i],
            shared,
        ]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("kummer", ["traces=1000"]),
        pytest.param("kummer", [], marks=whole),
        pytest.param("x25519", [], marks=whole),
        *(
            pytest.param(n, [f"target=fpga-{t}"], marks=whole)
            for n in ("x25519", "kummer")
            for t in ("compact", "fast")
        ),
        pytest.param("sidh", [], marks=slow),  # the figure-8-3 notebook runs it with fewer traces
        *(
            pytest.param("sidh", [f"target=fpga-{t}", "traces=1000"], marks=slow)
            for t in ("compact", "fast")
        ),
        pytest.param("kummer", ["target=fpga-compact", "fpga.architecture=A4"], marks=slow),
        pytest.param(
            "kummer", ["target=fpga-compact", "fpga.architecture=A1", "fpga.width=136"], marks=slow
        ),
    ],
    ids=str,
)
def test_a_core_leaks_without_rpc_and_not_with_it(name, settings, tmp_path):
    results = run(load(f"{name}-rpc-fpga", settings), tmp_path)
    assert {n: v.verdict for n, v in results.variants.items()} == {
        "unprotected": "leak",
        "randomized": "no-leak",
    }
    summary = results.variants["unprotected"].summary
    assert summary["simulated"]
    assert "RTL" in summary["model"]
    assert {"step", "operation", "function"} <= summary["leaks"][0].keys()


def test_rpc_hides_nothing_with_a_fixed_lambda_or_in_the_setup(tmp_path):
    for key in "variants.randomized.randomness=fixed", "region=setup":
        results = run(load("kummer-rpc-fpga", ["traces=500", key]), tmp_path / key[-5:])
        assert results.variants["randomized"].verdict == "leak"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"variants": {"v": {"countermeasures": ["validation"]}}}, "lacks validation"),
        ({"target": "fpga-fast", "variants": {"v": {"swap": "address"}}}, 'lacks swap = "address"'),
        ({"scheme": "sidh-p503-bob"}, "has no sidh-p503-bob"),
        ({"scheme": P751[0], "region": "isogeny"}, "only the ladder"),
        ({"fpga": {"multipliers": 6}}, "no option multipliers; it has cores"),
        ({"fpga": {"core": 2}}, "cores"),
        ({"target": "cortex-m4", "fpga": {"cores": 2}}, "fpga-tiny"),
    ],
)
def test_a_campaign_is_refused_by_name(keys, cause):
    with pytest.raises(InputError, match=cause):
        validated(Campaign, {"scheme": "x25519", "target": "fpga-tiny"} | keys)


def test_compute_refuses_by_name():
    with pytest.raises(InputError, match="--ladder"):
        compute(P751[0], "fpga-tiny", Protection(), [])
    with pytest.raises(InputError, match="--core is for"):
        compute("x25519", "cortex-m4", Protection(), [], options=options_from(["cores=2"]))
    for word, cause in ("width=35", "34, 68 or 136"), ("cores", "integer"), ("size=2", "KEY=VALUE"):
        with pytest.raises(InputError, match=cause):
            options_from([word])
