"""The types that all layers share, and opening and joining stored traces.

>>> traces = open_traces("captures", reading=Reading(channel=2))
>>> peak = max(batch.max() for batch in traces.batches())

`formats` has a module for each kind of file, and `text` reads tables and label files.
"""

import lazy_loader

# The readers bring h5py, which most users of the shared types do not need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
