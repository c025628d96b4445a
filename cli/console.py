"""Printing. Results go to standard output, all else to standard error, and no text is markup."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic
from typing import Any

import typer
from rich import progress as bars
from rich.console import Console
from rich.text import Text

from ladderlab.analysis import phrases
from ladderlab.campaigns import wording
from ladderlab.campaigns.progress import Progress
from ladderlab.tracesets.reading import channel_read

_COLOURS = {"leak": "bold red", "no-leak": "bold green", "inconclusive": "bold yellow"}


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(text: str) -> None:
    print(text, file=sys.stderr)


def print_json(value: Any, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent, allow_nan=False), flush=True)


def print_rows(rows: Iterable[tuple[str, str]], indent: str = "") -> None:
    rows = list(rows)
    width = max(len(label) for label, _ in rows)
    for label, text in rows:
        print(f"{indent}{label:{width}}  {text}".rstrip())


def print_result(value: Any, rows: Iterable[tuple[str, str]], as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        print_rows(rows)


def print_verdict(name: str, summary: Mapping[str, Any]) -> None:
    verdict = phrases.VERDICTS[summary["verdict"]], _COLOURS.get(summary["verdict"], "bold")
    how = "simulated; " if summary["simulated"] else ""
    _console().print(Text.assemble(f"{name}: ", verdict, f" ({how}{phrases.evidence(summary)})"))
    print_rows(wording.details(summary), indent="  ")


def print_attack(name: str, summary: Mapping[str, Any]) -> None:
    print(f"{summary['method']} on {name}: {phrases.headline(summary)}")
    print_rows(phrases.describe(summary), indent="  ")


def print_origin(summary: Mapping[str, Any]) -> None:
    if channel := channel_read(summary.get("provenance")):
        print(f"Channel: {channel}")
    print(f"Traces: {phrases.origin(summary)}")


class _Watching(Progress):
    """Words for how a capture on a bench stands."""

    def __init__(self) -> None:
        self._watched: dict[str, str] = {}
        self._began: dict[str, tuple[float, int]] = {}

    def watch(self, task: str, max_t: float | None, faults: Mapping[str, int]) -> None:
        parts = [] if max_t is None else [f"max |t| {phrases.number(max_t)}"]
        clipped = faults["clipped_record"]
        if others := sum(faults.values()) - clipped:
            parts.append(phrases.counted(others, "fault"))
        if clipped:
            parts.append(phrases.counted(clipped, "clipped record"))
        self._watched[task] = ", ".join(parts)

    def _rate(self, task: str, done: int) -> float | None:
        """Traces a second, since the count last stood where this run found it."""
        if task not in self._began or done == self._began[task][1]:
            self._began[task] = monotonic(), done
            return None
        began, first = self._began[task]
        return (done - first) / max(monotonic() - began, 1e-3)

    def _status(self, task: str, rate: float | None) -> str:
        if task not in self._watched or rate is None:
            return ""
        return ", ".join(
            filter(None, [f"{rate:,.{2 if rate < 10 else 0}f}/s", self._watched[task]])
        )


class _Bars(_Watching):
    def __init__(self, display: bars.Progress) -> None:
        super().__init__()
        self._display = display
        self._tasks: dict[str, bars.TaskID] = {}

    def note(self, text: str) -> None:
        self._display.console.print(text)

    def advance(self, task: str, done: int, total: int) -> None:
        if task not in self._tasks:
            self._tasks[task] = self._display.add_task(task, total=total, completed=done, status="")
        status = self._status(task, self._rate(task, done))
        self._display.update(self._tasks[task], completed=done, status=status)


class _Lines(_Watching):
    """For a log: a line for each quarter of a task, and on a bench one a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._printed = monotonic()
        self._quarters: dict[str, int] = {}

    def note(self, text: str) -> None:
        note(text)

    def advance(self, task: str, done: int, total: int) -> None:
        rate, quarter = self._rate(task, done), 4 * done // total
        status = self._status(task, rate)
        if quarter > self._quarters.get(task, 0) or (status and monotonic() > self._printed + 60):
            self._quarters[task], self._printed = quarter, monotonic()
            if status and rate:
                status = f" ({status}, {timedelta(seconds=round((total - done) / rate))} left)"
            note(f"{task}: {done:,} of {total:,} traces{status}")


@contextmanager
def interruptible(text: str) -> Iterator[None]:
    """Ctrl-C, also at a question, ends the command with this text and the shell's status 130."""
    try:
        yield
    except (KeyboardInterrupt, typer.Abort):
        note(text)
        raise typer.Exit(130) from None


@contextmanager
def progress() -> Iterator[Progress]:
    console = _console(stderr=True)
    if not console.is_terminal:
        yield _Lines()
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        bars.TextColumn("{task.fields[status]}", markup=False),
    )
    with bars.Progress(*columns, console=console, redirect_stdout=False) as display:
        yield _Bars(display)
