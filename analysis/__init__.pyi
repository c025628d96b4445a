from .assessment import Assessment
from .bivariate import BivariateResult, BivariateTTest, bivariate_ttest
from .chisquare import Bins, ChiSquare, ChiSquareResult, chi_square_test
from .cpa import ClassCpa, Cpa, CpaResult, correlate
from .means import DifferenceOfMeans, MeansResult, difference_of_means
from .planning import traces_needed
from .result import TTestResult
from .snr import Snr, SnrResult, signal_to_noise
from .tvla import TTest, ttest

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
