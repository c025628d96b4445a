"""The Kummer ladder on the field processor."""

from ladderlab.curves import kummer
from ladderlab.targets.fpga.graph import Variable
from ladderlab.targets.fpga.lowering import Lowered
from ladderlab.targets.fpga.routines.base import Lane, Routines
from ladderlab.targets.fpga.script import BlockCall, Setting


class KummerRoutines(Routines):
    """With two clusters, one doubles and the other adds (Gallin et al., section 5.4)."""

    def lane(self, number: int) -> Lane:
        v5, v6, v9 = (
            [self.place(f"{name}.{c}", bank) for c in "xyzt"]
            for name, bank in (("V5", 0), ("V6", 1), ("V9", 1))
        )
        pairs = list(zip(v5, v6, strict=True))
        return Lane(number, [v5, v6], v9[1:], v9[0], pairs, v5[0][0], v5[1][0], Variable("key"))

    def start(self, f: Lowered, lane: Lane, rpc: bool) -> None:
        u, v, w = f.load_all(lane.point)
        theta, scaled = [f.constant(n) for n in kummer.THETA], [u, v, w]
        if rpc:
            scale = f.load(lane.scale)
            theta = [f.mul("V5", n, scale) for n in theta]
            f.store_all(lane.point, scaled := [f.mul("V9", c, scale) for c in scaled])
        vw = f.mul("V6", scaled[1], w)
        unwrapped = f.mul("V6", scaled[0], f.mul("V6", v, w)), vw
        f.store_all(lane.state[0], theta)
        f.store_all(lane.state[1], [*unwrapped, *(f.mul("V6", scaled[0], c) for c in (w, v))])

    def step(self, f: Lowered, lane: Lane, rpc: bool) -> None:
        v5, v6 = map(f.load_all, lane.state)
        v9 = [f.load(lane.scale) if rpc else None, *f.load_all(lane.point)]
        hadamard = Lowered.hadamard if self.architecture.named("hadamard") else kummer.hadamard
        double, total = kummer.ladder_step(f, v5, v6, v9, hadamard)
        f.store_all(lane.state[0], double)
        f.store_all(lane.state[1], total)

    def finish(self, setting: Setting) -> list[BlockCall]:
        """(x/y, x/z, x/t) is x/yzt times (zt, yt, yz)."""

        def begin(f: Lowered, lane: Lane) -> None:
            x, y, z, t = f.load_all(lane.state[0])
            others = [f.mul("wrap", *pair) for pair in ((z, t), (y, t), (y, z))]
            f.store((lane.base,), f.mul("wrap", others[0], y))
            f.store_all(lane.state[1][1:], others)
            f.store((lane.product,), f.leave(x))

        def end(f: Lowered, lane: Lane) -> None:
            quotient, others = f.load((lane.product,)), f.load_all(lane.state[1][1:])
            # The quotient's own register is the last to be overwritten.
            for place, other in reversed(list(zip(lane.state[0], others, strict=False))):
                f.store(place, f.mul("wrap", other, quotient))

        before = self.calls(self.closing_swaps(setting) | {"begin to wrap": begin})
        return [*before, *self.power(self.p - 2), *self.calls({"wrap": end})]
