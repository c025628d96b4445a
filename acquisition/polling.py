"""Waiting for an instrument that can only be asked."""

import time
from collections.abc import Callable


def until(condition: Callable[[], object], timeout: float) -> bool:
    """Poll, late by 5% at most. The last poll follows the time limit, however slow the host."""
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        if condition():
            return True
        if waited >= timeout:
            return False
        time.sleep(min(max(waited / 20, 1e-4), 0.005))
