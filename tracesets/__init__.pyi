from .files import open_traces
from .reading import Reading
from .samplemap import SampleMap
from .traceset import TraceSet

__all__ = ["Reading", "SampleMap", "TraceSet", "open_traces"]
