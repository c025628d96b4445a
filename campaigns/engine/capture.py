"""Taking one variant's traces through its source, the output check, the t-test and the file.

Workers capture batches. The calling thread draws inputs ahead of them and checks outputs behind.
An instrument has a thread of its own, which checks at once so that it can repeat a run, and which
records the next batch while a worker takes the last one to the sums and the file.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Condition, Event
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis import Assessment
from ladderlab.campaigns.engine.checked import record_checked
from ladderlab.campaigns.engine.folder import Folder
from ladderlab.campaigns.engine.plan import Plan, columns_of
from ladderlab.tracesets.disk import replacing
from ladderlab.tracesets.source import FAULTS, Inputs, Instrument, Recording, Rows, TraceSource
from ladderlab.tracesets.writer import TraceWriter

CHECKPOINT_SECONDS = 10.0
_LOOK_AHEAD = 12  # batches that wait for a worker: enough to last while a block is drawn
_BATCHES_BETWEEN_MARKS = 8
READ_BACK_WIDTH = 1 << 16
_WATCH_SHARE = 0.05  # of the time, at most, for the running max |t|


@dataclass
class _Batch:
    first: int
    stop: int
    drawn: tuple[Rows, Inputs] | None  # None for traces that are in the file already
    mark: bool
    save: bool
    recording: Future[Recording] | None = None  # from an instrument


class _Turns:
    """Admits batches to each sample in order, so that rounding never depends on the threads."""

    def __init__(self, start: int, samples: int) -> None:
        self._passed = {start: samples}  # by a batch's stop: how far the next one may go
        self._changed = Condition()
        self._closed = False

    def wait(self, batch: _Batch, sample: int) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or self._passed.get(batch.first, 0) >= sample
            )
            if self._closed:
                raise CancelledError

    def passed(self, batch: _Batch, sample: int) -> None:
        with self._changed:
            self._passed[batch.stop] = sample
            self._changed.notify_all()

    def forget(self, batch: _Batch) -> None:
        with self._changed:
            del self._passed[batch.first]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def _spaced(milestones: Sequence[int], batch_size: int) -> set[int]:
    """Every mark stops all workers, so after the first few they lie several batches apart."""
    marks = [0]
    for count in milestones:
        if count - marks[-1] >= max(
            batch_size, min(marks[-1], _BATCHES_BETWEEN_MARKS * batch_size)
        ):
            marks.append(count)
    return set(marks[1:])


class Capture:
    """Brings an assessment, a trace file or both from where they are to the planned count."""

    def __init__(
        self,
        plan: Plan,
        source: TraceSource,
        assessment: Assessment | None,
        writer: TraceWriter | None,
        folder: Folder,
    ) -> None:
        self.plan, self.source, self.assessment, self.writer = plan, source, assessment, writer
        self.folder = folder
        self._first_trace: list[NDArray[Any]] = []  # by tile, for the report
        self.stored = writer.finished if writer else 0
        self.start = assessment.count if assessment else self.stored
        self._turns = _Turns(self.start, source.format.samples)
        self._marks = _spaced(assessment.milestones, source.batch_size) if assessment else set()
        self._interval = CHECKPOINT_SECONDS
        self.max_t: float | None = None  # so far; only with an instrument
        self._watch_after = 0.0
        self.faults = np.zeros(len(FAULTS), np.int64)
        if writer and isinstance(source, Instrument):
            self.faults += writer.read_column("faults").sum(axis=0, dtype=np.int64)

    def run(self, threads: int, advance: Callable[[int], None]) -> None:
        """Raises `TimingLeak` or `TargetError` for the first batch that has one."""
        threads = threads if self.source.concurrent else 1
        pending: deque[tuple[_Batch, Future[Rows | None]]] = deque()
        pool, recorder, stop = ThreadPoolExecutor(threads), ThreadPoolExecutor(1), Event()
        instrument = self.source if isinstance(self.source, Instrument) else None
        # An instrument's batches cannot be made again, so none may queue for the disk.
        most_pending = 1 if instrument else threads + _LOOK_AHEAD
        advance(self.start)
        try:
            for batch in self._batches():
                if instrument and batch.drawn:
                    job = self.plan, instrument, batch.drawn[1], stop
                    batch.recording = recorder.submit(record_checked, *job)
                pending.append((batch, pool.submit(self._take, batch)))
                while pending and (pending[0][1].done() or len(pending) > most_pending):
                    advance(self._accept(*pending.popleft()))
            while pending:
                advance(self._accept(*pending.popleft()))
        finally:
            stop.set()
            self._turns.close()
            recorder.shutdown(cancel_futures=True)
            pool.shutdown(cancel_futures=True)

    def _batches(self) -> Iterator[_Batch]:
        total, size = self.plan.campaign.traces, self.source.batch_size
        bounds = {*self._marks, self.stored, total}
        first, saved = self.start, monotonic()
        while first < total:
            stop = min(first + size, *(bound for bound in bounds if bound > first))
            # A trace file is its own checkpoint.
            due = self.writer is None and monotonic() - saved >= self._interval
            if due:
                saved = monotonic()
            drawn = self.plan.draw(first, stop - first) if first >= self.stored else None
            yield _Batch(first, stop, drawn, mark=stop in self._marks, save=due or stop == total)
            first = stop

    def _take(self, batch: _Batch) -> Rows | None:
        """In a worker: the batch's samples go to the file and the sums. Returns its outputs."""

        def sink(sample: int, tile: NDArray[Any]) -> None:
            if batch.first == 0:
                self._first_trace.append(tile[0].copy())
            if self.writer and batch.drawn:
                self.writer.write_tile(batch.first, sample, tile)
            self._turns.wait(batch, sample + tile.shape[1])
            if self.assessment:
                self.assessment.update(batch.first, sample, tile)
            if not (batch.mark or batch.save):
                self._turns.passed(batch, sample + tile.shape[1])

        outputs = None
        if batch.recording:
            recording = batch.recording.result()
            sink(0, recording.traces)
            outputs = recording.outputs
            self._watch()
        elif batch.drawn:
            outputs = self.source.capture(batch.drawn[1], sink)
        elif self.writer:
            count = batch.stop - batch.first
            for sample, tile in self.writer.read_back(batch.first, count, READ_BACK_WIDTH):
                sink(sample, tile)
        if batch.mark and self.assessment:
            self.assessment.mark(batch.stop)
        if not batch.save:
            self._turns.passed(batch, self.source.format.samples)
        return outputs

    def _watch(self) -> None:
        if self.assessment and (began := monotonic()) >= self._watch_after:
            self.max_t = self.assessment.max_t()
            self._watch_after = began + (monotonic() - began) / _WATCH_SHARE

    def _accept(self, batch: _Batch, work: Future[Rows | None]) -> int:
        """Nothing of a batch outlasts the process before its outputs have passed the check."""
        outputs = work.result()
        if batch.drawn and outputs is not None:
            groups, inputs = batch.drawn
            columns = columns_of(inputs)
            if batch.recording:  # its counts are committed with its traces, and so survive a crash
                columns["faults"] = batch.recording.result().faults.clip(0, 255).astype(np.uint8)
                self.faults += columns["faults"].sum(axis=0, dtype=np.int64)
                batch.recording = None
            else:
                self.plan.check(inputs, outputs)
            if batch.first == 0:
                self._save_first_trace()
            if self.writer:
                self.writer.commit(groups, columns | {"output": outputs})
        if batch.save:
            self._checkpoint()
            self._turns.passed(batch, self.source.format.samples)
        self._turns.forget(batch)
        return batch.stop

    def _checkpoint(self) -> None:
        if self.assessment:
            began = monotonic()
            self.assessment.save(self.folder.checkpoint(self.plan.name))
            self._interval = CHECKPOINT_SECONDS * max(1, 2 * (monotonic() - began))  # 5% at most

    def _save_first_trace(self) -> None:
        with replacing(self.folder.example(self.plan.name)) as path, path.open("wb") as file:
            np.save(file, np.concatenate(self._first_trace))
