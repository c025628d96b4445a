"""All that a processor can do, scheduled and linked: its instructions and its scripts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from ladderlab.curves.settings import Region
from ladderlab.targets.fpga.allocation import Allocation
from ladderlab.targets.fpga.graph import Block, Variable
from ladderlab.targets.fpga.microcode import Instruction, Transfer, instructions_of
from ladderlab.targets.fpga.routines.base import Routines
from ladderlab.targets.fpga.schedule import Schedule, schedule
from ladderlab.targets.fpga.script import BlockCall, Script, Setting
from ladderlab.targets.fpga.units.constants import Constants


class Task(NamedTuple):
    """A call, as the sequencer sees it."""

    schedule: Schedule
    repeats: int  # 0 for the bytes of the blinding factor
    base: int  # in registers
    region: Region | None
    head: bool
    loop: bool  # whether it repeats for as long as steps remain


class Link(NamedTuple):
    """An entry of the script ROM. Scripts that end alike share their links. Link 0 halts."""

    task: Task | None
    next: int


class Route(NamedTuple):
    """Where a setting's script starts, and goes on when the ladder's or the walk's steps end."""

    start: int
    after_ladder: int
    after_walk: int


class Program:
    def __init__(
        self, routines: Routines, choices: Mapping[str, Sequence[Any]], notify: Callable[[], None]
    ) -> None:
        """`choices` has the values that each field of a `Setting` may take."""
        self.routines, self.choices, self._notify = routines, choices, notify
        self.architecture = routines.architecture
        self._schedules: dict[tuple[Block, bool], Schedule] = {}
        self._allocation = Allocation(self.architecture)
        settings = (
            Setting(*values) for values in product(*map(choices.__getitem__, Setting._fields))
        )
        self.scripts = {s: routines.script(s) for s in settings}
        for script in self.scripts.values():  # the ladder has the first pick of the registers
            self.tasks(script.ladder, "ladder")
        self._fill_wipe()

        self.links = [Link(None, 0)]
        self._known: dict[object, int] = {}
        self.routes = {setting: self._link(script) for setting, script in self.scripts.items()}
        used = dict.fromkeys(link.task.schedule for link in self.links if link.task)
        homes = {each: self._allocation.homes(each) for each in used}
        self._number_registers()
        self.starts: dict[Schedule, int] = {}
        self.instructions: list[Instruction] = []
        for each in used:
            self.starts[each] = len(self.instructions)
            self.instructions += instructions_of(each, homes[each])
        self._fill_constants()

    def tasks(self, calls: Sequence[BlockCall], region: Region | None) -> list[Task]:
        return [self._task(call, region, region == "ladder" and len(calls) == 1) for call in calls]

    def _task(self, call: BlockCall, region: Region | None, loop: bool) -> Task:
        count = 0 if call.repeats == "factor" else call.repeats
        chosen = self._schedule(call.block, loop and self.architecture.pipelined)
        if count > 1 and call.block in self.routines.loops and self.architecture.pipelined:
            chosen = min(chosen, self._schedule(call.block, True), key=lambda s: s.cycles(count))
        return Task(chosen, count, call.base * self.routines.slot_size, region, call.head, loop)

    def _schedule(self, block: Block, overlap: bool) -> Schedule:
        if (block, overlap) not in self._schedules:
            found = schedule(block, overlap, self.architecture.effort, self._notify)
            self._allocation.homes(found)
            self._schedules[block, overlap] = found
        return self._schedules[block, overlap]

    def _fill_wipe(self) -> None:
        calls = (c for setting, script in self.scripts.items() if setting.rpc for c in script.setup)
        setups = self.tasks([c for c in dict.fromkeys(calls) if c.block.ops], "setup")
        dirty = {home for task in setups for home in self._allocation.homes(task.schedule).values()}
        used = {unit for task in setups for unit in task.schedule.units}
        units = [
            name for name, unit in self.architecture.units.items() if name in used and unit.operands
        ]
        # The wipe may treat these as variables, because it has no temporaries of its own.
        zeros = [home for home in self._allocation.pool if home in dirty]
        for bank in set(range(self.architecture.banks)) - {home.bank for home in zeros}:
            self._allocation.pool.append(spare := Variable("temporary", bank))
            zeros.append(spare)
        self.routines.fill_wipe(zeros, units)

    def _chain(self, tasks: Sequence[Task], then: int) -> int:
        for task in reversed(tasks):
            link = Link(task, then)
            if link not in self._known:
                self._known[link] = len(self.links)
                self.links.append(link)
            then = self._known[link]
        return then

    def _link(self, script: Script) -> Route:
        step = tuple(self.tasks(script.ladder, "ladder"))
        if step not in self._known:  # a ring
            self._known[step] = first = len(self.links)
            self.links += (Link(task, first + (i + 1) % len(step)) for i, task in enumerate(step))
        start = self._chain(self.tasks(script.setup, "setup"), self._known[step])
        unwind = self._chain(self.tasks(script.unwind, None), 0)
        finish = self._chain(self.tasks(script.finish, "finish"), 0)
        # A walk that ends with its last step must reach the unwinding too.
        rest = finish or unwind
        return Route(start, self._chain(self.tasks(script.isogeny, "isogeny"), rest), rest)

    def _number_registers(self) -> None:
        """Partners in the swap come first and differ in their lowest bit. The stack comes last."""
        routines = self.routines
        swapped = [variable for lane in routines.lanes for variable in routines.swapped(lane)]
        below = dict.fromkeys([*swapped, *routines.variables, *self._allocation.pool])
        for register, variable in enumerate([*below, *routines.stack]):
            variable.register = register
        self.swapped, self.stack_start = len(swapped), len(below)
        self.registers = len(below) + len(routines.stack)

    def _fill_constants(self) -> None:
        units = dict(self.architecture.units)
        (name,) = self.architecture.named("constants")
        modes = {t.action.mode for t in self.transfers() if t.action.unit == name}
        unit = units[name]
        assert isinstance(unit, Constants)
        units[name] = replace(unit, values=tuple(sorted(m for m in modes if isinstance(m, int))))
        self.architecture = replace(self.architecture, units=units)

    def transfers(self, port: str | None = None) -> Iterator[Transfer]:
        for instruction in self.instructions:
            yield from (t for name, t in instruction.transfers.items() if port in (None, name))
