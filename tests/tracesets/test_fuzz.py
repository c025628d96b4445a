"""Whatever befalls a file, it is read or refused: no crash, no hang, and no more than it holds."""

from contextlib import suppress
from random import Random

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.campaigns.convert import export_traces
from ladderlab.tracesets.files import open_traces
from ladderlab.tracesets.groups import read_groups
from ladderlab.tracesets.reading import Reading

CODES = np.random.default_rng(1).integers(-100, 100, (5, 12)).astype(np.int16)
WORDS = [b"\xff\xff\xff\x7f", b"\xff" * 8, bytes(4), b"\0\0\0\x80", b"\0\0\xc0\x7f", b"\x01"]
TOKENS = [*(bytes([c]) for c in b',;."\n\t -e#0'), b"9" * 30, b"1e999", b"nan", "ſ²٣".encode()]
NAMES = "a.trc a.isf a.bin a.wfm a.trs a.npy a.npz a.zip p.cwp a.csv b.csv c.csv labels.txt".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def seeds(tmp_path_factory, write):
    folder = tmp_path_factory.mktemp("seeds")
    write.trc(folder / "a.trc", CODES)
    write.isf(folder / "a.isf", CODES[0])
    write.keysight(folder / "a.bin", {"1": CODES[:2], "2": CODES[:2]})
    write.wfm(folder / "a.wfm", CODES)
    write.trs(folder / "a.trs", CODES, "SHORT", key=CODES.view(np.uint8), x=CODES / 2)
    np.save(folder / "a.npy", CODES / 2)
    np.savez_compressed(folder / "a.npz", traces=CODES.T, group=[0, 1] * 6)
    for name in "a.zip", "p.cwp":
        export_traces(folder / "a.npz", folder / name)
    rows = "".join(f"{i % 6}e-6,{v / 8:.3f}\n" for i, v in enumerate(CODES[0]))
    (folder / "a.csv").write_text(f"Segments,2,SegmentSize,6\n#1,0\nTime,Ampl\n{rows}")
    rows = "".join(f"{i};{v},5;{v}\n" for i, v in enumerate(CODES[0]))
    (folder / "b.csv").write_text(f"X;CH1;CH2;Start;Increment\nSequence;mV;V;0;1e-6\n{rows}")
    rows = "".join(f"1,00ff00ff,{','.join(map(str, row))}\n" for row in CODES)
    (folder / "c.csv").write_text(f"group,key,{','.join('s' * 12)}\n{rows}")
    (folder / "labels.txt").write_text("trace,group\n0,1\n1,0\n2,fixed\n3,1\n4,0\n")
    return folder


def mutated(data, rng, pieces):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, piece = rng.randrange(len(data) + 1), rng.choice([*pieces, rng.randbytes(1)])
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.choice([1, 4, 20])]
            case 2:
                data[at:at] = piece
            case _:
                data[at : at + len(piece)] = piece
    return data


def exercise(path, reading):
    if path.stem == "labels":
        assert set(read_groups(open_traces(path.with_name("a.trc")), str(path))) <= {0, 1}
        return
    traces = open_traces(path, None, reading)
    batches = list(traces.batches())
    assert np.vstack(batches).shape == (traces.traces, traces.samples)
    assert traces.traces * traces.samples <= max(path.stat().st_size, CODES.size)
    for column in traces.columns.values():
        column()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("runs", [120, pytest.param(10_000, marks=pytest.mark.slow)])
def test_mutated_files(seeds, name, runs):
    path, rng, channel = seeds / name, Random(name), 2 if name == "a.isf" else 1
    sound, text = path.read_bytes(), path.suffix in (".csv", ".txt", ".isf", ".cwp")
    exercise(path, Reading(channel))
    for _ in range(runs):
        path.write_bytes(mutated(sound, rng, TOKENS if text else WORDS))
        with suppress(InputError):
            exercise(path, Reading(channel, rng.choice([None, None, "rows", "columns"])))
    path.write_bytes(sound)


@pytest.mark.parametrize("name", ["a.trc", "a.isf", "a.bin", "a.wfm", "a.trs", "a.zip", "a.csv"])
def test_a_file_cut_anywhere_never_gives_other_samples(seeds, read, name):
    channel = 2 if name == "a.isf" else 1
    whole, data = read(seeds / name, channel=channel)[1], (seeds / name).read_bytes()
    path = seeds / f"cut-{name}"
    for size in range(len(data) - 1, len(data) // 3, -1 - len(data) // 300):
        path.write_bytes(data[:size])
        with suppress(InputError):
            assert np.array_equal(read(path, channel=channel)[1], whole)
