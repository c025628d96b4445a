"""Traces from the RTL."""

from random import Random

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.curves.settings import Protection, Window
from ladderlab.simulation.models import LeakageModel, ScopeModel
from ladderlab.simulation.rtl.source import SimulatedGateware
from ladderlab.simulation.scope import TILE
from ladderlab.targets.fpga.design import design_of
from ladderlab.tracesets.source import Inputs, as_rows

EXACT = ScopeModel(noise=0.0, gain=1.0, adc_bits=16)
RPC = Protection(frozenset(["rpc"]))


def source_of(window=Window("ladder", 0, 2), **keys):  # noqa: B008
    return SimulatedGateware(design_of("kummer", "fpga-tiny"), RPC, window, seed=1, **keys)


def capture(source, rows=range(3)):
    scheme, runs = design_of("kummer", "fpga-tiny").scheme, []
    for row in rows:
        rng = Random(row)
        runs.append(
            (scheme.sample_secret(rng), scheme.base_point, scheme.sample_randomness(rng, RPC))
        )
    traces = np.zeros((len(runs), source.format.samples), int)

    def sink(start, tile):
        traces[:, start : start + tile.shape[1]] = tile

    source.capture(Inputs(rows[0], *map(as_rows, zip(*runs, strict=True))), sink)
    return traces * source.format.volts_per_code + source.format.volts_offset


def test_the_units_add_up_to_the_whole():
    units = (
        "multiplier",
        "adder",
        "swap",
        "keys",
        "registers",
        "controller",
        "host",
    )
    parts = {unit: capture(source_of(scope=EXACT, units=[unit])) for unit in units}
    assert (sum(parts.values()) == capture(source_of(scope=EXACT))).all()
    assert parts["multiplier"].sum() > parts["adder"].sum() > parts["swap"].sum() > 0
    with pytest.raises(InputError, match="no register of check toggles"):
        source_of(units=["multiplier", "check"])


def test_the_map_says_when_the_swap_works():
    source = source_of(scope=EXACT, units=["swap"])
    whole = capture(source)
    assert {
        source.sample_map.locate(int(i))["operation"] for i in np.flatnonzero(whole.any(axis=0))
    } == {"swap"}
    kept = source_of(scope=EXACT, units=["swap"], operations=["swap"])
    assert kept.format.samples < source.format.samples / 5
    assert capture(kept).sum() == whole.sum()
    assert list(kept.sample_map.step_starts()) == [0, 1]


def test_a_trace_depends_on_neither_its_batch_nor_the_tiles():
    long = source_of(Window("ladder", 0, 12))
    assert long.format.samples > TILE
    assert (capture(long, range(70))[66:] == capture(long, range(66, 70))).all()
    exact = capture(source_of(Window("ladder", 0, 12), scope=EXACT))
    late = capture(source_of(Window("ladder", 9, 12), scope=EXACT))
    assert (exact[:, -late.shape[1] :] == late).all()


def test_weights_and_range():
    plain = capture(source_of(scope=EXACT))
    registers = capture(source_of(scope=EXACT, leakage=LeakageModel(memory_distance=0.0)))
    double = capture(source_of(scope=EXACT, leakage=LeakageModel(memory_distance=2.0)))
    assert (plain - registers).any()
    assert (double - plain == plain - registers).all()
    form = source_of().format
    assert form.rails[1] * form.volts_per_code + form.volts_offset > 2 * plain.max()


def test_what_a_core_lacks_is_named():
    with pytest.raises(InputError, match=r"'hadamard'.* has multiplier, adder"):
        source_of(units=["hadamard"])
    with pytest.raises(InputError, match="register_distance"):
        source_of(leakage=LeakageModel(register_distance=0.0))


def test_the_cycles_of_an_operation_include_the_edge_that_sets_its_address():
    whole, kept = source_of().sample_map, source_of(operations=["S1"])
    first = next(span.start for span in whole.spans if span.operation == "S1")
    exact = {"scope": EXACT, "units": ["registers"]}
    assert (
        capture(source_of(operations=["S1"], **exact))[:, :5]
        == capture(source_of(**exact))[:, first - 1 :][:, :5]
    ).all()
    assert kept.sample_map.locate(0)["operation"] == "S1"


def test_a_noisier_scope_is_ranged_too_and_a_cpus_keys_are_named():
    source = source_of(scope=ScopeModel(noise=3.0), leakage=LeakageModel(bus_address=2.0))
    assert source.format.rails[1] > 2047
    assert source.caveats == ["leakage.bus_address describes a CPU, and had no effect on the RTL"]
