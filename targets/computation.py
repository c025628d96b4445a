"""What a run computes. Firmware and gateware both take these numbers in their settings."""

from enum import IntEnum


class Job(IntEnum):
    SHARED_SECRET = 0
    PUBLIC_KEY = 1
    LADDER_X = 2  # SIDH's ladder alone
