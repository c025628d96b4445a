from .scanning import open_scan

__all__ = ["open_scan"]
