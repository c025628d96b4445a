"""A simulated variant on a cluster: workers draw, simulate, check and sum shares of its traces."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from os import fsync
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.analysis.assessment import Assessment, Share
from ladderlab.campaigns.cluster import COPIES, MOST_SHARES, Cluster, ClusterError, Workspace, cut
from ladderlab.campaigns.engine.capture import READ_BACK_WIDTH, Capture
from ladderlab.campaigns.engine.folder import Folder, differences
from ladderlab.campaigns.engine.plan import Plan, columns_of
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.campaigns.targets import SHORTER_WINDOW, Connect
from ladderlab.tracesets.formats.ets import read_attributes
from ladderlab.tracesets.formats.hdf5 import opened
from ladderlab.tracesets.source import Instrument, Rows, TimingLeak, TraceSource
from ladderlab.tracesets.writer import TraceWriter, part_path

SHARE_BATCHES = 64  # enough that sending and merging the sums is a small part of a share's work
_MOST_KEPT_BATCHES = 256  # each kept trace's inputs and output come back to the client


@runtime_checkable
class Gathering(Protocol):
    """A source that notes things beside its traces, which must reach the client's source."""

    def gathered(self) -> Any:
        """All that it has noted so far, in a form that pickles."""

    def gather(self, noted: Any) -> None:
        """Take in another's notes. Notes that come twice must count once."""


def _identity(plan: Plan, source: TraceSource) -> dict[str, Any]:
    """What decides the traces, as far as it shows without making them."""
    return {**source.provenance, "format": repr(source.format), "inputs": plan.digest()}


@dataclass(frozen=True)
class _Variant:
    """All that a worker needs to make the client's source, and to know that it has."""

    workspace: Workspace
    plan: type[Plan]
    campaign: Campaign
    name: str
    connect: Connect
    identity: dict[str, Any]
    file: Path | None
    seal: Path  # holds the workspace's name, so it is seen only by those who share the folder
    stored: int

    def open(self) -> tuple[Plan, TraceSource, AbstractContextManager[Any]]:
        plan = self.plan(self.campaign, self.name)
        source = self.connect(plan, Progress()).source
        if changed := differences(self.identity, _identity(plan, source)):
            raise ClusterError(
                f"variant {self.name!r} is another target there, which differs in "
                f"{', '.join(changed)}: give every worker the same files and packages"
            )
        return plan, source, nullcontext() if source.concurrent else Lock()

    def writer(self, file: Path, plan: Plan, source: TraceSource) -> TraceWriter:
        if not (
            self.seal.is_file() and self.seal.read_text(encoding="ascii") == self.workspace.name
        ):
            raise ClusterError(
                f"{file.parent} is not the folder that this computer writes to: traces that are "
                "kept need --out on storage that all workers share"
            )
        with opened(part_path(file)) as part:
            attributes = read_attributes(part_path(file), part)
        return TraceWriter(file, self.campaign.traces, source.format, plan.widths, attributes)


@dataclass
class _Made:
    """What comes back of a share."""

    share: Share | None
    labelled: list[tuple[Rows, dict[str, Rows]]] = field(default_factory=list)  # if they are kept
    first_trace: list[NDArray[Any]] = field(default_factory=list)  # for the report, by tile
    timing_leak: dict[str, int | str] | None = None
    noted: Any = None  # by a `Gathering` source


