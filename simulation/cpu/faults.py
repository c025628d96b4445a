"""Why a machine cannot go on. Each error names the instruction, with its address and line."""

from ladderlab import TargetError
from ladderlab.tracesets.samplemap import Site


class SiteError(TargetError):
    """Execution cannot go on at an instruction."""

    def __init__(self, what: str, site: Site) -> None:
        place = f"{site.address:#x}" + (f" in {site.function}" if site.function else "")
        line = f" ({site.file}:{site.line})" if site.file else ""
        super().__init__(f"{what}: `{site.instruction}` at {place}{line}")
        self.site = site


class Diverged(SiteError):
    """The lanes disagree on which instruction comes next, and the machine has no pilot."""


class Tainted(SiteError):
    """A branch, a predicate, a division or an address depends on tainted data."""


class UnknownInstruction(SiteError):
    """The instruction is invalid, missing from this CPU, or not modelled."""


class BadAccess(SiteError):
    """A read, a write or a jump where the memory does not allow it."""

    def __init__(self, what: str, site: Site, address: int) -> None:
        super().__init__(what, site)
        self.address = address


class StackOverflow(SiteError):
    """The stack pointer went below its floor."""


class InstructionLimit(SiteError):
    """The function did not return within its limit of instructions."""
