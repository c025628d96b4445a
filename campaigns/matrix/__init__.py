"""The matrix of countermeasure against attack and test. docs/matrix.md describes it."""

from ladderlab.campaigns.matrix.measuring import measure
from ladderlab.campaigns.matrix.model import Matrix
from ladderlab.campaigns.matrix.table import Table

__all__ = ["Matrix", "Table", "measure"]
