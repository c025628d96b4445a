"""Reading stored traces into the tests' sums: by this computer's threads, or by a cluster."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis.assessment import Assessment, Share
from ladderlab.analysis.batches import Batches
from ladderlab.analysis.chisquare import Bins, pilot_bins, pilot_size
from ladderlab.analysis.moments import enough_for_code_step
from ladderlab.analysis.preprocessing import Pipeline
from ladderlab.analysis.preprocessing.stage import drawn, rows_of
from ladderlab.analysis.threads import split_work, usable_cores
from ladderlab.campaigns.cluster import MOST_SHARES, Cluster
from ladderlab.campaigns.engine.shared import Shared
from ladderlab.tracesets.traceset import Seekable, TraceSet

Groups = NDArray[np.uint8]
Tests = Mapping[str, Any]  # accumulators that take whole traces, by name

_CACHED_BYTES = 4 << 20  # a batch this small is still in the processor's cache when it is summed
_ROWS, _MOST_BYTES = 64, 64 << 20  # but each batch passes over all the sums, so rows count too
_THREAD_SAMPLES = 1 << 24  # that are worth a thread
_THREADS_BYTES = 400 << 20  # for all threads' own sums and batches
# Sending and merging a share's sums costs as much as summing some hundred traces.
SHARE_SAMPLES, SHARE_TRACES = 1 << 32, 8192


def joined(files: Sequence[TraceSet], limit: int | None) -> TraceSet:
    """The first `limit` traces of each file, one file after the other, without columns."""
    counts = [limit or file.traces for file in files]

    def span(start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        for file, count in zip(files, counts, strict=True):
            yield from file.span(max(start, 0), min(stop, count), rows)
            start, stop = start - count, stop - count

    seekable = all(isinstance(file.read, Seekable) for file in files)
    read = Seekable(span, sum(counts)) if seekable else partial(span, 0, sum(counts))
    sample_map = files[0].sample_map or files[-1].sample_map
    return replace(files[0], traces=sum(counts), read=read, columns={}, sample_map=sample_map)


def _batch_rows(traces: TraceSet) -> int:
    size = traces.samples * traces.dtype.itemsize
    return max(1, _CACHED_BYTES // size, min(_ROWS, _MOST_BYTES // size))


def _feed(
    part: TraceSet, first: int, sums: Assessment | Share, tests: Tests, labels: Groups
) -> Iterator[int]:
    """Add a part that starts at trace `first` and has these labels. Counts as it goes."""
    done = 0
    for batch in part.span(0, part.traces, _batch_rows(part)):
        sums.update(first + done, 0, batch)
        for test in tests.values():
            test.update(batch, labels[done : done + len(batch)])
        yield (done := done + len(batch))


def _most_shares(traces: TraceSet) -> int:
    """The first must hold all the traces on which one process measures the ADC's step."""
    return max(1, traces.traces // max(_ROWS, enough_for_code_step(traces.samples)))


def sum_here(
    traces: TraceSet, labels: Groups, assessment: Assessment, order: int, tests: Tests
) -> Generator[int, None, None]:
    """Fill the sums, and count the finished traces. The other tests have threads of their own."""
    each = Share.memory(traces.samples, order, traces.dtype)
    each += 2 * _batch_rows(traces) * traces.samples * traces.dtype.itemsize
    worth = traces.traces * traces.samples // _THREAD_SAMPLES
    threads = min(usable_cores(), worth, _THREADS_BYTES // each, _most_shares(traces))
    if threads < 2 or tests or not isinstance(traces.read, Seekable):
        yield from _feed(traces, 0, assessment, tests, labels)
        return
    first, *later = split_work(traces.traces, threads)
    shares, done, stop = [assessment.share(rows) for rows in later], {}, Event()

    def work(rows: range, sums: Assessment | Share) -> None:
        for count in _feed(rows_of(traces, rows), rows.start, sums, {}, labels):
            done[rows] = count
            if stop.is_set():
                raise CancelledError

    with ThreadPoolExecutor(threads) as pool:
        try:
            running = {pool.submit(work, share.rows, share) for share in shares}
            running.add(pool.submit(work, first, assessment))
            while running:
                finished, running = wait(running, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                yield sum(done.copy().values())
        finally:
            stop.set()  # so that an error or Ctrl-C does not wait for the whole file
    for share in shares:
        assessment.append(share)


@dataclass(frozen=True)
class Remote:
    """The joined files after a pipeline that treats each trace by itself, on a worker."""

    shared: Shared
    limit: int | None
    pipeline: Pipeline
    seekable: bool

    def part(self, files: Sequence[TraceSet], rows: range) -> TraceSet:
        part = rows_of(joined(files, self.limit), rows)
        return self.pipeline.apply(part) if self.pipeline else part

    def bins(self, traces: int, samples: int) -> Bins:
        """Those of `pilot_bins`, from the same traces."""
        with self.shared.opened() as files:
            if not self.seekable:
                return pilot_bins(Batches(self.part(files, range(traces))))
            chosen = drawn(traces, pilot_size(traces, samples)).tolist()
            parts = (self.part(files, range(row, row + 1)) for row in chosen)
            return Bins.of(np.concatenate([batch for part in parts for batch in part.batches()]))

    def fill(
        self, share: Share, makers: Mapping[str, Callable[[], Any]], labels: Groups
    ) -> tuple[Share, Tests]:
        tests = {name: make() for name, make in makers.items()}
        with self.shared.opened() as files:
            for _ in _feed(self.part(files, share.rows), share.rows.start, share, tests, labels):
                pass
        return share, tests


def sum_there(
    cluster: Cluster,
    remote: Remote,
    traces: TraceSet,
    labels: Groups,
    assessment: Assessment,
    makers: Mapping[str, Callable[[], Any]],
    tests: Tests,
) -> Generator[int, None, None]:
    """As `sum_here`, reading nothing of `traces`. `makers` make empty ones of the `tests`."""
    slots = len(cluster.slots())
    size = max(SHARE_TRACES, SHARE_SAMPLES // traces.samples)
    # Where each share has to read through those before it, one a thread is the least work.
    rounds = -(-traces.traces // (size * slots)) if remote.seekable else 1
    count = min(slots * rounds, max(slots, MOST_SHARES), _most_shares(traces))
    tasks = (
        (assessment.share(rows), makers, labels[rows.start : rows.stop if makers else 0])
        for rows in split_work(traces.traces, count)
    )
    for share, others in cluster.map(remote.fill, tasks):
        assessment.append(share)
        for name, test in tests.items():
            test.merge(others[name])
        yield share.rows.stop
