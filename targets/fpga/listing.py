"""A ladder step's schedule as a table, in the form of Table 4.1 of Koppermann's thesis."""

from collections import defaultdict
from typing import Any

from ladderlab.curves.settings import Protection, Window
from ladderlab.targets.fpga.constraints import write_delay
from ladderlab.targets.fpga.design import Design


def step_events(design: Design, protection: Protection) -> dict[str, Any]:
    """For each operation of a step: its unit, when it starts, and when its result can be read.

    Cycles count from 1. Where steps overlap, the next begins `cycles` after this one.
    """
    program = design.program
    tasks = program.tasks(program.scripts[design.setting(protection, Window())].ladder, "ladder")
    events, origin = [], 1
    for schedule in (task.schedule for task in tasks):
        block = schedule.block
        for op, time, unit in zip(block.ops, schedule.times, schedule.units, strict=True):
            delay = max((write_delay(block, v) for v in (*op.results, *op.changes)), default=0)
            name = op.name + "'" * op.lane
            start, ready = origin + time, origin + time + delay + 1
            events.append({"operation": name, "unit": unit, "start": start, "ready": ready})
        origin += schedule.period
    return {
        "core": design.name,
        "cycles": origin - 1,
        "lower_bound": sum(task.schedule.bound for task in tasks),
        "operations": sorted(events, key=lambda event: event["start"]),
    }


def table(step: dict[str, Any]) -> list[str]:
    """A row for each cycle in which an operation goes into a unit, or comes out."""
    units = list(dict.fromkeys(sorted(event["unit"] for event in step["operations"])))
    cells: dict[int, dict[int, str]] = defaultdict(dict)
    for event in step["operations"]:
        column = 1 + 2 * units.index(event["unit"])
        cells[event["start"]][column] = cells[event["ready"]][column + 1] = event["operation"]
    width = 1 + 2 * len(units)
    rows = [
        ["cycle", *(text for unit in units for text in (unit, ""))],
        ["", *["in", "out"] * len(units)],
    ]
    for cycle in sorted(cells):
        if cycle > 1 and cycle - 1 not in cells:
            rows.append(["...", *[""] * (width - 1)])
        rows.append([str(cycle), *(cells[cycle].get(column, "-") for column in range(1, width))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
