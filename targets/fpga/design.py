"""A core for a scheme: its architecture and its program, and what follows from them."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ladderlab import InputError
from ladderlab.curves import PARTIES, Scheme
from ladderlab.curves.settings import REGIONS, Protection, Window
from ladderlab.targets.computation import Computation
from ladderlab.targets.fpga import activity, timeline
from ladderlab.targets.fpga.architecture import Architecture
from ladderlab.targets.fpga.catalogue import CoreOptions, Variety, variety_of
from ladderlab.targets.fpga.configurations import architecture_of
from ladderlab.targets.fpga.layout import SETTINGS, WordLayout
from ladderlab.targets.fpga.program import Program
from ladderlab.targets.fpga.registers import DIGEST_SIZE, Register
from ladderlab.targets.fpga.routines.base import Routines
from ladderlab.targets.fpga.routines.kummer import KummerRoutines
from ladderlab.targets.fpga.routines.sidh import SidhExchange, SidhLadder
from ladderlab.targets.fpga.routines.x25519 import X25519Routines
from ladderlab.targets.fpga.script import Setting
from ladderlab.tracesets.samplemap import SampleMap

WHOLE = Window("finish", 0, 1)  # a run that stops there is a complete one

_programs: dict[Variety, Program] = {}


@dataclass(frozen=True, eq=False)
class Design:
    scheme: Scheme
    variety: Variety
    program: Program

    @property
    def name(self) -> str:
        return self.variety.name

    @property
    def architecture(self) -> Architecture:
        return self.program.architecture

    @property
    def dsp(self) -> int:
        return self.architecture.dsp * self.variety.cores

    @cached_property
    def digest(self) -> bytes:
        """A hash of all that decides the gateware. The DESIGN register holds it."""
        program = self.program
        script = [
            (task and (program.starts[task.schedule], *task[1:]), to) for task, to in program.links
        ]
        contents = self.variety, self.architecture, program.instructions, script, program.routes
        return hashlib.sha256(f"{_generator()} {contents}".encode()).digest()[:DIGEST_SIZE]

    @cached_property
    def layout(self) -> WordLayout:
        return WordLayout(self.architecture.word_bits, self.architecture.words)

    @property
    def readable(self) -> dict[int, int]:
        """The bytes of each register that a host may read."""
        results = sum(len(lane.results) for lane in self.program.routines.lanes)
        single = Register.CRYPT_TYPE, Register.CRYPT_REV, Register.IDENTIFY, Register.GO
        return {
            **dict.fromkeys((*single, Register.STATUS, Register.CORE), 1),
            **{Register.SETTINGS: SETTINGS.size, Register.CYCLES: 4, Register.DESIGN: DIGEST_SIZE},
            **{Register.RESULT + i: self.layout.size for i in range(results)},
        }

    @property
    def facts(self) -> dict[str, Any]:
        """What an attacker may know of how it holds numbers."""
        factor = self.architecture.multiplier.montgomery_factor
        return {
            "word_bits": self.architecture.word_bits,
            "montgomery_factor": hex(factor),
            "gateware": True,
        }

    def setting(
        self, protection: Protection, window: Window, job: Computation | None = None
    ) -> Setting:
        """Refuses what the core cannot do. The default job is the shared secret, or the ladder."""
        jobs = self.program.routines.jobs
        self.variety.check(protection, None if job == Computation.LADDER_X else window)
        self.scheme.check_window(window, protection)
        if job is not None and job not in jobs:
            raise InputError(f"{self.name} has only the ladder: compute it with --ladder")
        return Setting(
            party=[party.name for party in self.program.routines.parties].index(self.scheme.name),
            job=jobs[0] if job is None else job,
            rpc="rpc" in protection,
            blinding="blinding" in protection,
            masked="masked-swap" in protection,
            address=protection.swap == "address",
            redundancy="redundancy" in protection,
            region=window.region,
        )

    def periods(
        self, protection: Protection, window: Window = WHOLE, job: Computation | None = None
    ) -> Iterator[timeline.Period]:
        steps, factor = self.scheme.steps(protection), self.scheme.blinding_bits(protection) // 8
        setting = self.setting(protection, window, job)
        return timeline.periods(self.program, setting, window, steps["ladder"], factor)

    def cycles(
        self, protection: Protection, window: Window = WHOLE, job: Computation | None = None
    ) -> int:
        """What the CYCLES register will read. The core is busy for a few more."""
        return timeline.cycles(self.periods(protection, window, job))

    def bound(self, protection: Protection, job: Computation | None = None) -> int:
        """No schedule of these blocks on these units makes a whole run shorter."""
        run = self.periods(protection, WHOLE, job)
        return sum(period.schedule.bound for period in run if period.stages & 1)

    def twist_test(self, protection: Protection) -> list[timeline.Period]:
        """The part of the setup that finds which group order blinds the scalar, if any does."""
        calls = self.program.routines.order() if "blinding" in protection else []
        return list(timeline.straight(self.program.tasks(calls, "setup")))

    def triggered(self, protection: Protection, window: Window) -> list[timeline.Period]:
        return timeline.triggered(self.periods(protection, window), window)

    def sample_map(self, protection: Protection, window: Window) -> SampleMap:
        """One sample for each cycle in which the trigger is high."""
        return activity.sample_map(self.triggered(protection, window))[0]


@cache
def _generator() -> str:
    """A hash of the code that turns a program into gateware, whatever its line ends."""
    here = Path(__file__).parent
    patterns = "gateware/*.py", "units/*.py", "registers.py", "layout.py"
    paths = [path for pattern in patterns for path in here.glob(pattern)]
    texts = (path.read_text("utf-8") for path in sorted(paths, key=Path.as_posix))
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def routines_of(variety: Variety) -> Routines:
    parties, sidh = PARTIES[variety.family], SidhLadder if variety.ladder_only else SidhExchange
    kinds: dict[str, type[Routines]] = {"x25519": X25519Routines, "kummer": KummerRoutines}
    kind = parties[0].entry_in(kinds | {"sidh": sidh}, "FPGA routines")
    return kind(parties, architecture_of(variety, parties))


def designs_of(variety: Variety, notify: Callable[[str], None] | None = None) -> list[Design]:
    """One for each party. Scheduling takes a while the first time, and `notify` is told of that."""
    if variety not in _programs:
        routines, has = routines_of(variety), variety.countermeasures

        def switch(present: bool) -> tuple[bool, ...]:
            return (False, True) if present else (False,)

        choices = {
            "party": range(len(routines.parties)),
            "job": routines.jobs,
            "rpc": switch("rpc" in has),
            "blinding": switch("blinding" in has),
            "masked": switch("masked-swap" in has),
            "address": switch(variety.swaps_addresses),
            "redundancy": switch("redundancy" in has),
            "region": [r for r in REGIONS if r != "isogeny" or isinstance(routines, SidhExchange)],
        }
        once = cache(lambda: notify(f"Scheduling {variety.name}") if notify else None)
        _programs[variety] = Program(routines, choices, once)
    program = _programs[variety]
    return [Design(party, variety, program) for party in program.routines.parties]


def design_of(
    scheme: str,
    target: str,
    options: CoreOptions | None = None,
    notify: Callable[[str], None] | None = None,
) -> Design:
    designs = designs_of(variety_of(scheme, target, options), notify)
    return next(design for design in designs if design.scheme.name == scheme)
