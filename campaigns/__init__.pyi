from .display import StatusLine, Tabulated
from .outcome import Outcome, Results
from .progress import Progress
from .runner import run
from .spec.bench_file import load_bench
from .spec.campaign import Campaign
from .spec.reader import load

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
