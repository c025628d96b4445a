"""A virtual Marlin, after its G-code reference and gcode/queue.cpp."""

import math
import re
from dataclasses import dataclass
from functools import reduce
from operator import xor

from ladderlab.acquisition.virtual.stages.machine import Vector, VirtualStage, Work, words

_STEPS_PER_MM = (80, 80, 400)
_SAG = 0.5  # mm that the probe sinks when the motors let go


@dataclass(eq=False, kw_only=True)
class VirtualMarlin(VirtualStage):
    """`limits` are its software endstops, least and most; `tilt` is a stored bed levelling's z/x.

    The fault "stage_garbled" loses the decimal point of a line on its way in.
    """

    limits: tuple[Vector, Vector] | None = None
    tilt: float = 0.0

    def boot(self) -> None:
        self.forget()
        self.relative = self.powered = False
        self.levelling = bool(self.tilt)
        self.feed, self.line_number = 1500.0, 0
        self.timeout, self._idle = 120.0, 0.0  # DEFAULT_STEPPER_TIMEOUT_SEC
        self.say("start\necho:Marlin 2.1.2\necho: Free Memory: 4096  PlannerBufferBytes: 1232\n")

    def rest(self, seconds: float) -> None:
        self._idle += seconds
        if self.powered and 0 < self.timeout < self._idle:
            self.powered = False
            self.push(z=-_SAG)

    def hit_limit(self) -> None:
        self.blocks.clear()  # M114 still gives the end of the move
        self.say(f"echo:endstops hit:  Z:{self.count[2]:.2f}\n")

    def realtime(self, character: str) -> bool:
        if character == "\n" and self.unread.rpartition("\n")[2].startswith("M410"):
            self._quick_stop()  # seen as it is read, unless a line number comes first
        return False

    def _quick_stop(self) -> None:
        self.blocks.clear()
        self.planned = self.count

    def execute(self, line: str) -> Work:
        if "." in line and self.faults.strikes("stage_garbled"):
            line = line.replace(".", "", 1)
        line = line.partition(";")[0].strip()
        if numbered := re.match(r"N(\d+) *([^*]*)", line):
            if problem := self._check(line, int(numbered[1])):
                last = self.line_number
                self.say(f"Error:{problem}, Last Line: {last}\nResend: {last + 1}\nok\n")
                return
            self.line_number, line = int(numbered[1]), numbered[2].strip()
        if line:
            yield from self._command(line)
            self.say("ok\n")

    def _check(self, line: str, number: int) -> str | None:
        text, star, checksum = line.rpartition("*")
        if number != self.line_number + 1 and "M110" not in line:
            return "Line Number is not Last Line Number+1"
        if not star:
            return "No Checksum with line number"
        return None if checksum == str(reduce(xor, text.encode())) else "checksum mismatch"

    def _command(self, line: str) -> Work:
        (letter, number), *rest = words(line) or [("", 0.0)]
        code, values = f"{letter}{number:g}", dict(rest)
        if code in ("G0", "G1"):
            self._move(values)
        elif code == "G28":  # Z homes towards its minimum: through the chip
            self._move({"Z": self.planned[2] - 20})
            yield from self.drain()
            self.count = self.planned = (0.0, 0.0, 0.0)
        elif code in ("G90", "G91"):
            self.relative = code == "G91"
        elif code in ("G4", "M400"):
            if self.blocks:
                self.say("echo:busy: processing\n")
            yield from self.drain()
        elif code == "M17":
            self.powered, self._idle = True, 0.0
        elif code in ("M18", "M84"):
            self.timeout = values.get("S", math.ulp(0))
        elif code == "M110":
            self.line_number = int(values.get("N", self.line_number))
        elif code == "M114":
            x, y, z = self._logical()
            a, b, c = (round(v * s) for v, s in zip(self.count, _STEPS_PER_MM, strict=True))
            self.say(f"X:{x:.2f} Y:{y:.2f} Z:{z:.2f} E:0.00 Count X:{a} Y:{b} Z:{c}\n")
        elif code == "M115":
            self.say("FIRMWARE_NAME:Marlin 2.1.2 PROTOCOL_VERSION:1.0\nCap:EMERGENCY_PARSER:0\n")
        elif code == "M410":
            self._quick_stop()
        elif code == "M420" and self.tilt:
            self.levelling = bool(values.get("S", self.levelling))
        elif code not in ("G21", "M220"):
            self.say(f'echo:Unknown command: "{line}"\n')

    def _logical(self) -> Vector:
        x, y, z = self.planned
        return x, y, z - self.levelling * self.tilt * x

    def _move(self, values: dict[str, float]) -> None:
        self.feed = values.get("F", self.feed)
        target = [
            values[name] + self.relative * now if name in values else now
            for name, now in zip("XYZ", self._logical(), strict=True)
        ]
        if self.limits:
            target = [min(max(v, a), b) for v, a, b in zip(target, *self.limits, strict=True)]
        x, y, z = target
        self.powered, self._idle = True, 0.0
        self.queue((x, y, z + self.levelling * self.tilt * x), self.feed)
