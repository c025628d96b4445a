"""Statistics on arrays and trace sets: accumulators, the loop that feeds them, and plots.

`verdict` judges their evidence. `preprocessing` and `attacks` are packages of their own.
"""

import lazy_loader

# The statistics bring numba, which checking a campaign's preprocessing steps does not need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
