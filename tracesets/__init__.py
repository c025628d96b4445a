"""Trace files, and the types that all layers share.

>>> traces = open_traces("captures", reading=Reading(channel=2))
>>> peak = max(batch.max() for batch in traces.batches())
"""

from typing import TYPE_CHECKING

from ladderlab.lazy import exports

if TYPE_CHECKING:
    from ladderlab.tracesets.files import open_traces
    from ladderlab.tracesets.reading import Reading
    from ladderlab.tracesets.samplemap import SampleMap
    from ladderlab.tracesets.traceset import TraceSet

__all__ = ["Reading", "SampleMap", "TraceSet", "open_traces"]

# The readers bring h5py, which most users of the shared types do not need.
_HOMES = {
    "files": "open_traces",
    "reading": "Reading",
    "samplemap": "SampleMap",
    "traceset": "TraceSet",
}
__getattr__, __dir__ = exports(__name__, _HOMES)
