"""What a run does, block by block. It follows from the settings alone, never from a secret."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ladderlab.curves.settings import Region
from ladderlab.targets.computation import Job
from ladderlab.targets.fpga.graph import Block


class Setting(NamedTuple):
    """The settings that choose a script."""

    party: int  # 1 for SIDH's Bob
    job: Job
    rpc: bool
    blinding: bool
    masked: bool
    address: bool
    redundancy: bool
    region: Region  # the run stops in it


class Call(NamedTuple):
    block: Block
    repeats: int | Literal["factor"] = 1  # "factor": once for each byte of the blinding factor
    base: int = 0  # the stack's slot that the block takes for its first
    head: bool = False  # whether it begins a step; the run can stop only there


class Script(NamedTuple):
    setup: Sequence[Call]
    ladder: Sequence[Call]  # one step
    isogeny: Sequence[Call]
    finish: Sequence[Call]
    unwind: Sequence[Call]  # leaves the state as the result, if the run stops before the finish
