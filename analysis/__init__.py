"""Statistics, preprocessing and plots, on arrays and trace sets."""

from typing import TYPE_CHECKING

from ladderlab.lazy import exports

if TYPE_CHECKING:
    from ladderlab.analysis.assessment import Assessment
    from ladderlab.analysis.bivariate import BivariateResult, BivariateTTest, bivariate_ttest
    from ladderlab.analysis.chisquare import Bins, ChiSquare, ChiSquareResult, chi_square_test
    from ladderlab.analysis.cpa import ClassCpa, Cpa, CpaResult, correlate
    from ladderlab.analysis.means import DifferenceOfMeans, MeansResult, difference_of_means
    from ladderlab.analysis.planning import traces_needed
    from ladderlab.analysis.result import TTestResult
    from ladderlab.analysis.snr import Snr, SnrResult, signal_to_noise
    from ladderlab.analysis.tvla import TTest, ttest

__all__ = [
    "Assessment",
    "Bins",
    "BivariateResult",
    "BivariateTTest",
    "ChiSquare",
    "ChiSquareResult",
    "ClassCpa",
    "Cpa",
    "CpaResult",
    "DifferenceOfMeans",
    "MeansResult",
    "Snr",
    "SnrResult",
    "TTest",
    "TTestResult",
    "bivariate_ttest",
    "chi_square_test",
    "correlate",
    "difference_of_means",
    "signal_to_noise",
    "traces_needed",
    "ttest",
]

# The statistics bring numba, which checking a campaign's preprocessing steps does not need.
_HOMES = {
    "assessment": "Assessment",
    "bivariate": "BivariateResult BivariateTTest bivariate_ttest",
    "chisquare": "Bins ChiSquare ChiSquareResult chi_square_test",
    "cpa": "ClassCpa Cpa CpaResult correlate",
    "means": "DifferenceOfMeans MeansResult difference_of_means",
    "planning": "traces_needed",
    "result": "TTestResult",
    "snr": "Snr SnrResult signal_to_noise",
    "tvla": "TTest ttest",
}
__getattr__, __dir__ = exports(__name__, _HOMES)
