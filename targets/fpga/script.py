"""What a run does, block by block. It follows from the settings alone, never from a secret."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ladderlab.curves.settings import Region
from ladderlab.targets.computation import Computation
from ladderlab.targets.fpga.graph import Block


class Setting(NamedTuple):
    """The settings that choose a script."""

    party: int  # 1 for SIDH's Bob
    job: Computation
    rpc: bool
    blinding: bool
    masked: bool
    address: bool
    redundancy: bool
    region: Region  # the run stops in it


class BlockCall(NamedTuple):
    block: Block
    repeats: int | Literal["factor"] = 1  # "factor": once for each byte of the blinding factor
    base: int = 0  # the stack's slot that the block takes for its first
    head: bool = False  # whether it begins a step; the run can stop only there


class Script(NamedTuple):
    setup: Sequence[BlockCall]
    ladder: Sequence[BlockCall]  # one step
    isogeny: Sequence[BlockCall]
    finish: Sequence[BlockCall]
    unwind: Sequence[BlockCall]  # leaves the state as the result, if the run stops before `finish`
