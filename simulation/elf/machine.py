"""A user's firmware in a machine: boot it, give it its inputs, stand in for its stubs, call it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import shake_256

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError, TargetError
from ladderlab.simulation.cpu.batches import PILOT
from ladderlab.simulation.cpu.faults import BadAccess, InstructionLimit, SiteError, StackOverflow
from ladderlab.simulation.cpu.labels import RANDOMNESS
from ladderlab.simulation.cpu.lanes import LANES
from ladderlab.simulation.cpu.machine import NO_PROBE, Machine
from ladderlab.simulation.elf.binding import Binding, BoundStub, Entry
from ladderlab.simulation.elf.call import INPUT_LABELS, MAX_BUFFER, SEED_BYTES, Buffer
from ladderlab.simulation.elf.layout import GUARD
from ladderlab.tracesets.source import Inputs, Rows

_EXITS = {"abort", "exit", "_exit", "__assert_func"}


class _Streams:
    """Each lane's endless random bytes, so that no call of a generator repeats another."""

    def __init__(self, seeds: list[bytes]) -> None:
        self._seeds, self._used = seeds, np.zeros(LANES, np.intp)
        self._pool = np.zeros((LANES, 0), np.uint8)

    def take(self, lanes: NDArray[np.intp], size: int) -> Rows:
        """The next `size` bytes as [lane, byte]. Only the streams of `lanes` advance."""
        if (needed := int(self._used.max()) + size) > self._pool.shape[1]:
            data = b"".join(shake_256(seed).digest(2 * needed) for seed in self._seeds)
            self._pool = np.frombuffer(data, np.uint8).reshape(LANES, -1)
        taken = np.take_along_axis(self._pool, self._used[:, None] + np.arange(size), axis=1)
        self._used[lanes] += size
        return taken


