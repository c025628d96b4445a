"""Evidence, and the one function that judges it. docs/verdicts.md states the rules."""

from ladderlab.analysis.verdict.judgement import Evidence, Judgement, Leak, Verdict, judge
from ladderlab.tracesets.coverage import Coverage
from ladderlab.tracesets.doubts import Blocks, Doubt, DoubtKind

__all__ = [
    "Blocks",
    "Coverage",
    "Doubt",
    "DoubtKind",
    "Evidence",
    "Judgement",
    "Leak",
    "Verdict",
    "judge",
]
