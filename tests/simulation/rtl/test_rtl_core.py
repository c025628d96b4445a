"""The whole core in RTL simulation: its results, its timing, and its answer to bad input."""

from itertools import combinations
from random import Random
from unittest.mock import patch

import numpy as np
import pytest

from ladderlab import InputError, TargetError
from ladderlab.curves.settings import Protection, Window
from ladderlab.simulation.rtl.core import (
    BUSY,
    FRAME_ERROR,
    TRIGGER,
    WRITE,
    SimulatedCore,
    compute,
    model_of,
)
from ladderlab.simulation.rtl.source import unit_of
from ladderlab.targets.computation import Computation
from ladderlab.targets.fpga.catalogue import CoreOptions
from ladderlab.targets.fpga.client import CoreError
from ladderlab.targets.fpga.design import WHOLE, design_of
from ladderlab.targets.fpga.layout import SETTINGS
from ladderlab.targets.fpga.registers import Error, Register

whole, slow = pytest.mark.whole, pytest.mark.slow
RPC, FEW = Protection(frozenset(["rpc"])), Window("ladder", 0, 3)


def core_of(scheme, target="fpga-tiny", **options):
    design = design_of(scheme, target, CoreOptions(**options))
    return SimulatedCore(design, model_of(design))


def protections(variety):
    has = variety.countermeasures
    subsets = (frozenset(some) for n in range(len(has) + 1) for some in combinations(has, n))
    swaps = ("data", "address") if variety.swaps_addresses else ("data",)
    return [Protection(subset, swap) for subset in subsets for swap in swaps]


def draw(scheme, protection, rng):
    return (
        scheme.sample_secret(rng),
        scheme.sample_points(rng, 1)[0],
        scheme.sample_randomness(rng, protection, fpga=True),
    )


def check_run(core, protection, window, run):
    """The output is the reference's, and cycles and trigger are the scheduler's."""
    design, client, scheme = core.client.design, core.client, core.client.design.scheme
    client.configure(protection, window)
    client.load(*run)
    client.start()
    cycles = design.cycles(protection, window)
    pins = np.zeros(cycles + 20, np.uint32)
    assert core.simulator.hold(0, len(pins), (BUSY, 0), pins) < len(pins)
    expected = scheme.expected(run[1], scheme.ladder_bits(*run, protection), window)
    assert scheme.agrees(client.result(), expected), (protection, window)
    assert client.cycles() == cycles
    high = np.flatnonzero(pins & TRIGGER)
    assert len(high) == high[-1] + 1 - high[0] == len(design.sample_map(protection, window))


@pytest.mark.parametrize(
    ("scheme", "target"),
    [
        ("kummer", "fpga-tiny"),
        ("x25519", "fpga-tiny"),
        *(
            pytest.param(s, t, marks=whole)
            for s in ("x25519", "kummer")
            for t in ("fpga-compact", "fpga-fast")
        ),
        pytest.param("sidh-p751-alice", "fpga-tiny", marks=whole),
        pytest.param("sidh-p751-bob", "fpga-tiny", marks=whole),
        pytest.param("sidh-p751-alice", "fpga-fast", marks=slow),
        pytest.param("sidh-p751-bob", "fpga-compact", marks=slow),
    ],
)
def test_every_combination_of_countermeasures_in_every_region(scheme, target):
    """One core does them all in turn, so that nothing may rely on a fresh start."""
    core, rng = core_of(scheme, target), Random(1)
    design = core.client.design
    core.client.identify()
    point = design.scheme.sample_points(rng, 1)[0]
    for protection in protections(design.variety):
        windows = [
            Window("setup"),
            Window("ladder", first := rng.randrange(3), first + rng.randrange(1, 4)),
        ]
        if not design.variety.ladder_only:
            windows.append(Window("isogeny", 1, 3) if design.variety.sidh else WHOLE)
        for window in windows:
            randomness = design.scheme.sample_randomness(rng, protection, fpga=True)
            check_run(
                core, protection, window, (design.scheme.sample_secret(rng), point, randomness)
            )


