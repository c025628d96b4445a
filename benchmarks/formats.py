"""Reading other tools' files: the rate beside that of the format's usual reader, and the memory.

    python benchmarks/formats.py [--megabytes 400] [--files 100000]

The files hold random numbers and are in the page cache. Times are the processor's, and each
reader runs in a process of its own.
"""

import argparse
import resource
import struct
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import parse_arguments

from ladderlab.campaigns.convert import export_traces
from ladderlab.tracesets.files import open_traces

SAMPLES = 5000


def ours(path: Path) -> float:
    return float(sum(batch[:, 0].sum() for batch in open_traces(path).batches()))


def trsfile_library(path: Path) -> float:
    import trsfile

    with trsfile.open(str(path)) as traces:
        return float(sum(int(trace.samples[0]) for trace in traces))


def numpy_load(path: Path) -> float:
    return float(np.load(path)["traces"][:, 0].sum())


def numpy_loadtxt(path: Path) -> float:
    return float(np.loadtxt(path, delimiter=",", skiprows=1)[0, 1])


def rigolwfm(path: Path) -> float:
    from RigolWFM import lecroy

    return float(sum(lecroy.from_file(str(f)).header.channel_data[0][0] for f in path.iterdir()))


def measured(reader: str, path: Path) -> tuple[float, float, float]:
    """The first samples' sum, the seconds, and the most megabytes held."""
    if reader == "rigolwfm":
        import RigolWFM  # noqa: F401 (its import is not timed)
    start = time.process_time()
    total = globals()[reader](path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = max(time.process_time() - start, 1e-6)  # a coarse clock may not have moved
    return total, seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def lecroy_header(samples: int) -> bytes:
    head = bytearray(346)
    head[:8], head[16:26] = b"WAVEDESC", b"LECROY_2_3"
    struct.pack_into("<2h7i", head, 32, 0, 1, 346, 0, 0, 0, 0, 0, samples)
    struct.pack_into("<4i", head, 116, samples, samples, 0, samples - 1)
    struct.pack_into("<i", head, 144, 1)
    struct.pack_into("<4f2hf", head, 156, 1, 0, 127, -128, 8, 1, 1e-9)
    return bytes(head)


def prepare(folder: Path, megabytes: int, files: int) -> None:
    rng = np.random.default_rng(1)
    codes = rng.integers(-20, 20, (megabytes * 10**6 // SAMPLES, SAMPLES), np.int8)
    np.savez(folder / "a.npz", traces=codes)
    export_traces(folder / "a.npz", folder / "a.trs")
    with (folder / "a.csv").open("w") as file:
        file.write("Time,Ampl\n")
        values = codes.reshape(-1)[: megabytes * 10**6 // 80].tolist()
        file.writelines(f"{i * 1e-9:.8e},{value / 64:.4f}\n" for i, value in enumerate(values))
    (folder / "trc").mkdir()
    for index in range(files):
        trace = codes[index % len(codes), :1000].tobytes()
        (folder / "trc" / f"C1Trace{index}.trc").write_bytes(lecroy_header(1000) + trace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=400)
    parser.add_argument("--files", type=int, default=100_000)
    options = parse_arguments(parser, megabytes=1, files=20)
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with TemporaryDirectory() as name, pool:
        folder = Path(name)
        pool.submit(prepare, folder, options.megabytes, options.files).result()
        peers = {"a.trs": trsfile_library, "a.npz": numpy_load, "a.csv": numpy_loadtxt}
        for source, peer in (peers | {"trc": rigolwfm}).items():
            (total, seconds, peak), (their_total, their_seconds, their_peak) = (
                pool.submit(measured, reader.__name__, folder / source).result()
                for reader in (ours, peer)
            )
            assert total == their_total, (source, total, their_total)
            print(
                f"{source:6} {seconds:5.1f} s, {their_seconds / seconds:.1f} × the rate of "
                f"{peer.__name__}; {peak:.0f} MB against {their_peak:.0f} MB"
            )


if __name__ == "__main__":
    main()