def _make(variant: _Variant, rows: range, share: Share | None) -> _Made:
    """On a worker. Done twice, it gives the same sums and writes the same bytes."""
    plan, source, turn = variant.workspace.kept("source", variant.open)
    made, writer, first = _Made(share), None, rows.start

    def sink(sample: int, tile: NDArray[Any]) -> None:
        if first == 0:
            made.first_trace.append(tile[0].copy())
        if writer and first >= variant.stored:
            writer.write_tile(first, sample, tile)
        if share:
            share.update(first, sample, tile)

    with ExitStack() as stack:
        if variant.file:
            writer = stack.enter_context(variant.writer(variant.file, plan, source))
        for batch in cut((rows.start, rows.stop), source.batch_size):
            first = batch.start
            if writer and first < variant.stored:
                for sample, tile in writer.read_back(first, len(batch), READ_BACK_WIDTH):
                    sink(sample, tile)
                continue
            groups, inputs = plan.draw(first, len(batch))
            try:
                with turn:
                    outputs = source.capture(inputs, sink)
            except TimingLeak as leak:
                made.timing_leak = leak.place
                break
            plan.check(inputs, outputs)
            if writer:
                made.labelled.append((groups, columns_of(inputs) | {"output": outputs}))
    if isinstance(source, Gathering):
        made.noted = source.gathered()
    if variant.file:  # before the client counts these traces as finished
        with part_path(variant.file).open("r+b") as file:
            fsync(file.fileno())
    return made


class SpreadCapture(Capture):
    """Shares are taken in order, so the checkpoint and the file are those of one process."""

    def __init__(
        self,
        plan: Plan,
        source: TraceSource,
        assessment: Assessment | None,
        writer: TraceWriter | None,
        folder: Folder,
        cluster: Cluster,
        connect: Connect,
    ) -> None:
        if isinstance(source, Instrument) or not source.simulated:
            raise InputError("only simulated traces can be made on a cluster")
        super().__init__(plan, source, assessment, writer, folder)
        self._cluster, self._connect = cluster, connect
        self._saved = monotonic()

    def _shares(self) -> Iterator[range]:
        """They end where a single process ends a batch, so the source gets the same batches."""
        total, size = self.plan.campaign.traces, self.source.batch_size
        batches = max(SHARE_BATCHES, -(-total // (size * MOST_SHARES)))
        if self.writer:  # with no sums to send, a share may as well be short
            batches = min(batches, _MOST_KEPT_BATCHES) if self.assessment else SHARE_BATCHES // 8
        later = (bound for bound in (*self._marks, self.stored, total) if bound > self.start)
        return cut(sorted({self.start, *later}), size * max(1, batches))

    def run(self, threads: int, advance: Callable[[int], None]) -> None:
        plan, assessment, form = self.plan, self.assessment, self.source.format
        if assessment:
            needed = COPIES * Share.memory(form.samples, plan.campaign.order, form.dtype)
            self._cluster.check_memory(needed, f"testing {form.samples:,} samples", SHORTER_WINDOW)
        file = self.writer.path.absolute() if self.writer else None
        seal = self.folder.checkpoint(plan.name).with_suffix(".seal").absolute()
        advance(self.start)
        with self._cluster.workspace() as workspace, ExitStack() as stack:
            if file:
                seal.write_text(workspace.name, encoding="ascii")
                stack.callback(seal.unlink)
            made_by = type(plan), plan.campaign, plan.name, self._connect
            identity = _identity(plan, self.source)
            variant = _Variant(workspace, *made_by, identity, file, seal, self.stored)
            tasks = ((variant, r, assessment and assessment.share(r)) for r in self._shares())
            for rows, made in zip(self._shares(), self._cluster.map(_make, tasks), strict=True):
                self._take_in(rows, made)
                advance(rows.stop)

    def _take_in(self, rows: range, made: _Made) -> None:
        if isinstance(self.source, Gathering):
            self.source.gather(made.noted)
        if made.timing_leak is not None:
            raise TimingLeak(made.timing_leak)
        if rows.start == 0:
            self._first_trace = made.first_trace
            self._save_first_trace()
        if self.writer and made.labelled:
            groups, columns = zip(*made.labelled, strict=True)
            joined = {name: np.vstack([batch[name] for batch in columns]) for name in columns[0]}
            self.writer.commit(np.concatenate(groups), joined)
        if self.assessment and made.share:
            self.assessment.append(made.share)
            if rows.stop in self._marks:
                self.assessment.mark(rows.stop)
            due = self.writer is None and monotonic() - self._saved >= self._interval
            if due or rows.stop == self.assessment.traces:
                self._checkpoint()
                self._saved = monotonic()
