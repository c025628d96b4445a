"""SIDH on the field processor: the three-point ladder, and Koziel's walk over a stack of points."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce

from ladderlab.curves import Scheme
from ladderlab.curves import montgomery as mont
from ladderlab.curves.sidh import Sidh
from ladderlab.curves.strategy import optimal_strategy
from ladderlab.targets.computation import Computation
from ladderlab.targets.fpga.architecture import Architecture
from ladderlab.targets.fpga.constraints import constraints_of
from ladderlab.targets.fpga.graph import Block, Variable
from ladderlab.targets.fpga.lowering import Element, Lowered, Place
from ladderlab.targets.fpga.routines.base import Lane, Routines
from ladderlab.targets.fpga.script import BlockCall, Setting

_STORED = 12  # points that wait on the stack (Koziel et al., section 4.4)
_PUSHED = 3  # points of the peer's basis, which lie below them in key generation
_WITH_ISOGENY, _ALONE = 7, 4  # images that one block computes

Pair = tuple[Element, Element]


class SidhLadder(Routines):
    """The ladder, up to the affine x(P + [m]Q)."""

    degree = 2
    jobs: tuple[Computation, ...] = (Computation.LADDER_X,)

    def lane(self, number: int) -> Lane:
        r1, r2, r3 = ([self.place(f"R{i}.{c}") for c in "XZ"] for i in (1, 2, 3))
        xp, xq, xr, scale = map(self.place, ("xP", "xQ", "xR", "λ"))
        self.curve = self.place("A+2C"), self.place("4C")
        pairs = [*zip(r1, r2, strict=True), (xp, xr)]  # so xP's place holds xR for a bit of 1
        return Lane(
            number, [r1, r2, r3], [xp, xq, xr], scale, pairs, scale[0], scale[1], Variable("key")
        )

    def prepare(self, f: Lowered, lane: Lane) -> None:
        super().prepare(f, lane)
        xp, xq, xr = f.load_all(lane.point)
        f.store_all(self.curve, mont.curve_through(f, xp, xq, xr, f.constant(1)))

    def start(self, f: Lowered, lane: Lane, rpc: bool) -> None:
        z = f.load(lane.scale) if rpc else f.constant(1)
        if rpc:
            for place in (*lane.point, *self.curve):
                f.store(place, f.mul("scale", f.load(place), z))
        xp, xq, _ = f.load_all(lane.point)
        f.store_all([c for r in lane.state for c in r], [z, f.constant(0), xq, z, xp, z])

    def step(self, f: Lowered, lane: Lane, rpc: bool) -> None:
        r1, r2, r3 = (self.pair(f, r) for r in lane.state)
        x13, x12, _ = f.load_all(lane.point)
        z = f.load(lane.scale) if rpc else None
        points = mont.three_point_step(f, r1, r2, r3, x12, x13, z, self.pair(f, self.curve))
        for places, point in zip(lane.state, points, strict=True):
            f.store_all(places, point)

    def finish(self, setting: Setting) -> list[BlockCall]:
        return self.divide("x", lambda f, lane: [self.pair(f, lane.state[2])], 1)

    @staticmethod
    def pair(f: Lowered, places: Sequence[Place]) -> Pair:
        return f.load(places[0]), f.load(places[1])

    def divide(
        self, name: str, fractions: Callable[[Lowered, Lane], Sequence[Pair]], count: int
    ) -> list[BlockCall]:
        """The results are these fractions, by one inversion in Fp: 1/d = conj(d)/norm(d)."""

        def results(lane: Lane) -> list[Place]:
            return [place for point in lane.state for place in point][:count]

        def begin(f: Lowered, lane: Lane) -> None:
            tops, bottoms = zip(*fractions(f, lane), strict=True)
            product = partial(reduce, partial(f.mul, name))
            bottom = product(bottoms)
            for i, place in enumerate(results(lane)):
                others = *bottoms[:i], *bottoms[i + 1 :]
                f.store(place, product([tops[i], *others, f.conjugate(name, bottom)]))
            f.store((lane.base,), f.norm(name, bottom))
            f.store((lane.product,), (f.block.constant(1),))  # raw, to leave Montgomery form

        def end(f: Lowered, lane: Lane) -> None:
            for place in results(lane):
                f.store(place, f.times(name, f.load(place), f.block.load(lane.product)))

        before, after = self.calls({name: begin}), self.calls({f"divide {count}": end})
        return [*before, *self.power(self.p - 2), *after]


class SidhExchange(SidhLadder):
    """Key generation takes the same ladder, on the basis that the host gives as its point."""

    jobs = (Computation.SHARED_SECRET, Computation.PUBLIC_KEY, Computation.LADDER_X)

    def __init__(self, parties: Sequence[Scheme], architecture: Architecture) -> None:
        super().__init__(parties, architecture)
        self._mapping = [self.place(f"K{i}") for i in range(3)]  # what `image` needs of an isogeny
        self._slots = [
            [tuple(Variable(f"S{i}.{c}.{part}") for part in ("re", "im")) for c in "XZ"]
            for i in range(_PUSHED + _STORED + 1)
        ]
        self.stack = [variable for slot in self._slots for place in slot for variable in place]
        self.slot_size = 4

    def finish(self, setting: Setting) -> list[BlockCall]:
        if setting.job == Computation.LADDER_X:
            return super().finish(setting)
        if setting.job == Computation.PUBLIC_KEY:
            return self.divide("key", lambda f, _: [self._slot(f, i) for i in range(_PUSHED)], 3)
        return self.divide("j", lambda f, _: [mont.j_invariant(f, self.pair(f, self.curve))], 1)

    def unwind(self, setting: Setting) -> list[BlockCall]:
        def leave(f: Lowered, lane: Lane) -> None:
            f.store_all(lane.state[0], [f.leave(c) for c in f.load_all(self.curve)])

        if setting.region == "isogeny":
            return self.calls({"leave the curve": leave})
        return super().unwind(setting)

    def isogeny(self, setting: Setting) -> list[BlockCall]:
        """The walk of `Sidh.walk`, with the kernel in the top slot."""
        party = self.parties[setting.party]
        assert isinstance(party, Sidh)
        if setting.job == Computation.LADDER_X:
            return []
        bottom = _PUSHED if setting.job == Computation.PUBLIC_KEY else 0
        calls = [BlockCall(self._begin(party, bottom), head=True)]
        heights = [party.isogeny_steps - party.alice]
        splits, head = iter(self._strategies[setting.party]), party.alice
        while heights:
            step, top = [], bottom + len(heights) - 1
            while heights[-1] > 1:
                heights.append(heights[-1] - (levels := next(splits)))
                step.append(BlockCall(self._descend(party, 1), base=top))
                top += 1
                if more := levels * (2 if party.alice else 1) - 1:
                    step.append(BlockCall(self._descend(party, 0), more, top))
            rest = max(0, -(-(top - _WITH_ISOGENY) // _ALONE) * _ALONE)
            step.append(BlockCall(self._isogeny(party, top - rest), base=rest))
            step += (BlockCall(self._images(party), base=base) for base in range(0, rest, _ALONE))
            calls += [step[0]._replace(head=head), *step[1:]]
            heights, head = [height - 1 for height in heights[:-1]], True
        return calls

    @cached_property
    def _strategies(self) -> list[tuple[int, ...]]:
        """Optimal for this machine: a multiplication waits for its pipeline, and images do not."""

        def cycles(block: Block) -> int:
            return constraints_of(block).length_bound()

        strategies = []
        for party in self.parties:
            assert isinstance(party, Sidh)
            multiply = cycles(self._descend(party, 0)) * (2 if party.alice else 1)
            evaluate = constraints_of(self._images(party)).resource_bound() * 5 // 4 // _ALONE
            leaves = party.isogeny_steps - party.alice
            strategies.append(optimal_strategy(leaves, multiply, evaluate, _STORED))
        return strategies

    def _slot(self, f: Lowered, slot: int) -> Pair:
        return self.pair(f, self._slots[slot])

    def _begin(self, party: Sidh, bottom: int) -> Block:
        """Fill the stack. Alice's points pass through her first isogeny on the way."""

        def part(f: Lowered, lane: Lane) -> None:
            basis = party.field.decode_all(party.peer.base_point) if bottom else []
            points = [(f.constant(*x), f.constant(1)) for x in basis]
            points.append(self.pair(f, lane.state[2]))
            if party.alice:
                curve, k = mont.first_isogeny4(f, self.pair(f, self.curve))
                points = [mont.first_image4(f, k, point) for point in points]
                # A - 2C replaces 4C, which the images still need, so it is computed again last.
                f.store(self.curve[1], f.mul("4C", curve[1], f.constant(1)))
            for places, point in zip(self._slots, points, strict=False):
                f.store_all(places, point)

        return self.block(f"begin {party.ell} over {bottom}", part)

    def _descend(self, party: Sidh, slot: int) -> Block:
        """Double or triple slot 0 into `slot`."""

        def part(f: Lowered, lane: Lane) -> None:
            multiply = mont.xdbl if party.alice else mont.xtpl
            f.store_all(self._slots[slot], multiply(f, self._slot(f, 0), self.pair(f, self.curve)))

        return self.block(f"times {party.ell} into {slot}", part)

    def _isogeny(self, party: Sidh, count: int) -> Block:
        """The isogeny of the kernel in slot `count`, and the images of the slots below it."""

        def part(f: Lowered, lane: Lane) -> None:
            curve, k = (mont.isogeny4 if party.alice else mont.isogeny3)(f, self._slot(f, count))
            f.store_all([*self.curve, *self._mapping[: len(k)]], [*curve, *k])
            self._map(f, party, k, count)

        return self.block(f"isogeny {party.ell} of {count}", part)

    def _images(self, party: Sidh) -> Block:
        def part(f: Lowered, lane: Lane) -> None:
            self._map(f, party, f.load_all(self._mapping), _ALONE)

        return self.block(f"images {party.ell}", part)

    def _map(self, f: Lowered, party: Sidh, k: tuple[Element, ...], count: int) -> None:
        image = mont.image4 if party.alice else mont.image3
        for slot in range(count):
            f.store_all(self._slots[slot], image(f, k, self._slot(f, slot)))
