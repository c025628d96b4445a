"""Each assembly routine against Python's integers, at the edges of its stated bounds."""

from random import Random

import pytest

from ladderlab.curves import kummer, scheme_named
from ladderlab.simulation.cpu.lanes import LANES
from ladderlab.simulation.firmware.machine import Firmware
from ladderlab.targets.firmware.build import build_image
from ladderlab.targets.firmware.cpus import CPUS
from ladderlab.targets.firmware.parameters import element_bytes
from ladderlab.tracesets.source import as_rows

PRIMES = [(cpu.name, name) for cpu in CPUS.values() for name in cpu.schemes if "alice" in name]


class Bench:
    def __init__(self, cpu, name):
        scheme = scheme_named(name)
        self.firmware = Firmware(build_image(scheme, cpu))
        self.p, self.size, self.rng = scheme.field.p, element_bytes(scheme), Random(1)

    def operand(self, bound):
        """Often made of words that make carries run, or just beside 0, p or the bound."""
        rng = self.rng
        words = (rng.choice([0, 0xFFFF, 0xFFFF, rng.getrandbits(16)]) for _ in range(self.size))
        runs = sum(word << 16 * i for i, word in enumerate(words)) % (1 << bound.bit_length())
        edge = rng.choice([0, self.p, 2 * self.p, bound]) + rng.choice(
            [0, -1, rng.randrange(-40, 40)]
        )
        return rng.choice([runs, edge, rng.randrange(bound)]) % bound

    def cases(self, routine, bounds, count=1, inputs=1, output=1, fix=lambda *x: x, aliased=True):
        """Yields (*operands, result). With a `count`, each is a vector of that many elements."""
        machine, size = self.firmware.machine, self.size
        places = [
            self.firmware.image.symbols["lab_output"].address + 4 * size * i for i in range(3)
        ]
        if count > 1:  # the output buffer holds only two vectors
            places[2] = self.firmware.image.symbols["lab_stack"].address
        elif size == 32:
            places = [places[0] + size * i for i in range(3)]
        for turn in range(12):
            draws = [[fix(*map(self.operand, bounds)) for _ in range(count)] for _ in range(LANES)]
            for i, place in enumerate(places[: len(bounds)]):
                data = [b"".join(x[i].to_bytes(inputs * size, "little") for x in d) for d in draws]
                machine.write(place, as_rows(data))
            out = places[turn % 3 if aliased else 2]
            self.firmware.call(routine, out, *places[: len(bounds)])
            for draw, row in zip(draws, machine.read(out, count * output * size), strict=True):
                results = [int.from_bytes(x, "little") for x in row.reshape(count, -1)]
                yield (*draw[0], results[0]) if count == 1 else (*zip(*draw, strict=True), results)


@pytest.mark.parametrize("cpu", CPUS)
def test_x25519(cpu):
    bench = Bench(cpu, "x25519")
    p, tight, loose = bench.p, 2**255 + 2**242, 2**256
    for routine, bounds, formula, limit in [
        ("fe_add", (loose, loose), lambda a, b: a + b, tight),
        ("fe_sub", (tight, tight), lambda a, b: a - b, loose),
        ("fe_mul", (loose, loose), lambda a, b: a * b, tight),
        ("fe_sqr", (loose,), lambda a: a * a, tight),
        ("fe_mul121666", (loose,), lambda a: 121666 * a, tight),
        ("fe_freeze", (2 * p,), lambda a: a, p),
    ]:
        for *operands, result in bench.cases(routine, bounds):
            assert (result % p, result < limit) == (formula(*operands) % p, True), routine


@pytest.mark.parametrize("cpu", CPUS)
def test_kummer(cpu):
    bench = Bench(cpu, "kummer")
    p, bound = bench.p, 2**127

    def same(results, expected):
        return max(results) < bound and [x % p for x in results] == [x % p for x in expected]

    for routine, formula in (
        ("fe_add", int.__add__),
        ("fe_sub", int.__sub__),
        ("fe_mul", int.__mul__),
    ):
        assert all(same([c], [formula(a, b)]) for a, b, c in bench.cases(routine, [bound] * 2))
    assert all(same([c], [a * a]) for a, c in bench.cases("fe_sqr", [bound]))
    assert all(c == a % p for a, c in bench.cases("fe_freeze", [2 * p]))
    for count in 3, 4:
        for a, b, c in bench.cases(f"fe{count}_mul", [bound] * 2, count):
            assert same(c, map(int.__mul__, a, b))
    for routine, factors in [
        ("fe4_sqr", None),
        ("fe4_times_inverse_dual", kummer.INVERSE_DUAL),
        ("fe4_times_inverse_theta", kummer.INVERSE_THETA),
    ]:
        for a, c in bench.cases(routine, [bound], 4):
            assert same(c, map(int.__mul__, a, factors or a)), routine
    for (x, y, z, t), c in bench.cases("fe4_hadamard", [bound], 4, aliased=False):
        assert same(c, [x + y + z + t, x + y - z - t, x - y + z - t, x - y - z + t])


@pytest.mark.parametrize(("cpu", "name"), PRIMES)
def test_sidh(cpu, name):
    bench = Bench(cpu, name)
    p, r = bench.p, 256**bench.size
    assert all(c == (a + b) % p for a, b, c in bench.cases("fp_add", [p, p]))
    assert all(c == (a - b) % p for a, b, c in bench.cases("fp_sub", [p, p]))
    assert all(c == a + b for a, b, c in bench.cases("fp_add_unreduced", [p, p]))
    for bounds in [2 * p, 2 * p], [r, p]:
        assert all(
            c == a * b for a, b, c in bench.cases("wide_mul", bounds, output=2, aliased=False)
        )
    wide = {"bounds": [p * r] * 2, "inputs": 2, "output": 2}
    ordered = bench.cases("wide_sub", **wide, fix=lambda *x: sorted(x, reverse=True))
    assert all(c == a - b for a, b, c in ordered)
    assert all(c == (a - b) % (p * r) for a, b, c in bench.cases("wide_sub_mod", **wide))
    reduced = bench.cases("fp_reduce", [p * r], inputs=2, aliased=False)
    assert all(c < p and c * r % p == a % p for a, c in reduced)
