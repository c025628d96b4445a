"""A long window is tested in parts. Batches pause between them, so none is emulated twice."""

from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ladderlab.simulation.cpu.lanes import rows
from ladderlab.simulation.elf.machine import OwnMachine
from ladderlab.simulation.elf.window import WindowRun
from ladderlab.tracesets.source import Inputs

BUDGET = 128 << 20  # bytes. Batches that do not fit start from the beginning again.
_MACHINE_BYTES = 1 << 19  # the size of a paused machine without its RAM


class _Batch(NamedTuple):
    own: OwnMachine
    run: WindowRun
    used: NDArray[np.bool_]  # which words of RAM are not 0; only those are kept
    words: NDArray[np.uint32]

    @property
    def size(self) -> int:
        return _MACHINE_BYTES + self.used.nbytes + self.words.nbytes


class PausedRuns:
    """Paused batches, keyed by their first trace, their size and their next sample."""

    def __init__(self) -> None:
        self._batches: dict[tuple[int, int, int], _Batch] = {}
        self._size, self._lock = 0, Lock()

    def put(self, inputs: Inputs, sample: int, own: OwnMachine, run: WindowRun) -> None:
        memory = own.machine.memory
        used = np.asarray(memory.ram.any(axis=1))
        batch = _Batch(own, run, used, memory.ram[used])
        own.machine.memory = memory._replace(ram=rows(0))
        with self._lock:
            if self._size + batch.size <= BUDGET:
                self._batches[inputs.first, len(inputs), sample] = batch
                self._size += batch.size

    def pop(self, inputs: Inputs, sample: int) -> tuple[OwnMachine, WindowRun] | None:
        with self._lock:
            if (batch := self._batches.pop((inputs.first, len(inputs), sample), None)) is None:
                return None
            self._size -= batch.size
        ram = rows(len(batch.used))
        ram[batch.used] = batch.words
        batch.own.machine.memory = batch.own.machine.memory._replace(ram=ram)
        return batch.own, batch.run
