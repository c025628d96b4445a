from .points import explore

__all__ = ["explore"]