class OwnMachine:
    """A machine booted with a user's firmware. Peripherals that the campaign declares read as 0."""

    def __init__(self, binding: Binding, pilot: Inputs) -> None:
        self.binding, self.call, self.layout = binding, binding.call, binding.layout
        (base, ram), *more = self.layout.ram
        self.machine = Machine(binding.program, base, ram, self, more=more, pilot=PILOT)
        self.stub_calls: Counter[str] = Counter()  # the pilot's, since the last `load`
        # A device boots once. Fresh randomness there would make masks better than they are.
        self._streams = _Streams([b"boot" + pilot.randomness.tobytes()] * LANES)
        self._set_stubs()
        for address in binding.elf.constructors:
            if binding.elf.holds_code(address & ~1):
                self._run(Entry(address, [], "a constructor in .init_array"))
        given = (a.kind for a in self.call.setup_arguments if isinstance(a, Buffer))
        self._setup_each_time = any(kind in INPUT_LABELS for kind in given)
        if binding.setup and not self._setup_each_time:
            self._run(binding.setup)
        self.boot_calls = Counter(self.stub_calls)
        self.machine.keep_ram()

    def read(self, address: int, size: int) -> int:
        if not any(address in span for span in self.call.peripherals):
            raise LookupError(address)
        return 0

    def write(self, address: int, size: int, value: int) -> None:
        self.read(address, size)

    def _set_stubs(self) -> None:
        for address, stub in self.binding.stubs.items():
            self.machine.break_at(address, partial(self.stand_in, stub))

    def stand_in(self, bound: BoundStub) -> None:
        machine, stub, word = self.machine, bound.stub, self.binding.abi.word_bytes
        lanes, registers = machine.lanes, self.binding.abi.arguments
        self.stub_calls[bound.name] += int(lanes[-1] == PILOT)
        if stub.out is not None:
            self._fill(bound, lanes)
        bits, mask = bound.result.bits, (1 << 8 * word) - 1
        # No more registers than the result takes: a compiler may keep a value in the others.
        for register, low in zip(registers, range(0, bits, 8 * word), strict=False):
            if stub.returns is None:
                values = self._streams.take(lanes, word).view(f"<u{word}")[:, 0].astype(np.int64)
                if bits < 8 * word:  # callers rely on its extension: a byte must not mask a word
                    sign = bound.result.signed << bits - 1
                    values = (values % (1 << bits) ^ sign) - sign
                machine.set_register(register, values & mask, RANDOMNESS)
            else:
                machine.set_register(register, stub.returns >> low & mask)
        machine.leave()

    def _fill(self, bound: BoundStub, lanes: NDArray[np.intp]) -> None:
        machine, stub = self.machine, bound.stub
        given = machine.registers[[*self.binding.abi.arguments]][:, lanes].astype(np.int64)
        sizes = np.full(len(lanes), stub.size) if stub.size_in is None else given[stub.size_in]
        for address, size in dict.fromkeys(
            zip(given[stub.out].tolist(), sizes.tolist(), strict=True)
        ):
            try:  # whether it all lies in RAM
                machine.read(address, size if size <= MAX_BUFFER else 1 << 40)
            except TargetError:
                raise SiteError(
                    f"the stub of {bound.name} cannot fill {size:,} bytes at {address:#x}. Check "
                    'the places of its "out" and "size"',
                    machine.site(),
                ) from None
            asking = lanes[(given[stub.out] == address) & (sizes == size)]
            machine.write(address, self._streams.take(asking, size), asking)
            machine.label(address, size, RANDOMNESS, asking)

    def load(self, inputs: Inputs, tracked: bool) -> None:
        """Reset the machine, and write one row of the inputs to each lane's buffers."""
        machine = self.machine
        machine.probe = NO_PROBE
        machine.track(tracked)
        machine.reset()
        machine.dependences()
        self._set_stubs()
        self.stub_calls.clear()
        self._streams = _Streams([row[-SEED_BYTES:].tobytes() for row in inputs.randomness])
        left = {"secret": inputs.secret, "point": inputs.point, "random": inputs.randomness}
        for buffer, address in self.layout.addresses.items():
            if buffer.kind in left:
                data, left[buffer.kind] = np.hsplit(left[buffer.kind], [buffer.size])
                machine.write(address, data)
                machine.label(address, buffer.size, INPUT_LABELS[buffer.kind])
        if self.binding.setup and self._setup_each_time:
            self._run(self.binding.setup)

    def enter(self, entry: Entry) -> None:
        stack = self.layout.stack
        self.machine.enter(entry.address, stack.stop, *entry.words, stack_floor=stack.start)

    def _run(self, entry: Entry) -> None:
        self.enter(entry)
        with self.explaining(entry):
            self.machine.finish(self.call.limit)

    @contextmanager
    def explaining(self, entry: Entry) -> Iterator[None]:
        """Add to a fault the chain of callers, and the campaign key that may fix it."""
        try:
            yield
        except SiteError as error:
            text = str(error)
            if callers := self.machine.callers()[:3]:
                places = (f"{s.file}:{s.line}" if s.file else s.function for s in callers)
                text += f", called from {' < '.join(p or 'code without a name' for p in places)}"
            raise TargetError(f"{text}. {self._advice(error, entry)}") from error

    def _advice(self, error: SiteError, entry: Entry) -> str:
        if isinstance(error, StackOverflow):
            return f"It has {len(self.layout.stack):,} bytes: raise firmware.stack"
        if {s.function for s in (error.site, *self.machine.callers())} & _EXITS:
            return f"It gave up, as after a failed assert: check the arguments of {entry.text}"
        if isinstance(error, InstructionLimit):
            return "If it waits for hardware, see firmware.stubs; if not, raise firmware.limit"
        if isinstance(error, BadAccess) and error.address in self.binding.cpu.space.peripherals:
            return "For a peripheral, see firmware.stubs and firmware.peripherals"
        return f"It was running {entry.text} as a {self.call.cpu}"

    def outputs(self) -> Rows:
        """Each lane's `out` buffers. Raises InputError if the firmware wrote outside a buffer."""
        for buffer, gap in self.layout.gaps.items():
            if (self.machine.read(gap.start, len(gap)) != GUARD).any():
                where = "outside its memory: see firmware.heap and firmware.stack"
                if buffer:
                    where = f'past the end of "{buffer}": give that buffer its whole size'
                raise InputError(f"{self.binding.function.text} writes {where}")
        outs = [(at, b.size) for b, at in self.layout.addresses.items() if b.kind == "out"]
        return np.hstack([np.zeros((LANES, 0), np.uint8), *(self.machine.read(*o) for o in outs)])
