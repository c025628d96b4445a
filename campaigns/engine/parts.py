"""One t-test of long traces, from those of their parts, which are kept on disk."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ladderlab import InputError
from ladderlab.analysis.result import TTestResult
from ladderlab.analysis.verdict import Doubt, Evidence, Leak
from ladderlab.tracesets.disk import replacing
from ladderlab.tracesets.samplemap import SampleMap

_ARRAYS = ("t", "leaking")
_SUMMED = (
    "nan_samples",
    "dead_samples",
    "wild_samples",
    "clipped_samples",
    "over_4_5",
    "over_4_5_by_chance",
)


def save_part(result: TTestResult, path: Path) -> None:
    rest = {f.name: getattr(result, f.name) for f in fields(result) if f.name not in _ARRAYS}
    with replacing(path) as scratch, scratch.open("wb") as file:
        text = json.dumps(rest, default=Doubt.to_json)
        np.savez(file, t=result.t, leaking=result.leaking, rest=text)


def load_part(path: Path) -> TTestResult:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            rest = json.loads(str(saved["rest"]))
            rest["doubts"] = [*map(Doubt.from_json, rest["doubts"])]
            rest = {k: tuple(v) if isinstance(v, list) else v for k, v in rest.items()}
            return TTestResult(t=saved["t"], leaking=saved["leaking"], **rest)
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}): remove it") from None


def joined(parts: Mapping[range, Path], sample_map: SampleMap, alpha: float) -> Evidence:
    """Each part was tested at its share of `alpha`, so all have the whole's threshold."""
    results, leaks = list[TTestResult](), list[dict[str, Any]]()
    for samples in sorted(parts, key=lambda samples: samples.start):
        result = load_part(parts[samples])
        if not results:
            t: Any = np.empty((len(result.t), len(sample_map)), np.float32)
            leaking = np.empty(t.shape, bool)
        t[:, samples.start : samples.stop] = result.t
        leaking[:, samples.start : samples.stop] = result.leaking
        leaks += [leak | {"sample": samples[leak["sample"]]} for leak in result.leaks(limit=1)]
        results.append(replace(result, t=t, leaking=leaking))
    strongest = max(results, key=lambda result: result.max_t)
    curves = [dict(result.growth) for result in results]
    classic = [result.classic_samples for result in results]
    sums: dict[str, Any] = {name: sum(getattr(r, name) for r in results) for name in _SUMMED}
    whole = replace(
        strongest,
        doubts=tuple(dict.fromkeys(doubt for result in results for doubt in result.doubts)),
        alpha=alpha,
        blank_traces=max(result.blank_traces for result in results),
        classic_samples=None if None in classic else sum(filter(None, classic)),
        growth=tuple(
            (count, max(curve[count] for curve in curves))
            for count in curves[0]
            if all(count in curve for curve in curves)
        ),
        **sums,
    )
    found = tuple(Leak("power", leak) for leak in leaks)
    return Evidence(found, whole.doubts, whole.test, whole, sample_map)
