"""A compiled design, driven through its pins."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Words = NDArray[np.uint32]
NEVER = (0, 1)  # a mask and a value that no outputs meet

_SIGNATURES = {
    "new": (c_void_p, []),
    "free": (None, [c_void_p]),
    "reset": (None, [c_void_p]),
    "name": (c_char_p, [c_void_p, c_size_t]),
    "width": (c_size_t, [c_void_p, c_size_t]),
    "is_memory": (c_bool, [c_void_p, c_size_t]),
    "weigh": (None, [c_void_p, c_void_p]),
    "flip": (None, [c_void_p, c_size_t, c_size_t]),
    "run": (c_size_t, [c_void_p] * 2 + [c_size_t] * 2 + [c_uint32] * 2 + [c_void_p] * 2),
}


class StateElement(NamedTuple):
    """A register or a memory."""

    path: tuple[str, ...]  # its modules from the top down, then its name
    width: int  # of a memory, its words'
    memory: bool


@cache
def _load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, f"model_{name}")
        function.restype, function.argtypes = result, arguments
    return library


@cache
def _stored(path: Path) -> tuple[StateElement, ...]:
    c, found = _load(path), list[StateElement]()
    model = c.model_new()
    while name := c.model_name(model, item := len(found)):
        kind = c.model_width(model, item), c.model_is_memory(model, item)
        found.append(StateElement(tuple(name.decode().split()), *kind))
    c.model_free(model)
    return tuple(found)


class Simulator:
    """One instance of a design from `compile_model`. Instances run in parallel threads.

    Each input word is one cycle. Its outputs are those during that cycle, and its toggles those
    of the edge that ends it. In an unclocked design each word is applied until all has settled.
    """

    def __init__(self, library: Path) -> None:
        self._c = _load(library)
        self._model = self._c.model_new()
        weakref.finalize(self, self._c.model_free, self._model)
        self.stored = _stored(library)
        self.weigh(lambda stored: 1)

    def reset(self) -> None:
        """Restore the state that the FPGA has just after it is configured."""
        self._c.model_reset(self._model)

    def weigh(self, weight: Callable[[StateElement], int]) -> None:
        """Set what a toggled bit counts in each register and memory."""
        weights = np.array([weight(stored) for stored in self.stored], np.uint32)
        self._c.model_weigh(self._model, weights.ctypes.data)

    def flip(self, stored: StateElement, bit: int) -> None:
        """Inject a fault into a register, or into a memory's first word."""
        if not 0 <= bit < stored.width:
            raise ValueError(f"{stored.path[-1]} has no bit {bit}")
        self._c.model_flip(self._model, self.stored.index(stored), bit)

    def drive(self, pins: ArrayLike, toggles: Words | None = None) -> Words:
        """Apply each word of `pins` and return the outputs. `toggles` is filled if given."""
        inputs = np.ascontiguousarray(pins, np.uint32)
        outputs = np.empty_like(inputs)
        self._run(inputs, 1, len(inputs), NEVER, outputs, toggles)
        return outputs

    def hold(
        self,
        pins: int,
        cycles: int,
        until: tuple[int, int] = NEVER,
        outputs: Words | None = None,
        toggles: Words | None = None,
    ) -> int:
        """Keep the inputs for `cycles`, or through the first in which outputs & mask == value.

        `until` is that mask and value. Returns the cycles done.
        """
        return self._run(np.array([pins], np.uint32), 0, cycles, until, outputs, toggles)

    def keeps(self, bit: tuple[int, int], cycles: int, toggles: Words | None = None) -> bool:
        """Whether an output keeps a level for `cycles`, with inputs of 0. `bit` is mask, level."""
        mask, value = bit
        outputs = np.empty(cycles, np.uint32)
        done = self.hold(0, cycles, (mask, mask ^ value), outputs, toggles)
        return bool(outputs[done - 1] & mask == value)

    def _run(
        self, inputs: Words, stride: int, count: int, until: tuple[int, int], *filled: Words | None
    ) -> int:
        for array in filled:
            if array is not None and not (
                array.dtype == np.uint32 and array.flags.c_contiguous and len(array) >= count
            ):
                raise ValueError(f"expected a contiguous uint32 array of {count} or more")
        pointers = (None if array is None else array.ctypes.data for array in filled)
        return int(
            self._c.model_run(self._model, inputs.ctypes.data, stride, count, *until, *pointers)
        )
