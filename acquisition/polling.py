"""Waiting for an instrument that has to be polled."""

import time
from collections.abc import Callable


def until(condition: Callable[[], object], timeout: float) -> bool:
    """Whether `condition` came true in time. Polls once more after the limit, for a slow host."""
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        if condition():
            return True
        if waited >= timeout:
            return False
        time.sleep(min(max(waited / 20, 1e-4), 0.005))  # adds about 5% to the wait at most
