"""A run as the sequencer walks it, period by period."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ladderlab.curves.settings import Window
from ladderlab.targets.fpga.program import Program, Task
from ladderlab.targets.fpga.schedule import Schedule
from ladderlab.targets.fpga.script import Setting


@dataclass(frozen=True)
class Period:
    """One pass through a block's instructions."""

    schedule: Schedule
    region: str | None
    step: int  # the last that has begun, in its region; -1 before the first
    stages: int  # bit i is set if the iteration that began i periods ago is under way


def cycles(run: Iterable[Period]) -> int:
    return sum(period.schedule.period for period in run)


def _repeat(task: Task, count: int, step: int) -> Iterator[Period]:
    stages = task.schedule.stages
    for i in range(count + stages - 1 if count else 0):
        under_way = sum(1 << stage for stage in range(stages) if 0 <= i - stage < count)
        yield Period(task.schedule, task.region, step + min(i, count - 1) * task.loop, under_way)


def straight(
    tasks: Sequence[Task], factor_bytes: int = 0, stop: int | None = None
) -> Iterator[Period]:
    """Tasks one after another, up to the head of step `stop`."""
    step = -1
    for task in tasks:
        if task.head and (step := step + 1) == stop:
            return
        yield from _repeat(task, task.repeats or factor_bytes, step)


def periods(
    program: Program, setting: Setting, window: Window, ladder_steps: int, factor_bytes: int
) -> Iterator[Period]:
    """The run, as the sequencer does it."""
    script = program.scripts[setting]
    yield from straight(program.tasks(script.setup, "setup"), factor_bytes)
    body = program.tasks(script.ladder, "ladder")
    steps = {"setup": 0, "ladder": window.last}.get(window.region, ladder_steps)
    yield from _repeat(body[0], steps, 0) if body[0].loop else straight(body * steps)
    stop = window.last if window.region == "isogeny" else None
    yield from straight(program.tasks(script.isogeny, "isogeny"), stop=stop)
    yield from straight(program.tasks(script.finish, "finish"))
    yield from straight(program.tasks(script.unwind, None))


def triggered(run: Iterable[Period], window: Window) -> list[Period]:
    return [p for p in run if p.region == window.region and max(p.step, 0) >= window.first]
