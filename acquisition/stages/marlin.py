"""Marlin, after its G-code reference and gcode/queue.cpp."""

import re
from collections.abc import Mapping
from functools import reduce
from operator import xor

from ladderlab.acquisition.stages.config import Point
from ladderlab.acquisition.stages.controller import Controller, Silent, StageError, parse_point

_RESENDS = 3
_POSITION = re.compile(r"X:\s*(\S+?)\s*Y:\s*(\S+?)\s*Z:\s*(\S+)")
_SPOILED = re.compile(r"Error:.*(checksum|line number)", re.IGNORECASE)


class Marlin(Controller):
    """Numbers and checksums each line, so Marlin refuses it if garbled or sent after a reset."""

    BANNER = "start"
    RESOLUTION = 0.011  # it prints 0.01 mm

    def greet(self) -> None:
        self._number = 0
        self.write("M115\n")
        lines = self.lines(self.config.reply_seconds)
        for line in lines:
            if "FIRMWARE_NAME:" in line:
                break
            if line.startswith("error:"):  # a GRBL controller answers like this
                raise Silent
        next(line for line in lines if line.startswith("ok"))
        self._ask("M110 N0")

    def prepare(self) -> None:
        self._ask("G21")
        self._ask("G90")
        self._ask("M220 S100")  # no feed override
        self._ask("M420 S0")  # bed levelling would bend the floor; a build without it ignores this
        self._ask("M18 S0")  # never release the motors
        self._ask("M17")

    def position(self) -> Point:
        self._ask("M400")
        for line in self._ask("M114"):
            if found := _POSITION.match(line):
                return parse_point(list(found.groups()))
        raise StageError("Marlin reported no position")

    def set_feed(self, feed: float) -> None:
        self._feed = feed

    def move(self, axes: Mapping[str, float], seconds: float) -> None:
        words = " ".join(f"{axis}{value:.3f}" for axis, value in axes.items())
        self._ask(f"G1 {words} F{self._feed:.1f}")
        self._ask("M400", 2 * seconds)

    def halt(self) -> Point | None:
        # Without a line number, M410 jumps the queue. The motors may lose steps.
        self.write("M410\n")
        return None

    def _ask(self, command: str, seconds: float = 0) -> list[str]:
        text = f"N{self._number} {command}"
        for _ in range(_RESENDS + 1):
            self.write(f"{text}*{reduce(xor, text.encode())}\n")
            replies = []
            for line in self.lines(seconds + self.config.reply_seconds):
                if line.startswith("ok"):
                    break
                stopped = line.startswith(("Error:", "!!")) and not _SPOILED.match(line)
                if stopped or "endstops hit" in line:
                    raise StageError(f"Marlin reported {line}")
                replies.append(line)
            wanted = [line.partition(":")[2].strip() for line in replies if line[:7] == "Resend:"]
            if not wanted:
                self._number += 1
                return replies
            if self._number and wanted != [str(self._number)]:
                raise StageError("Marlin lost count of its lines, as after a reset")
        raise StageError("Marlin keeps receiving garbled lines: check the cable and the baud rate")
