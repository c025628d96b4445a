"""Stored traces as a cluster's workers open them: by name, and only if they are the client's."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ladderlab import InputError
from ladderlab.analysis.attacks.options import Options
from ladderlab.analysis.attacks.view import Part, open_view
from ladderlab.analysis.preprocessing.stage import rows_of
from ladderlab.campaigns.cluster import Cluster, ClusterError, Workspace
from ladderlab.tracesets.files import Stored
from ladderlab.tracesets.traceset import TraceSet

T = TypeVar("T")

_BLOCKS, _BLOCK = 64, 1 << 14  # a megabyte of a source is compared, beside sizes and times


def _some(files: Sequence[Path]) -> Sequence[Path]:
    return files[:: -(-len(files) // _BLOCKS)]


def _stamp(files: Sequence[Path]) -> str:
    # Microseconds, since not every system that mounts a share reports less.
    marks = [(status.st_size, status.st_mtime_ns // 1000) for status in map(Path.stat, files)]
    return hashlib.sha256(repr(marks).encode()).hexdigest()


def _fingerprint(files: Sequence[Path]) -> str:
    digest, some = hashlib.sha256(_stamp(files).encode()), _some(files)
    blocks = max(2, _BLOCKS // len(some))
    for path in some:
        last = max(0, path.stat().st_size - _BLOCK)
        with path.open("rb") as file:
            for block in range(blocks):
                file.seek(last * block // (blocks - 1))
                digest.update(file.read(_BLOCK))
    return digest.hexdigest()


@dataclass(frozen=True)
class Shared:
    """Sources, and what the client found there."""

    workspace: Workspace
    stored: tuple[Stored, ...]
    fingerprints: tuple[str, ...]

    def _checked(self) -> list[list[Path]]:
        try:
            found = [source.files() for source in self.stored]
        except InputError as error:
            raise ClusterError(f"{error}. All workers need the files at the same path") from None
        for source, files, expected in zip(self.stored, found, self.fingerprints, strict=True):
            if _fingerprint(files) != expected:
                raise ClusterError(
                    f"{source.paths[0]} is not what the job began with: its size, time of change "
                    "or content differs. All workers need the same unchanging files, on shared "
                    "storage or copied with their times"
                )
        return found

    def _open(self) -> tuple[list[TraceSet], list[Path], str]:
        watched = [path for files in self._checked() for path in _some(files)]
        stamp = _stamp(watched)
        return [source.open() for source in self.stored], watched, stamp

    @contextmanager
    def opened(self) -> Iterator[list[TraceSet]]:
        """On a worker. Raises at the end if the files changed while they were read."""
        sets, watched, stamp = self.workspace.kept("files", self._open)
        yield sets
        if _stamp(watched) != stamp:
            raise ClusterError(f"{self.stored[0].paths[0]} changed while it was read")


@contextmanager
def sharing(cluster: Cluster, stored: Sequence[Stored]) -> Iterator[Shared]:
    with cluster.workspace() as workspace:
        sources = tuple(source.absolute() for source in stored)
        fingerprints = tuple(_fingerprint(source.files()) for source in sources)
        shared = Shared(workspace, sources, fingerprints)
        yield shared
        shared._checked()


def _on_part(
    shared: Shared, options: Options, rows: range, function: Callable[..., T], *arguments: Any
) -> T:
    with shared.opened() as (traces, *_):

        def part() -> Part:
            view, head = (open_view(rows_of(traces, r), options) for r in (rows, range(1)))
            return Part(view, rows.start, head)

        return function(shared.workspace.kept(rows, part), *arguments)


class WorkerParts:
    """An attack's traces, in one part for each thread of the cluster.

    A part stays with its worker, which keeps its samples and ladders from one step to the next.
    """

    def __init__(self, cluster: Cluster, shared: Shared, options: Options, traces: int) -> None:
        self._cluster, self._shared = cluster, shared
        self._options = Options(preprocess=options.preprocess, facts=options.facts)
        self._places = cluster.slots()[: max(1, traces // 8)]
        count = len(self._places)
        self.rows = [range(traces * i // count, traces * (i + 1) // count) for i in range(count)]

    def check_memory(self, fixed: int, each: int, what: str, remedy: str) -> None:
        self._cluster.check_memory(fixed + each * len(self.rows[-1]), what, remedy)

    def map(
        self, function: Callable[..., T], arguments: Callable[[range], tuple[Any, ...]]
    ) -> Iterator[T]:
        free = Counter(self._cluster.slots())
        free.subtract(place for place in self._places if place in free)
        for index, place in enumerate(self._places):
            if place not in free:  # its worker is gone
                self._places[index] = heir = free.most_common(1)[0][0]
                free[heir] -= 1
        tasks = ((self._shared, self._options, r, function, *arguments(r)) for r in self.rows)
        return self._cluster.map(_on_part, tasks, self._places)
