"""Moving a probe over a chip, to map where it leaks. docs/probes.md describes it."""

from ladderlab.campaigns.scan.scanning import open_scan

__all__ = ["open_scan"]
