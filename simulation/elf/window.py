"""One call of a user's function, with the probe on for a range of its window's samples."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ladderlab.simulation.cpu.batches import PILOT
from ladderlab.simulation.cpu.engine import Probe
from ladderlab.simulation.cpu.machine import NO_PROBE
from ladderlab.simulation.elf.machine import OwnMachine

Take = Callable[[int, Probe], None]  # the first sample, and a probe that is exactly full

_APPROACH = 1 << 12  # recording starts this many samples early, to stop exactly at the range
_MOST_CYCLES = 64  # of one instruction


class _Pause(Exception):
    """Raised by a handler to leave the machine's loop. The machine can continue afterwards."""


class WindowRun:
    """Records a window, which the pilot's path delimits. Several calls' samples are joined.

    `wanted` counts from the window's first sample. `take` gets tiles as long as `probe`. Unless
    `whole` is set, the run stops after the last wanted sample.
    """

    def __init__(
        self, own: OwnMachine, wanted: range, probe: Probe, take: Take, whole: bool = True
    ) -> None:
        self._own, self._machine, self._binding = own, own.machine, own.binding
        self._wanted, self._tile, self._take, self._whole = wanted, probe, take, whole
        self.starts: dict[int, int] = {}  # by chosen call: its first sample
        self.calls = 0  # the pilot's calls of the window so far
        self.samples = 0  # in the calls that have ended
        self.strays = 0  # instructions or whole calls that other lanes ran without the pilot
        self._inside = self._open = self._done = False
        self._opened_at = 0
        self._probe: Probe | None = None  # None until the range is near
        self._at = 0  # the sample that the probe's first row gets

    def _clock(self) -> int:
        machine = self._machine
        counts = machine.lane_cycles if machine.program.per_cycle else machine.lane_instructions
        return int(counts()[PILOT])

    def run(self) -> None:
        machine, binding = self._machine, self._binding
        self._own.enter(binding.function)
        machine.on_full = self._flush
        for address in binding.opening | binding.closing:
            machine.break_at(address, partial(self._arrive, address))
        if not binding.opening:
            self._begin()
        self._run_on()

    def resume(self, wanted: range, probe: Probe, take: Take) -> None:
        """Continue a run without `whole`, and record the samples that follow its last."""
        assert wanted.start == self._at
        self._wanted, self._tile, self._take = wanted, probe, take
        self._aim(self._at)
        self._run_on()

    def _run_on(self) -> None:
        machine, returned = self._machine, False
        with self._own.explaining(self._binding.function):
            while not (returned or (self._done and not self._whole)):
                with suppress(_Pause):
                    returned = self._go_on()
        if returned and self._open:
            self._end()
        if self._probe is not None and machine.cursor["samples"]:
            with suppress(_Pause):
                self._flush()
        self.strays += int(machine.cursor["strays"])
        machine.probe = NO_PROBE
        self._take = lambda *_: None  # a paused run must not keep its sink's accumulators alive

    def _go_on(self) -> bool:
        """Run up to the next pause. Returns whether the function has returned."""
        if self._open and self._probe is None and not self._done and self._wanted:
            position = self.samples + self._clock() - self._opened_at
            if (ahead := self._wanted.start - position) > _APPROACH:
                per_cycle = self._machine.program.per_cycle
                return self._machine.run((ahead - 1) // (_MOST_CYCLES if per_cycle else 1))
            self._aim(position)
        self._machine.finish(self._binding.call.limit)
        return True

    def _aim(self, position: int) -> None:
        """Size the probe so that it is full at the range's start, at each tile, and at its end."""
        bound = self._wanted.start if position < self._wanted.start else self._wanted.stop
        self._at, self._done = position, position >= self._wanted.stop
        self._probe = None if self._done else _first_rows(self._tile, bound - position)
        self._machine.probe = self._probe if self._open and self._probe else NO_PROBE

    def _flush(self) -> None:
        cursor = self._machine.cursor
        count, cursor["samples"] = int(cursor["samples"]), 0
        if self._at < self._wanted.start:
            cursor["strays"] = self.strays = 0
        else:
            self._take(self._at, _first_rows(self._tile, count))
        self._aim(self._at + count)
        if self._done and not self._whole:
            raise _Pause

    def _arrive(self, address: int) -> None:
        binding, chosen = self._binding, self._binding.call.calls
        began = False
        if self._machine.lanes[-1] != PILOT:
            missed = not self._inside and address in binding.opening and self.calls in chosen
            self.strays += missed and not self._done
        elif address in binding.closing:
            self._leave()
        elif not self._inside and self.calls < chosen.stop:
            self._inside = True
            if not binding.closing:
                self._machine.break_at_return(self._leave)
            if began := self.calls in chosen:
                self._begin()
            self.calls += 1
        if address in binding.stubs:
            self._own.stand_in(binding.stubs[address])
        elif self.calls >= chosen.stop and not self._inside:
            self._machine.break_at(address, None)
        if began and self._probe is None and self._wanted and not self._done:
            raise _Pause

    def _begin(self) -> None:
        self._open, self._opened_at = True, self._clock()
        self.starts[self.calls] = self.samples
        self._machine.probe = self._probe or NO_PROBE

    def _end(self) -> None:
        self._open, self._machine.probe = False, NO_PROBE
        self.samples += self._clock() - self._opened_at

    def _leave(self) -> None:
        self._inside = False
        if self._open:
            self._end()


def _first_rows(probe: Probe, count: int) -> Probe:
    return Probe(probe.leakage[:count], probe.sites[:count], probe.weights, probe.present[:count])
