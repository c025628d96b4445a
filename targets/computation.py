"""What a run computes. Firmware and gateware both take these numbers as their `job` setting."""

from enum import IntEnum


class Computation(IntEnum):
    SHARED_SECRET = 0
    PUBLIC_KEY = 1
    LADDER_X = 2  # SIDH's ladder alone

    def __repr__(self) -> str:
        """Do not change this text: it is hashed into each FPGA design's digest."""
        return f"<Job.{self.name}: {self.value}>"
