"""The swap attacks on measured P-256 traces, as a Markdown table.

    uv run python benchmarks/p256.py FOLDER

The traces are NewAE Technology's, from the courses sca204 (an FPGA core on the CW305) and sca205
(micro-ecc on an STM32F3) in github.com/newaetech/chipwhisperer-jupyter. They keep its licence and
are not part of this project. FOLDER holds them as .npz files with the arrays `traces` and `k`
(32 bytes a row, big-endian), under the names below; docs/swap-attacks.md lists their sources.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from harness import parse_arguments, print_row
from numpy.typing import NDArray

from ladderlab.analysis.attacks import Guess, Options, attack
from ladderlab.analysis.attacks.scoring import score_guess
from ladderlab.tracesets.samplemap import SampleMap, Site, Span
from ladderlab.tracesets.traceset import TraceSet

ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


class Runs(NamedTuple):
    steps: NDArray[Any]  # traces × steps × samples
    bits: NDArray[np.uint8]  # traces × steps


def fpga(folder: Path, name: str) -> Runs:
    """A bit leaks at the end of its step, which falls in the next of the 257 segments."""
    with np.load(folder / "p256_fpga" / f"{name}.npz") as data:
        return Runs(data["traces"].reshape(-1, 257, 64)[:, 1:], np.unpackbits(data["k"], axis=1))


def ladder_bits(keys: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """micro-ecc's ladder works on k + n, and the capture lacks its last bit."""
    scalars = [int.from_bytes(k.tobytes(), "big") + ORDER for k in keys]
    return np.array([[k >> 255 - step & 1 for step in range(255)] for k in scalars], np.uint8)


def micro_ecc(folder: Path) -> Runs:
    with np.load(folder / "p256_uecc_ladder" / "uecc_3.npz") as data:
        return Runs(data["traces"].reshape(-1, 255, 170), ladder_bits(data["k"]))


def in_memory(name: str, rows: NDArray[Any], **more: Any) -> TraceSet:
    def read(count: int) -> Iterator[NDArray[Any]]:
        return (rows[i : i + count] for i in range(0, len(rows), count))

    return TraceSet(Path(name), "memory", len(rows), rows.shape[1], rows.dtype, read, **more)


def cluster(steps: NDArray[Any]) -> Guess:
    return attack("cluster", in_memory("victim", steps), Options(rows_are_steps=True)).guess


def template(steps: NDArray[Any], known: Runs) -> Guess:
    rows = known.steps.reshape(-1, known.steps.shape[2])
    profile = in_memory("profile", rows, columns={"bits": known.bits.ravel})
    options = Options(profile=profile, rows_are_steps=True)
    return attack("template", in_memory("victim", steps), options).guess


def address(steps: NDArray[Any]) -> Guess:
    traces, count, samples = steps.shape
    spans = tuple(Span(step * samples, "ladder", step) for step in range(count))
    marks = SampleMap(spans, (Site(0, ""),), np.zeros(count * samples, np.uint32))
    return attack("address", in_memory("victim", steps.reshape(traces, -1), sample_map=marks)).guess


def rate(guesses: list[Guess], bits: NDArray[np.uint8]) -> str:
    """The share of right bits in the answers that the attack stands by."""
    marks = [score_guess(guess, bits.tolist()) for guess in guesses if guess.failure is None]
    if not marks:
        return f"fails on all {len(guesses)}" if len(guesses) > 1 else "fails"
    right, total = sum(mark.right for mark in marks), sum(mark.total for mark in marks)
    if len(guesses) == 1:
        return f"{right} of {total}"
    return f"{right / total:.1%} ({len(marks)} of {len(guesses)} answered)"


def row(name: str, victim: Runs, known: Runs | None) -> list[str]:
    """Without a set of other scalars, half the traces' even steps profile the others' odd steps."""
    templated, half = victim, len(victim.steps) // 2
    if known is None:
        known = Runs(victim.steps[:half, ::2], victim.bits[:half, ::2])
        templated = Runs(victim.steps[half:, 1::2], victim.bits[half:, 1::2])
    return [
        f"{name}, {len(victim.steps)} traces",
        rate([template(steps, known) for steps in templated.steps], templated.bits[0]),
        rate([template(templated.steps.mean(axis=0), known)], templated.bits[0]),
        rate([cluster(steps) for steps in victim.steps], victim.bits[0]),
        rate([address(victim.steps)], victim.bits[0]),
    ]


def write_stand_ins(folder: Path, traces: int = 4) -> None:
    """Files with the names and shapes of NewAE's. They hold noise, and each step leaks its bit."""
    rng = np.random.default_rng(1)

    def save(name: str, keys: NDArray[np.uint8], bits: NDArray[Any], samples: int) -> None:
        steps = rng.standard_normal((*bits.shape, samples), np.float32)
        steps[:, :, 10:20] += 3 * bits[:, :, None]
        (folder / name).parent.mkdir(exist_ok=True)
        np.savez(folder / name, traces=steps.reshape(traces, -1), k=keys)

    random = rng.integers(0, 256, (traces, 32), np.uint8)
    fixed = np.tile(rng.integers(0, 256, 32, np.uint8), (traces, 1))
    save("p256_uecc_ladder/uecc_3.npz", fixed, ladder_bits(fixed), 170)
    for name in "original", "attempt1", "attempt3":
        for kind, keys in ("fixed", fixed), ("random", random):
            bits = np.pad(np.unpackbits(keys, axis=1), ((0, 0), (1, 0)))
            save(f"p256_fpga/{name}_{kind}_k.npz", keys, bits, 64)


def load_sets(folder: Path) -> list[tuple[str, Runs, Runs | None]]:
    """Each set's name, its victim, and any runs with other scalars to profile on."""
    sets = [
        ("micro-ecc", micro_ecc(folder), None),
        ("FPGA", fpga(folder, "original_fixed_k"), None),
    ]
    for n in 1, 3:
        fixed, random = (fpga(folder, f"attempt{n}_{kind}_k") for kind in ("fixed", "random"))
        sets.append((f"FPGA, attempt {n}", fixed, random))
    return sets


def main() -> None:
    parser = argparse.ArgumentParser(description="The swap attacks on NewAE's P-256 traces.")
    parser.add_argument("folder", type=Path, nargs="?", help="with p256_fpga/, p256_uecc_ladder/")
    arguments = parse_arguments(parser)
    if not (arguments.folder or arguments.quick):
        parser.error("name the folder of the traces, or use --quick")
    with TemporaryDirectory() as scratch:
        if not arguments.folder:
            write_stand_ins(Path(scratch))
        try:
            sets = load_sets(arguments.folder or Path(scratch))
        except OSError as error:
            parser.error(str(error))
    print("| Set | template, one trace | template, mean trace | cluster, one trace | address |")
    print("|---|---|---|---|---|")
    for name, victim, known in sets:
        if arguments.quick:
            victim = Runs(victim.steps[:4], victim.bits[:4])
        print_row(*row(name, victim, known))


if __name__ == "__main__":
    main()
