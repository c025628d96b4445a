"""Moving a probe over a chip, to map where it leaks. docs/probes.md describes it."""

import lazy_loader

# Scanning brings the drivers, which drawing a report does not need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
