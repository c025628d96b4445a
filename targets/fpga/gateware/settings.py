"""The SETTINGS register, and the script that it chooses."""

from itertools import product
from types import SimpleNamespace

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value

from ladderlab.curves.settings import COUNTERMEASURES, MAX_BLINDING_BITS, REGIONS, SEED_BITS
from ladderlab.targets.fpga.design import Design
from ladderlab.targets.fpga.gateware.rom import rom
from ladderlab.targets.fpga.layout import SETTINGS
from ladderlab.targets.fpga.script import Setting

SETTLING = 2  # cycles from a write until `valid` and `route` follow


class Settings:
    def __init__(self, m: Module, design: Design) -> None:
        parties = design.program.routines.parties
        self.bits = Signal(8 * SETTINGS.size, name="settings")
        flags, address, factor, job, region, party = (self.bits.word_select(i, 8) for i in range(6))
        first, last, seed = self.bits[48:64], self.bits[64:80], self.bits[80:]
        on = dict(zip(COUNTERMEASURES, flags, strict=False))
        self.party, self.first, self.region = party[0], first, region
        self.rpc, self.masked, self.factor_bytes = on["rpc"], on["masked-swap"], factor
        self.seed = Mux(on["scrambling"], seed, 0)

        def by_party(name: str) -> Value:
            return Value.cast(
                Array(Const(getattr(p, name), 12) for p in (*parties, *parties)[:2])[self.party]
            )

        # Registers, so that the sums behind them are not on the sequencer's paths.
        self.steps = Signal(12)
        blinded = by_party("order_bits") + 8 * factor
        m.d.sync += self.steps.eq(Mux(on["blinding"], blinded, by_party("scalar_bits")))
        self.ladder_steps = Mux(region == 0, 0, Mux(region == 1, last, self.steps))
        self.walk_steps = Mux(region == 2, last, -1)

        given = {
            **{"party": party, "job": job, "rpc": on["rpc"], "blinding": on["blinding"]},
            **{"masked": self.masked, "address": address, "redundancy": on["redundancy"]},
            "region": region,
        }
        known, self.route = self._look_up(m, design, given)
        offered = sum(1 << COUNTERMEASURES.index(name) for name in design.variety.countermeasures)
        available = Array([1, self.steps, by_party("isogeny_steps"), 1])[region[:2]]
        self.valid = Signal()
        m.d.sync += self.valid.eq(
            known
            & (flags & 0xFF - offered == 0)
            & (factor <= MAX_BLINDING_BITS // 8)
            & (on["blinding"] == factor.any())
            & (~on["scrambling"] | seed[:SEED_BITS].any())
            & (first < last)
            & (last <= available)
        )

    @staticmethod
    def _look_up(
        m: Module, design: Design, given: dict[str, Value]
    ) -> tuple[Value, SimpleNamespace]:
        """The table has a row for each value of the bits that tell this design's settings apart."""
        program, fields, possible = design.program, [], Const(1)
        for name in Setting._fields:
            codes = {
                REGIONS.index(v) if name == "region" else int(v): v for v in program.choices[name]
            }
            bits = max(codes).bit_length() if len(codes) > 1 else 0
            possible &= given[name].matches(*codes)
            fields.append(
                (given[name][:bits], [codes.get(i, codes[min(codes)]) for i in range(1 << bits)])
            )
        rows = product(*(values for _, values in fields))
        routes = [program.routes[Setting(*values)]._asdict() for values in rows]
        return possible, rom(m, "routes", routes, Cat(field for field, _ in reversed(fields)))