@pytest.mark.parametrize("bits", [8, 24, 256])
@pytest.mark.parametrize("scheme", ["x25519", "kummer"])
def test_blinding_at_its_extremes(scheme, bits):
    core, rng = core_of(scheme), Random(bits)
    scheme = core.client.design.scheme
    longest = Protection(frozenset(["blinding"]), blinding_bits=256)
    protection = Protection(frozenset(["blinding"]), blinding_bits=bits)
    ones = ((1 << scheme.scalar_bits) - 1).to_bytes(32, "little")
    check_run(core, longest, FEW, (ones, scheme.base_point, b"\xff" * 32))  # leaves bytes behind
    for factor in b"\xff", b"\0":
        point = scheme.sample_points(rng, 1, like=(2).to_bytes(32, "little"))[0]  # X25519's twist
        check_run(core, protection, WHOLE, (ones, point, factor * (bits // 8)))


def test_the_controller_never_sees_the_secret():
    core, rng = core_of("kummer"), Random(2)
    design, seen = core.client.design, {"controller": set(), "swap": set()}
    protection = Protection(frozenset(design.variety.countermeasures), "address")
    for unit in [*seen] * 3:
        core.simulator.reset()
        core.simulator.weigh(lambda stored, unit=unit: unit_of(stored) == unit)
        core.client.configure(protection, Window("ladder", 0, 20))
        core.client.load(*draw(design.scheme, protection, rng))
        core.client.start()
        toggles = np.zeros(30_000, np.uint32)
        core.simulator.hold(0, len(toggles), toggles=toggles)
        assert toggles.any()
        seen[unit].add(toggles.tobytes())
    assert [len(traces) for traces in seen.values()] == [1, 3]


def mean_toggles(core, protection, secret, counts, runs):
    """Of steps 3 to 5, over `runs` of randomness."""
    design, window = core.client.design, Window("ladder", 3, 6)
    core.simulator.weigh(counts)
    traces = []
    for randomness in runs:
        core.simulator.reset()
        core.client.configure(protection, window)
        core.client.load(secret, design.scheme.base_point, randomness)
        core.client.start()
        pins, toggles = np.zeros((2, design.cycles(protection, window)), np.uint32)
        core.simulator.hold(0, len(pins), outputs=pins, toggles=toggles)
        traces.append(toggles[pins & TRIGGER > 0])
    return np.mean(traces, axis=0)


ALWAYS, NEVER = b"\x55" * 31 + b"\x05", b"\xff" * 31 + b"\x07"  # secrets, by how they swap


def test_scrambling_evens_out_the_addresses_distances():
    core, seeds = core_of("kummer"), [bytes([seed]) for seed in range(1, 64)]

    def differences(protection, runs):
        counts = lambda stored: "_address" in stored.path[-1]  # noqa: E731
        return mean_toggles(core, protection, ALWAYS, counts, runs) - mean_toggles(
            core, protection, NEVER, counts, runs
        )

    assert abs(differences(Protection(swap="address"), [b""])).max() >= 2
    assert not differences(Protection(frozenset(["scrambling"]), "address"), seeds).any()


def test_a_masked_swap_moves_as_much_for_either_bit():
    core, rng = core_of("kummer"), Random(8)
    scheme = core.client.design.scheme

    def largest_difference(*names):
        protection = Protection(frozenset(names))
        runs = [scheme.sample_randomness(rng, protection, fpga=True) for _ in range(100)]
        means = (
            mean_toggles(
                core, protection, k, lambda s: s.memory and unit_of(s) == "registers", runs
            )
            for k in (ALWAYS, NEVER)
        )
        return abs(np.subtract(*means)).max()

    # A word in two copies changes 32 bits if it is swapped. Under a mask that is 0 or 32 by chance,
    # so the difference of two means of 100 has σ = 2.3.
    assert largest_difference("rpc") > 28
    assert largest_difference("rpc", "masked-swap") < 14


def spoil_settings(**changes):
    def spoil(core):
        names = "flags", "swap", "factor", "job", "region", "party", "first", "last", "seed"
        values = dict(
            zip(names, SETTINGS.unpack(core.read(Register.SETTINGS, SETTINGS.size)), strict=True)
        )
        core.write(Register.SETTINGS, SETTINGS.pack(*(values | changes).values()))

    return spoil


def number(register, value, size=16):
    return lambda core: core.write(register, value.to_bytes(size, "little"))


P = 2**127 - 1
BEFORE_THE_START = {
    "operand is p": (number(Register.OPERAND + 1, P), Error.RANGE),
    "operand is all ones": (number(Register.OPERAND, 2**128 - 1), Error.RANGE),
    "operand is too long": (number(Register.OPERAND, 2**128 + 1, 17), Error.RANGE),
    "scalar is too long": (number(Register.SCALAR, 2**251, 32), Error.RANGE),
    "λ is 0": (number(Register.OPERAND + 3, 0), Error.LAMBDA),
    "λ is p": (number(Register.OPERAND + 3, P), Error.RANGE),
    "broken frame": (lambda core: core.simulator.drive([FRAME_ERROR]), Error.FRAME),
    "no such core": (number(Register.CORE, 1, 1), Error.SETTINGS),
    "validation": (spoil_settings(flags=0x21), Error.SETTINGS),
    "no factor": (spoil_settings(flags=0x03), Error.SETTINGS),
    "long factor": (spoil_settings(flags=0x03, factor=33), Error.SETTINGS),
    "no such job": (spoil_settings(job=2), Error.SETTINGS),
    "no such party": (spoil_settings(party=1), Error.SETTINGS),
    "no isogeny": (spoil_settings(region=2), Error.SETTINGS),
    "no steps": (spoil_settings(first=3), Error.SETTINGS),
    "seed is 0": (spoil_settings(flags=0x05), Error.SETTINGS),
    "seed is 0 in its six bits": (spoil_settings(flags=0x05, seed=0xC0), Error.SETTINGS),
    "settings after the operands": (spoil_settings(), Error.OPERANDS),
    "too many steps": (spoil_settings(last=252), Error.SETTINGS),
}


@pytest.mark.parametrize(("spoil", "error"), BEFORE_THE_START.values(), ids=BEFORE_THE_START)
def test_bad_input_sets_its_error_and_the_next_run_is_right(spoil, error):
    core = core_of("kummer")
    run = draw(core.client.design.scheme, RPC, Random(3))
    core.client.configure(RPC, FEW)
    core.client.load(*run)
    spoil(core)
    core.client.start()
    core.wait(core.client.design.cycles(RPC, FEW))
    with pytest.raises(CoreError) as caught:
        core.client.result()
    assert caught.value.status == error
    assert core.read(Register.STATUS, 1) == b"\0"
    if error != Error.FRAME and spoil is not BEFORE_THE_START["no such core"][0]:
        assert not any(core.read(Register.RESULT, 16))
        with pytest.raises(CoreError):
            core.client.result()
    check_run(core, RPC, FEW, run)


@pytest.mark.parametrize(
    "register", [Register.GO, Register.SCALAR, Register.OPERAND, Register.SETTINGS]
)
def test_a_write_during_a_run_is_ignored_and_reported(register):
    core = core_of("kummer")
    scheme, client = core.client.design.scheme, core.client
    run = draw(scheme, RPC, Random(4))
    client.configure(RPC, FEW)
    client.load(*run)
    client.start()
    assert client.busy()
    core.write(register, bytes(16))
    assert not any(core.read(Register.RESULT, 16))
    core.wait(client.design.cycles(RPC, FEW))
    with pytest.raises(CoreError, match="during a run"):
        client.result()
    assert scheme.agrees(
        client.result(), scheme.expected(run[1], scheme.ladder_bits(*run, RPC), FEW)
    )


def test_no_traffic_on_the_bus_hangs_the_core():
    core, rng = core_of("kummer"), np.random.default_rng(5)
    design = core.client.design
    longest = design.cycles(
        Protection(frozenset(design.variety.countermeasures), blinding_bits=256)
    )
    registers, started = [*Register, Register.OPERAND + 3, 0xFF], 0
    run = draw(design.scheme, RPC, Random(5))
    for _ in range(150):
        core.client.configure(RPC, FEW)
        core.client.load(*run)
        addresses = rng.choice(registers, 30) << 8 | rng.choice([*range(12), 255], 30)
        core.simulator.drive(
            addresses | rng.choice([0, 1, 2, 3, 255], 30) << 16 | WRITE * rng.integers(2, size=30)
        )
        core.write(Register.GO, b"\1")
        core.wait(longest)
        started += core.client.cycles() > 0
    assert started > 50
    check_run(core, RPC, WHOLE, run)


@pytest.mark.parametrize("missing", [None, Register.SCALAR, Register.OPERAND, Register.OPERAND + 3])
def test_the_core_starts_no_run_unless_all_operands_are_new(missing):
    core = core_of("kummer")
    run, write = draw(core.client.design.scheme, RPC, Random(5)), core.write
    check_run(core, RPC, FEW, run)
    if missing is not None:
        with patch.object(core, "write", lambda at, data: at == missing or write(at, data)):
            core.client.load(*run)
    core.write(Register.GO, b"\1")
    core.wait(0)
    with pytest.raises(CoreError, match="without new operands"):
        core.client.result()
    assert not any(core.read(Register.RESULT, 16))
    assert core.client.cycles() == 0
    check_run(core, RPC, FEW, run)


def test_a_client_starts_no_run_on_operands_that_are_used_up():
    core = core_of("kummer")
    run = draw(core.client.design.scheme, RPC, Random(5))
    check_run(core, RPC, FEW, run)
    with pytest.raises(InputError, match="before each run"):
        core.client.start()
    core.client.load(*run)
    core.client.configure(RPC, FEW)
    with pytest.raises(InputError, match="after the settings"):
        core.client.start()
    assert not core.client.busy()


def test_a_void_run_stays_void_when_its_core_is_selected_again():
    core = core_of("kummer")
    client, design = core.client, core.client.design
    secret, point, randomness = draw(design.scheme, RPC, Random(5))
    client.configure(RPC, FEW)
    client.load(secret, point, bytes(len(randomness)))
    client.start()
    core.wait(design.cycles(RPC, FEW))
    for _ in range(2):
        with pytest.raises(CoreError, match="λ is 0"):
            client.result()
        client.select(0)


def test_a_client_starts_no_run_on_operands_that_did_not_all_arrive():
    core = core_of("kummer")
    client, design = core.client, core.client.design
    first, second = (draw(design.scheme, RPC, Random(seed)) for seed in (5, 6))
    client.configure(RPC, FEW)
    client.load(*first)
    client.start()
    with pytest.raises(TargetError, match="still running"):
        client.load(*second)
    core.wait(design.cycles(RPC, FEW))
    client.load(*first)
    broken = patch.object(core, "write", side_effect=[None, OSError("cable")])
    with broken, pytest.raises(OSError, match="cable"):
        client.load(*second)
    with pytest.raises(InputError, match="before each run"):
        client.start()
    check_run(core, RPC, FEW, second)


def test_a_client_refuses_another_design():
    core = core_of("kummer")
    other = type(core.client)(core, design_of("x25519", "fpga-tiny"))
    with pytest.raises(TargetError, match="does not hold"):
        other.identify()
    with pytest.raises(InputError, match="lacks validation"):
        other.configure(Protection(frozenset(["validation"])))


@whole
def test_redundancy_catches_a_flipped_bit():
    """Each flip either is caught or leaves the result right. Without redundancy some spoil it."""
    core, rng = core_of("kummer", "fpga-fast"), Random(6)
    design, client = core.client.design, core.client
    run = draw(design.scheme, Protection(), rng)
    right = design.scheme.shared_secret(*run[:2])
    places = [
        s for s in core.simulator.stored if s.width > 100 and unit_of(s) != "host" and not s.memory
    ]
    faults = [
        (rng.randrange(100, 11_000), s := rng.choice(places), rng.randrange(s.width))
        for _ in range(40)
    ]

    def outcomes(protection):
        for cycle, stored, bit in faults:
            client.configure(protection)
            client.load(*run)
            client.start()
            core.simulator.hold(0, cycle)
            core.simulator.flip(stored, bit)
            core.wait(design.cycles(protection))
            withheld = not any(core.read(Register.RESULT, 16))
            try:
                yield "right" if client.result() == right else "wrong"
            except CoreError as error:
                yield (error.status, withheld)

    assert set(outcomes(Protection())) == {"right", "wrong"}
    assert set(outcomes(Protection(frozenset(["redundancy"])))) == {
        "right",
        (Error.REDUNDANCY, True),
    }


@pytest.mark.parametrize(
    ("scheme", "target", "cores"),
    [
        pytest.param("kummer", "fpga-tiny", 3, marks=whole),
        pytest.param("x25519", "fpga-compact", 11, marks=slow),
        pytest.param("kummer", "fpga-fast", 4, marks=slow),
    ],
)
def test_cores_work_side_by_side(scheme, target, cores):
    core, rng = core_of(scheme, target, cores=cores), Random(7)
    design, client = core.client.design, core.client
    runs = [draw(design.scheme, RPC, rng) for _ in range(cores * design.architecture.lanes + 1)]
    answers = compute(design, RPC, Computation.SHARED_SECRET, runs)
    assert [output for output, _ in answers] == [
        design.scheme.shared_secret(*run[:2]) for run in runs
    ]
    for number in range(cores):
        client.select(number)
        client.configure(RPC)
        client.load(*runs[number])
        client.start()
    core.wait(design.cycles(RPC))  # for the last alone
    for number in range(cores):
        client.select(number)
        assert client.result() == answers[number][0]
