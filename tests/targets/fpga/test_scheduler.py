"""Schedules, against the papers' figures and against the formulas' own order."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from ladderlab.campaigns.explore.plot import design_space
from ladderlab.campaigns.explore.points import point_of
from ladderlab.curves.settings import Protection
from ladderlab.targets.fpga import schedule
from ladderlab.targets.fpga.catalogue import Variety
from ladderlab.targets.fpga.design import design_of, designs_of
from ladderlab.targets.fpga.listing import step_events, table
from ladderlab.targets.fpga.published import PUBLISHED

RPC = Protection(frozenset(["rpc"]))


def marked(paper):
    variety = paper.variety
    default = (variety.architecture, variety.width) in ((None, None), ("A2", 34), ("A3", 136))
    quick = variety.family == "x25519" and variety.target == "fpga-fast"
    marks = (
        [] if quick else [pytest.mark.whole if default and not variety.sidh else pytest.mark.slow]
    )
    if (variety.architecture, variety.width) == ("A4", 136):
        marks.append(pytest.mark.xfail(reason="1% over; see docs/fpga-cores.md", strict=True))
    return pytest.param(paper, id=f"{variety.name}, {paper.cycles}", marks=marks)


@pytest.mark.parametrize("paper", [marked(paper) for paper in PUBLISHED])
def test_fewer_cycles_than_published_with_no_more_dsps_and_no_shallower_pipeline(paper):
    point, architecture = (
        point_of(paper.variety, paper.protection),
        designs_of(paper.variety)[0].architecture,
    )
    assert point.bound <= point.cycles < paper.cycles
    assert point.dsp <= paper.dsp
    assert architecture.read_latency + architecture.multiplier.latencies[0] >= paper.depth


def test_the_table_of_a_step_keeps_the_formulas_order_and_the_units_latencies():
    design = design_of("x25519", "fpga-fast")
    step = step_events(design, RPC)
    events = {event["operation"]: event for event in step["operations"]}
    recorded = design.scheme.record(bytes(range(32)), [1, 0, 1], 12345)[-19:]
    assert {op.name for op in recorded} == events.keys() - {"swap", "key"}
    made = {op.value: op.name for op in recorded}
    for op in recorded:
        event = events[op.name]
        assert event["ready"] - event["start"] == {"add": 2, "sub": 2, "scale": 3}.get(op.kind, 8)
        assert all(events[made.get(v, "swap")]["ready"] <= event["start"] for v in op.operands)
    assert max(Counter((e["unit"], e["start"]) for e in events.values()).values()) == 1
    assert step["lower_bound"] == 1 + 2 + 8 + 2 + 8 + 8  # swap, sum, product, sum, square, product
    lines = table(step)
    assert lines[0].split() == ["cycle", "adder0", "adder1", "keys", "multiplier", "scaler", "swap"]
    assert sum(line.split().count("t13") for line in lines) == 2


def test_the_search_finds_the_same_schedule_again(tmp_path, monkeypatch):
    program = design_of("x25519", "fpga-fast").program
    before = max(program.starts, key=lambda s: len(s.times))
    monkeypatch.setenv("LADDERLAB_CACHE", str(tmp_path))
    searches = []
    for _ in range(2):
        again = schedule.schedule(
            before.block, before.overlap, program.architecture.effort, lambda: searches.append(1)
        )
        assert (again.period, again.times, again.units) == (
            before.period,
            before.times,
            before.units,
        )
    assert searches == [1]


def test_a_countermeasure_that_is_off_costs_nothing_and_scrambling_is_free():
    design = design_of("x25519", "fpga-tiny")
    cycles = {
        name: design.cycles(Protection(frozenset([name])))
        for name in design.variety.countermeasures
    }
    assert cycles.pop("scrambling") == design.cycles(Protection()) < min(cycles.values())


def test_a_sweep_plots_ours_beside_the_papers():
    points = [point_of(Variety(target, "x25519"), RPC) for target in ("fpga-tiny", "fpga-fast")]
    (axes,) = design_space(points).axes
    published, ours, _ = (marks.get_offsets().tolist() for marks in axes.collections)
    assert published == [[175, 10_465]]
    assert ours == [[8, points[0].cycles], [172, points[1].cycles]]
    assert json.loads(json.dumps(points[1].summary()))["paper"]["cycles"] == 10_465


def test_a_label_names_only_the_architectures_that_are_plotted():
    point = point_of(Variety("fpga-tiny", "kummer"), RPC)
    a2 = Variety("fpga-compact", "kummer", architecture="A2", width=34)
    (axes,) = design_space([replace(point, variety=a2, paper=PUBLISHED[0])]).axes
    assert [text.get_text() for text in axes.texts] == ["A2"]
