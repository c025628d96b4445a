"""What all ladders share: their swaps, blinding, powers, and the order of a run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from ladderlab.curves import Scheme
from ladderlab.targets.computation import Computation
from ladderlab.targets.fpga.architecture import Architecture
from ladderlab.targets.fpga.graph import Block, Value, Variable
from ladderlab.targets.fpga.lowering import Lowered, Place
from ladderlab.targets.fpga.script import BlockCall, Script, Setting


@dataclass(frozen=True, eq=False)
class Lane:
    """The variables of one scalar multiplication."""

    number: int
    state: Sequence[Sequence[Place]]  # the ladder's points; results are left here too
    point: Sequence[Place]  # the host writes the input here, and λ next
    scale: Place
    pairs: Sequence[tuple[Place, Place]]  # what the swap exchanges
    product: Variable  # `power` multiplies this...
    base: Variable  # ...by a power of this
    key: Variable  # the keys unit's state

    @property
    def operands(self) -> list[Variable]:
        return [variable for place in (*self.point, self.scale) for variable in place]

    @property
    def results(self) -> list[Variable]:
        return [variable for point in self.state for place in point for variable in place]


Part = Callable[[Lowered, Lane], None]  # records one lane's share of a block


class Routines(ABC):
    degree = 1
    jobs: tuple[Computation, ...] = (Computation.SHARED_SECRET,)

    def __init__(self, parties: Sequence[Scheme], architecture: Architecture) -> None:
        self.parties, self.architecture = parties, architecture
        self.p = architecture.multiplier.p
        self.variables: list[Variable] = []
        self.stack: list[Variable] = []  # addressed from a call's base
        self.slot_size = 1
        self.blocks: dict[str, Block] = {}
        self.loops: set[Block] = set()  # those worth overlapping
        self._kept: dict[tuple[int, int], Variable] = {}
        self.lanes = [self.lane(number) for number in range(architecture.lanes)]
        self.wipe = Block("wipe", architecture)  # filled once the registers are known

    @abstractmethod
    def lane(self, number: int) -> Lane: ...

    @abstractmethod
    def start(self, f: Lowered, lane: Lane, rpc: bool) -> None:
        """The first state, from the point and λ in Montgomery form."""

    @abstractmethod
    def step(self, f: Lowered, lane: Lane, rpc: bool) -> None:
        """Double the first point of the state, and add it to the others."""

    @abstractmethod
    def finish(self, setting: Setting) -> list[BlockCall]: ...

    def prepare(self, f: Lowered, lane: Lane) -> None:
        """Check the point, and take it into Montgomery form."""
        for place in lane.point:
            self._accept(f, place)

    def order(self) -> list[BlockCall]:
        """Find out which group order to blind with."""
        return []

    def isogeny(self, setting: Setting) -> list[BlockCall]:
        return []

    def place(self, name: str, bank: int = 0) -> Place:
        bank = min(bank, self.architecture.banks - 1)
        parts = [name] if self.degree == 1 else [f"{name}.re", f"{name}.im"]
        place = tuple(Variable(part, bank) for part in parts)
        self.variables += place
        return place

    def block(self, name: str, *parts: Part, keep: bool = False) -> Block:
        """Recorded once. With `keep`, its constants stay in registers from the setup on."""
        if name not in self.blocks:
            block = self.blocks[name] = Block(name, self.architecture)
            f = Lowered(block, self.degree, self._keep if keep else None)
            for lane in self.lanes:
                block.lane = lane.number
                for part in parts:
                    part(f, lane)
            block.prune()
        return self.blocks[name]

    def calls(self, parts: dict[str, Part], keep: bool = False) -> list[BlockCall]:
        """One block, where speed counts. Where the ROM is small, scripts share each part."""
        groups = [parts] if self.architecture.pipelined else [{k: v} for k, v in parts.items()]
        blocks = (self.block(", ".join(group), *group.values(), keep=keep) for group in groups)
        return [BlockCall(block) for block in blocks if block.ops]

    def power(self, exponent: int) -> list[BlockCall]:
        """Right to left: each product runs beside a squaring, so only the squarings take time."""

        def multiply(f: Lowered, lane: Lane) -> None:
            f.store((lane.product,), f.mul("power", f.load((lane.product,)), f.load((lane.base,))))

        def square(f: Lowered, lane: Lane) -> None:
            f.store((lane.base,), f.sqr("power", f.load((lane.base,))))

        blocks = {"0": self.block("square", square), "1": self.block("multiply", multiply, square)}
        self.loops.update(blocks.values())
        return [
            BlockCall(blocks[bit], len(list(run))) for bit, run in groupby(f"{exponent:b}"[::-1])
        ]

    def swaps(self, setting: Setting) -> dict[str, Part]:
        """A masked swap is one whole swap by each share, and the second always moves data."""
        parts: dict[str, Part] = (
            {"exchange": self._exchange} if setting.address else {"swap": self._swap}
        )
        if setting.masked:
            parts["swap by the mask"] = partial(self._swap, by_mask=True)
        return parts

    def closing_swaps(self, setting: Setting) -> dict[str, Part]:
        return self.swaps(setting) if self.architecture.merged_swaps else {}

    def script(self, setting: Setting) -> Script:
        ladder = self._ladder(setting)  # first, for the constants that the setup must load
        setup = self._setup(setting)
        complete = setting.region == "finish"
        walks = setting.region in ("isogeny", "finish")
        finish = [*self.finish(setting), *self._comparison(setting)] if complete else []
        unwind = [] if complete else [*self.unwind(setting), *self._comparison(setting)]
        return Script(setup, ladder, self.isogeny(setting) if walks else [], finish, unwind)

    def _ladder(self, setting: Setting) -> list[BlockCall]:
        step = {"step with rpc" if setting.rpc else "step": partial(self.step, rpc=setting.rpc)}
        advance: dict[str, Part] = {"advance": partial(self._keys, op="advance")}
        if self.architecture.merged_swaps:
            parts = self.swaps(setting) | advance | step
        else:
            parts = self.swaps(setting) | step | {"swap back": self._swap} | advance
        first, *rest = self.calls(parts, keep=True)
        if not rest:
            self.loops.add(first.block)
        return [first._replace(head=True), *rest]

    def _setup(self, setting: Setting) -> list[BlockCall]:
        calls, parts = [], dict[str, Part](prepare=self.prepare)
        if setting.blinding:
            row = self.block("blind", partial(self._keys, op="row"))
            calls, parts = [*self.calls(parts), *self.order(), BlockCall(row, "factor")], {}
        derive = "derive_long" if setting.blinding else "derive"
        parts[derive] = partial(self._keys, op=derive)
        if setting.rpc:
            parts["accept λ"] = self._accept_scale
        parts["start with rpc" if setting.rpc else "start"] = partial(self.start, rpc=setting.rpc)
        parts["constants"] = self._load_constants
        return [*calls, *self.calls(parts), *([BlockCall(self.wipe)] if setting.rpc else [])]

    def unwind(self, setting: Setting) -> list[BlockCall]:
        parts = self.closing_swaps(setting._replace(masked=False))
        last: dict[str, Part] = {"last": partial(self._keys, op="last")}
        return self.calls(last | parts | {"leave": self._leave})

    def _comparison(self, setting: Setting) -> list[BlockCall]:
        def compare(f: Lowered, lane: Lane) -> None:
            if lane.number:
                for pair in zip(self.lanes[0].results, lane.results, strict=True):
                    f.block.emit("check", "equal", "redundancy", f.load(pair))

        return self.calls({"compare": compare}) if setting.redundancy else []

    def _accept(self, f: Lowered, place: Place) -> None:
        for value in (element := f.load(place)):
            near = f.block.moved(value, 0)
            f.block.emit("check", "range", "check", [near, near])
        f.store(place, f.enter(element))

    def _accept_scale(self, f: Lowered, lane: Lane) -> None:
        parts = [f.block.moved(value, 0) for value in f.load(lane.scale)]
        f.block.emit("check", "nonzero", "check", [parts[0], parts[-1]])
        self._accept(f, lane.scale)

    def _keep(self, raw: int, bank: int) -> Variable:
        if (raw, bank) not in self._kept:
            self.variables.append(variable := Variable("constant", bank))
            self._kept[raw, bank] = variable
        return self._kept[raw, bank]

    def _load_constants(self, f: Lowered, lane: Lane) -> None:
        for (raw, bank), variable in self._kept.items():
            f.block.store(variable, f.block.constant(raw, bank))

    def _keys(self, f: Lowered, lane: Lane, op: str) -> None:
        mode = op if op == "row" else f"{op}{lane.number}"
        f.block.emit("scalar", mode, "key", changes=[lane.key])

    @staticmethod
    def swapped(lane: Lane) -> list[Variable]:
        """Each variable that the swap moves, followed by its partner."""
        return [v for places in lane.pairs for pair in zip(*places, strict=True) for v in pair]

    def _swap(self, f: Lowered, lane: Lane, by_mask: bool = False) -> None:
        variables, count = self.swapped(lane), self.architecture.first("swap").operands
        mode = "mask" if by_mask else f"swap{lane.number}"
        for first in range(0, len(variables), count):
            some = tuple(variables[first : first + count])
            op = f.block.emit("swap", mode, "swap", f.load(some), sees=[lane.key])
            for variable, result in zip(some, op.results, strict=True):
                result.bank = variable.bank
                f.block.store(variable, result)

    def _exchange(self, f: Lowered, lane: Lane) -> None:
        f.block.emit("scalar", "exchange", "swap", sees=[lane.key], changes=self.swapped(lane))

    def _leave(self, f: Lowered, lane: Lane) -> None:
        for variable in lane.results:
            f.store((variable,), f.leave(f.load((variable,))))

    def fill_wipe(self, dirty: Sequence[Variable], units: Sequence[str]) -> None:
        """The setup saw the input in the clear, and the ladder would leak it as it overwrote it.

        So zero the registers that the setup is done with, then give each unit zeros to work on.
        """
        zeros: dict[int, Value] = {}
        for variable in dirty:
            self.wipe.store(variable, self.wipe.constant(0, variable.bank))
            zeros.setdefault(variable.bank, self.wipe.load(variable))
        for name in units:
            unit, banks = self.architecture.units[name], self.architecture.read_banks(name)
            operands = [zeros.get(bank) or self.wipe.constant(0, bank) for bank in banks]
            mode = "equal" if unit.kind == "check" else unit.modes[0]
            self.wipe.emit(unit.kind, mode, "wipe", operands, bank=banks[0], unit=name)
