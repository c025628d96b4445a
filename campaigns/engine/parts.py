"""One t-test of long traces, from those of their parts, which are kept on disk."""

import json
import zipfile
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab import InputError
from ladderlab.analysis import TTestResult
from ladderlab.analysis.welch import CLASSIC_THRESHOLD
from ladderlab.tracesets.disk import replacing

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
        np.savez(file, t=result.t, leaking=result.leaking, rest=json.dumps(rest))


def load_part(path: Path) -> TTestResult:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            rest = json.loads(str(saved["rest"]))
            rest = {k: tuple(v) if isinstance(v, list) else v for k, v in rest.items()}
            return TTestResult(t=saved["t"], leaking=saved["leaking"], **rest)
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}): remove it") from None


def _without(result: TTestResult, skipped: NDArray[np.bool_]) -> TTestResult:
    """The result with no t at samples that some run did not execute."""
    if not skipped.any():
        return result
    result.t[:, skipped], result.leaking[:, skipped] = np.nan, False
    size = np.abs(result.t)
    peak = float(np.fmax.reduce(size, axis=None, initial=0))
    if result.verdict == "leak" and not result.leaking.any():
        # What were warnings beside a leak may have ruled out "no-leak".
        verdict: Any = "inconclusive" if result.warnings else "no-leak"
        result = replace(result, verdict=verdict, causes=result.warnings, warnings=())
    return replace(
        result,
        max_t=peak,
        growth=((result.traces, peak),),
        over_4_5=int(np.count_nonzero(size > CLASSIC_THRESHOLD)),
        over_4_5_by_chance=result.over_4_5_by_chance * float(1 - skipped.mean()),
        classic_samples=None,
    )


def joined(parts: dict[range, Path], skipped: NDArray[np.bool_], alpha: float) -> TTestResult:
    """Each part was judged at its share of `alpha`, so all have the whole's threshold."""
    results, faults, warnings = list[TTestResult](), dict[str, None](), dict[str, None]()
    for samples, path in parts.items():
        result = _without(load_part(path), skipped[samples.start : samples.stop])
        if not results:
            t = np.empty(
                (len(result.t), len(skipped)), np.float32 if parts.keys() - {samples} else float
            )
            leaking = np.empty(t.shape, bool)
        t[:, samples.start : samples.stop] = result.t
        leaking[:, samples.start : samples.stop] = result.leaking
        for texts, said in (faults, result.causes), (warnings, result.warnings):
            where = f", counted from sample {samples.start:,}" if samples.start else ""
            texts |= dict.fromkeys(text + where * ("(first at" in text) for text in said)
        results.append(replace(result, t=t, leaking=leaking))
    leaks = bool(leaking.any())
    strongest = max(results, key=lambda result: (result.verdict == "leak", result.max_t))
    curves = [dict(result.growth) for result in results]
    classic = [result.classic_samples for result in results]
    sums: dict[str, Any] = {name: sum(getattr(r, name) for r in results) for name in _SUMMED}
    return replace(
        strongest,
        verdict="leak" if leaks else "inconclusive" if faults else "no-leak",
        causes=() if leaks else (*faults,),
        warnings=(*faults, *warnings) if leaks else (*warnings,),
        max_t=max(result.max_t for result in results),
        alpha=alpha,
        blank_traces=max(result.blank_traces for result in results),
        classic_samples=None if None in classic else sum(filter(None, classic)),
        growth=tuple(
            (count, max(curve[count] for curve in curves))
            for count in curves[0]
            if all(count in curve for curve in curves)
        ),
        unsound=(*dict.fromkeys(text for result in results for text in result.unsound),),
        **sums,
    )
