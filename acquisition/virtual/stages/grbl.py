"""A virtual GRBL 1.1, after main.c, protocol.c, system.c and report.c of gnea/grbl."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ladderlab.acquisition.virtual.stages.machine import Vector, VirtualStage, Work, words

SETTINGS = {1: 25, 10: 1, 13: 0, 20: 0, 21: 0, 22: 0}
SETTINGS |= {first + axis: value for first, value in ((100, 250), (110, 500), (130, 200))
             for axis in range(3)}  # fmt: skip
_WCO_EVERY = 10  # reports, when idle


@dataclass(eq=False, kw_only=True)
class VirtualGrbl(VirtualStage):
    """`settings` are its $ numbers, `work_offset` its stored G54, and `startup` its $N0."""

    settings: Mapping[int, float] = field(default_factory=dict)
    work_offset: Vector = (-35.0, -20.0, -7.5)
    startup: str = ""

    def __post_init__(self) -> None:
        self.settings = {**SETTINGS, 1: 255, **self.settings}
        super().__post_init__()

    def boot(self) -> None:
        self.locked = bool(self.settings[22])  # HOMING_INIT_LOCK
        self._restart()

    def _restart(self) -> None:
        self.forget()
        self.critical = self.relative = False
        self.unit, self.feed, self.motion, self._reports = 1.0, 0.0, 0.0, 0
        self.say("\r\nGrbl 1.1h ['$' for help]\r\n")
        if self.locked:
            self.say("[MSG:'$H'|'$X' to unlock]\r\n")
        elif self.startup:
            list(self._gcode(self.startup.replace(" ", ""), f">{self.startup}:ok"))

    def hit_limit(self) -> None:
        self._alarm(1)

    def _alarm(self, code: int) -> None:
        self.forget()
        self.locked = self.critical = True
        self.say(f"ALARM:{code}\r\n[MSG:Reset to continue]\r\n")

    def realtime(self, character: str) -> bool:
        if character not in "?!~\x18" and character < "\x80":
            return self.critical
        self.received.append(character)
        if character == "\x18":
            if self.blocks and not self.held:
                self.locked = True
                self.say("ALARM:3\r\n")
            self._restart()
        elif character == "?" and not self.critical:
            self._report()
        elif character in "!~" and not self.locked:
            self.held = character == "!"
        return True

    def _report(self) -> None:
        def listed(values: Vector) -> str:
            inches = self.settings[13]
            return ",".join(f"{v / 25.4:.4f}" if inches else f"{v:.3f}" for v in values)

        moving = "Hold:0" if self.held else "Run" if self.blocks else "Idle"
        fields = ["Alarm" if self.locked else moving]
        if int(self.settings[10]) & 1:
            fields.append(f"MPos:{listed(self.count)}")
        else:
            pairs = zip(self.count, self.work_offset, strict=True)
            fields.append(f"WPos:{listed(tuple(m - o for m, o in pairs))}")
        fields.append("FS:0,0")
        if self._reports % _WCO_EVERY == 0:
            fields.append(f"WCO:{listed(self.work_offset)}")
        elif self._reports % _WCO_EVERY == 1:
            fields.append("Ov:100,100,100")
        self._reports += 1
        self.say(f"<{'|'.join(fields)}>\r\n")

    def execute(self, line: str) -> Work:
        line = "".join(line.split()).upper()
        while self.held:
            yield
        if not line:
            self.say("ok\r\n")
        elif line[0] == "$":
            yield from self._system(line)
        elif self.locked:
            self.say("error:9\r\n")
        else:
            yield from self._gcode(line)

    def _system(self, line: str) -> Work:
        reply = "ok"
        if self.blocks:
            reply = "error:8"
        elif line == "$$":
            for number, value in sorted(self.settings.items()):
                self.say(f"${number}={value:.{3 if number >= 100 else 0}f}\r\n")
        elif line == "$N":
            self.say(f"$N0={self.startup.replace(' ', '')}\r\n$N1=\r\n")
        elif line == "$X":
            self.locked = False
        elif line == "$H" and not self.settings[22]:
            reply = "error:5"
        elif line == "$H":
            self.queue((*self.count[:2], self.count[2] + 20), 500)
            self.queue((self.count[0] + 80, self.count[1] + 80, self.planned[2]), 500)
            yield from self.drain()
            self.count = self.planned = (-1.0, -1.0, -1.0)
            self.locked = False
        else:
            reply = "error:3"
        self.say(f"{reply}\r\n")

    def _gcode(self, line: str, ok: str = "ok") -> Work:
        given = words(line)
        codes, values = [v for a, v in given if a == "G"], dict(given)
        if set(codes) - {0, 1, 4, 20, 21, 53, 54, 90, 91, 94} or set(values) - set("GXYZFP"):
            self.say("error:20\r\n")
            return
        for code in codes:
            self.unit = {20.0: 25.4, 21.0: 1.0}.get(code, self.unit)
            self.relative = {90.0: False, 91.0: True}.get(code, self.relative)
            self.motion = code if code in (0, 1) else self.motion
        self.feed = values["F"] * self.unit if "F" in values else self.feed
        if 4 in codes:
            yield from self.drain()
        elif set(values) & set("XYZ"):
            if self.motion == 1 and not self.feed:
                self.say("error:22\r\n")
                return
            base = (0, 0, 0) if 53 in codes else self.planned if self.relative else self.work_offset
            target = list(self.planned)
            for axis, name in enumerate("XYZ"):
                if name in values:
                    steps = self.settings[100 + axis]
                    target[axis] = round((base[axis] + values[name] * self.unit) * steps) / steps
            inside = all(-self.settings[130 + a] <= v <= 0 for a, v in enumerate(target))
            if self.settings[20] and not inside:
                self._alarm(2)
                return
            fastest = self.settings[110]
            self.queue(tuple(target), min(self.feed, fastest) if self.motion else fastest)
        self.say(f"{ok}\r\n")
