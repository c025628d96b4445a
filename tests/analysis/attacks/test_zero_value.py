from dataclasses import replace
from random import Random

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.analysis.attacks import Options, attack, score
from ladderlab.campaigns.backends import simulate
from ladderlab.campaigns.engine.oracle import ChosenPoints
from ladderlab.curves import scheme_named
from ladderlab.curves.scheme import top_first
from ladderlab.tracesets.files import open_traces


def with_oracle(campaign, file):
    result = attack("zero-value", file, Options(oracle=ChosenPoints(campaign, "v", simulate)))
    return result, score(result, file)


@pytest.mark.parametrize("name", ["x25519", "sidh-p503-alice", "sidh-p751-bob"])
def test_the_point_of_order_4_shows_each_swap_under_any_scale(name):
    scheme, rng = scheme_named(name), Random(1)
    point, bits = scheme.zero_value_point(), [rng.getrandbits(1) for _ in range(24)]
    recorded = scheme.record(point, bits, scheme.field.sample_unit(rng))
    zeros = [op.value == scheme.field.zero for op in recorded if op.name in ("t2", "R1_diff")]
    assert zeros == [a != b for a, b in zip(bits, [0, *bits], strict=False)]
    assert scheme.rejection(point)


@pytest.mark.parametrize("multiple", [3, 21, 2**200 + 12345])
def test_a_valid_kummer_point_has_a_multiple_with_a_zero(multiple):
    kummer = scheme_named("kummer")
    point = kummer.point_with_zero_at(multiple)
    assert kummer.rejection(point) is None
    here, after = kummer.ladder(kummer.field, point, top_first(multiple, 251), 777)
    assert (here.count(0), after.count(0)) == (1, 0)


@pytest.mark.whole
def test_one_stored_trace_gives_a_randomized_and_blinded_key(emulated):
    protection = "rpc", "blinding", "masked-swap"
    _, file = emulated("x25519", "all", 1, *protection, points="zero-value")
    assert attack("zero-value", file).secret == open_traces(file).columns["secret"]()[0].tobytes()


def test_it_is_the_zeros_that_it_reads_and_not_the_swap(emulated):
    ordinary = open_traces(emulated("x25519", 64, 1, "rpc")[1])
    point = np.frombuffer(scheme_named("x25519").zero_value_point(), np.uint8)[None]
    relabelled = replace(ordinary, columns={**ordinary.columns, "point": lambda: point})
    assert attack("zero-value", relabelled).status == "failed"


@pytest.mark.parametrize(
    ("name", "countermeasures", "falls"),
    [
        ("x25519", ("rpc", "blinding"), True),
        ("x25519", ("rpc", "validation"), False),
        pytest.param("sidh-p503-bob", ("rpc", "blinding"), True, marks=pytest.mark.whole),
        pytest.param("kummer", ("rpc", "validation"), True, marks=pytest.mark.whole),
        pytest.param("kummer", ("rpc", "blinding"), False, marks=pytest.mark.whole),
    ],
)
def test_what_stops_it(emulated, name, countermeasures, falls):
    result, marks = with_oracle(*emulated(name, 16, 1, *countermeasures))
    assert (result.status, marks.success) == ("unchecked" if falls else "failed", falls)
    assert marks.total == 16


@pytest.mark.whole
def test_a_kummer_key_with_leading_zeros(emulated):
    secret = (0b1011 << 239 | 99).to_bytes(32, "little").hex()
    assert with_oracle(*emulated("kummer", 14, 1, "rpc", fixed_secret=secret))[1].success


@pytest.mark.slow
def test_a_whole_kummer_key(emulated):
    result, marks = with_oracle(*emulated("kummer", "all", 1, "rpc", "validation"))
    assert (result.status, marks.right) == ("recovered", 250)


def test_a_scheme_with_no_such_point_is_refused(modelled, monkeypatch):
    monkeypatch.setattr(type(scheme_named("x25519")), "zero_value_point", lambda _: None)
    with pytest.raises(InputError, match="no point is known"):
        attack("zero-value", modelled("x25519", 2, 1), Options(oracle=pytest.fail))


@pytest.mark.parametrize(
    ("name", "message"), [("x25519", "lacks a trace of the zero"), ("kummer", "lacks chosen")]
)
def test_a_file_of_random_points_is_refused(emulated, name, message):
    with pytest.raises(InputError, match=message):
        attack("zero-value", emulated(name, 8, 60, "rpc", operations=None)[1])
