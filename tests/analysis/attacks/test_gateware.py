"""The attacks on the toggles of gateware."""

from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.analysis.attacks import Options, attack, score
from ladderlab.analysis.attacks.counters import without_counters
from ladderlab.analysis.attacks.intermediates import Words
from ladderlab.campaigns.backends import simulate
from ladderlab.campaigns.engine.oracle import ChosenPoints, profiling_campaign
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.matrix.model import Matrix
from ladderlab.campaigns.matrix.traces import HeldTraces
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.spec.campaign import Campaign, Variant

P = 2**255 - 19


@pytest.mark.parametrize("bits", [32, 34, 136])
def test_a_streamed_number_leaks_what_a_register_toggles(bits):
    number, factor = Random(bits).randrange(P), 1 << 256
    held, register, toggles = number * factor % P, 0, []
    for _ in range(-(-255 // bits) + 1):  # a 0 follows the words
        held, word = divmod(held, 1 << bits)
        toggles.append((register ^ word).bit_count())
        register = word
    words = Words(P, bits, factor, streamed=True)
    values = [np.array([number, 0], object)]
    leaks, of_zero = words.leaks(values)
    assert ((leaks - of_zero) // 2).tolist() == [sum(toggles), *toggles]
    # DPA splits at 0, which must be the mean.
    rng = Random(0)
    many = words.leaks([np.array([rng.randrange(P) for _ in range(4000)], object)])
    assert (np.abs(many.mean(axis=0)) < 0.1 * many.std(axis=0)).all()


def test_whole_numbers_leak_their_distances():
    values = [np.array([n], object) for n in (0b1, 0b111, 1 << 200)]
    leaks = Words(P, 255, streamed=True).leaks(values)
    assert ((leaks[0] + 255) // 2).tolist() == [1, 3, 1, 2, 2, 4]


def test_counters_leave_a_mean_trace_and_the_key_stays():
    rng, cycles = np.random.default_rng(0), np.arange(1000, 1000 + 128 * 786).reshape(128, 786)
    counters = np.log2(cycles & -cycles) + np.array([1, 2, 1, 3, 1, 2, 1, 4, 1, 2, 3])[cycles % 11]
    signal = rng.normal(0, 0.3, cycles.shape)
    signal[:, 557] += 2 * rng.integers(0, 2, 128)
    error = without_counters(signal + counters) - (signal - signal.mean(axis=0))
    assert error.std() < 0.1 * counters.std()
    assert error[:, 557].std() < 0.25


def test_the_fact_can_be_given_and_is_checked(modelled):
    file = modelled("x25519", 4, 8)
    with pytest.raises(InputError, match="unless --gateware"):
        attack("cpa", file, Options(facts={"word_bits": 34}))
    with pytest.raises(InputError, match="positive"):
        attack("cpa", file, Options(facts={"word_bits": 0, "gateware": True}))
    with pytest.raises(InputError, match="true or false"):
        attack("cpa", file, Options(facts={"gateware": "no"}))
    assert attack("cpa", file, Options(facts={"word_bits": 34, "gateware": True})).facts["gateware"]


@cache
def victim(scheme, row, bits):
    campaign = Matrix(target="fpga-tiny", bits=bits).campaign(scheme, row, 0, "attack", top=True)
    return HeldTraces(Plan(campaign, "row"), simulate, Progress())


def attacked(method, scheme, row, traces, bits=None):
    recording, options = victim(scheme, row, bits), Options(search=32)
    campaign, file = recording.plan.campaign, recording.first(traces)
    if method == "template":
        known = Plan(profiling_campaign(campaign, "row"), "row")
        options = replace(options, profile=HeldTraces(known, simulate, Progress()).first(8))
    if method == "zero-value":
        options = replace(options, oracle=ChosenPoints(campaign, "row", simulate))
    result = attack(method, file, options)
    return result, score(result, file)


@pytest.mark.whole
@pytest.mark.parametrize(
    ("method", "scheme", "row", "traces"),
    [
        ("cpa", "kummer", "none", 32),
        ("cluster", "kummer", "none", 1),
        ("zero-value", "x25519", "rpc+masked-swap", 1),
        ("template", "x25519", "rpc+masked-swap", 1),
        ("cluster", "x25519", "rpc+masked-swap", 1),
    ],
)
def test_whole_keys_fall(method, scheme, row, traces):
    result, _ = attacked(method, scheme, row, traces)
    assert result.secret == victim(scheme, row, None).plan.secret


@pytest.mark.whole
@pytest.mark.parametrize(
    ("method", "scheme", "row", "traces", "bits", "falls"),
    [
        ("dpa", "x25519", "none", 64, 16, True),
        ("cpa", "x25519", "rpc", 64, 16, False),
        ("cpa", "x25519", "blinding", 64, 16, False),
        ("zero-value", "kummer", "rpc", 1, 16, True),
        ("zero-value", "kummer", "blinding", 1, 16, False),
        ("address", "kummer", "address-swap", 126, 96, True),
        ("address", "kummer", "address-swap+scrambling", 126, 96, False),
    ],
)
def test_countermeasures_stop_what_they_should(method, scheme, row, traces, bits, falls):
    result, marks = attacked(method, scheme, row, traces, bits)
    assert result.status == ("unchecked" if falls else "failed")
    assert marks.right >= bits - 1 or not falls  # the first step is in doubt


@pytest.mark.slow
def test_overlapping_windows_do_not_turn_the_last_bit_round():
    # This key's long run of zeros once taught the attack each exchanged value at the other's place.
    keys = {"scheme": "sidh-p751-alice", "target": "fpga-tiny", "test": "attack", "steps": [0, 16]}
    plan = Plan(Campaign(**keys, traces=32, variants={"v": Variant()}), "v")
    file = HeldTraces(plan, simulate, Progress()).first(32)
    assert all(score(attack(method, file), file).success for method in ("cpa", "dpa"))
