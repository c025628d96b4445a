"""X25519 on the field processor."""

from ladderlab.curves import x25519
from ladderlab.targets.fpga.graph import Variable
from ladderlab.targets.fpga.lowering import Lowered
from ladderlab.targets.fpga.routines.base import Lane, Routines
from ladderlab.targets.fpga.script import BlockCall, Setting


class X25519Routines(Routines):
    def lane(self, number: int) -> Lane:
        x1, z1, x2, z2, x3, z3 = map(self.place, ("X1", "Z1", "X2", "Z2", "X3", "Z3"))
        state, pairs = [(x1, z1), (x2, z2)], [(x1, x2), (z1, z2)]
        return Lane(number, state, [x3], z3, pairs, x1[0], z1[0], Variable("key"))

    def order(self) -> list[BlockCall]:
        """Euler's criterion on u³ + Au² + u, which is no secret."""

        def begin(f: Lowered, lane: Lane) -> None:
            u, one = f.load(lane.point[0]), f.constant(1)
            inner = f.add("twist", f.mul("twist", u, f.add("twist", u, f.constant(x25519.A))), one)
            f.store((lane.base,), f.mul("twist", u, inner))
            f.store((lane.product,), one)

        def end(f: Lowered, lane: Lane) -> None:
            f.block.emit("check", "twist", "twist", [*f.load((lane.product,)), *f.constant(-1)])

        power = self.power((self.p - 1) // 2)
        return [*self.calls({"twist": begin}), *power, *self.calls({"note the twist": end})]

    def start(self, f: Lowered, lane: Lane, rpc: bool) -> None:
        x3, z3 = f.load(lane.point[0]), f.load(lane.scale) if rpc else f.constant(1)
        if rpc:
            f.store(lane.point[0], x3 := f.mul("X3", x3, z3))
        f.store_all([*lane.state[0], *lane.state[1]], [z3, f.constant(0), x3, z3])

    def step(self, f: Lowered, lane: Lane, rpc: bool) -> None:
        x1, z1, x2, z2 = f.load_all(places := [*lane.state[0], *lane.state[1]])
        z3 = f.load(lane.scale) if rpc else None
        double, total = x25519.ladder_step(f, (x1, z1), (x2, z2), f.load(lane.point[0]), z3)
        f.store_all(places, [*double, *total])

    def finish(self, setting: Setting) -> list[BlockCall]:
        def leave(f: Lowered, lane: Lane) -> None:
            f.store((lane.product,), f.leave(f.load((lane.product,))))

        before = self.calls(self.closing_swaps(setting) | {"leave X": leave})
        return [*before, *self.power(self.p - 2)]
