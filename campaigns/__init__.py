"""Campaigns: read one with `load`, and `run` it. docs/python.md lists the public interface.

>>> results = run(load("x25519-rpc", traces=2000), "runs/short")
>>> results.variants["randomized"].verdict
"""

from typing import TYPE_CHECKING

from ladderlab.lazy import exports

if TYPE_CHECKING:
    from ladderlab.campaigns.display import StatusLine, Tabulated
    from ladderlab.campaigns.outcome import Outcome, Results
    from ladderlab.campaigns.progress import Progress
    from ladderlab.campaigns.runner import run
    from ladderlab.campaigns.spec.bench_file import load_bench
    from ladderlab.campaigns.spec.campaign import Campaign
    from ladderlab.campaigns.spec.reader import load

__all__ = [
    "Campaign",
    "Outcome",
    "Progress",
    "Results",
    "StatusLine",
    "Tabulated",
    "load",
    "load_bench",
    "run",
]

# The runner brings numba and matplotlib, which listing or refusing a campaign does not need.
_HOMES = {
    "spec.bench_file": "load_bench",
    "display": "StatusLine Tabulated",
    "spec.campaign": "Campaign",
    "outcome": "Outcome Results",
    "progress": "Progress",
    "spec.reader": "load",
    "runner": "run",
}
__getattr__, __dir__ = exports(__name__, _HOMES)
