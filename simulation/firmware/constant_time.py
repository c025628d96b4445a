"""The constant-time check of an image, by taint tracking."""

from random import Random

from ladderlab import TargetError
from ladderlab.curves import Scheme
from ladderlab.curves.settings import Protection
from ladderlab.simulation.cpu.labels import RANDOMNESS, SECRET
from ladderlab.simulation.firmware.machine import Firmware
from ladderlab.targets.computation import Computation
from ladderlab.targets.firmware.image import Image
from ladderlab.targets.firmware.settings import REFUSALS, pack_settings
from ladderlab.tracesets.source import as_rows


def check_constant_time(
    image: Image,
    scheme: Scheme,
    protection: Protection,
    job: Computation = Computation.SHARED_SECRET,
) -> None:
    """Raise `Tainted` at a branch, predicate, division or address that could depend on the secret
    or the randomness. One run covers them all, since none of them can change the path.

    The address swap and scrambling exist to move addresses, and may. The status is public.
    """
    rng = Random(0)
    point = scheme.sample_points(rng, 1)[0]
    inputs = scheme.sample_secret(rng), point, scheme.sample_randomness(rng, protection)
    firmware = Firmware(image)
    firmware.load(pack_settings(scheme, protection, job=job), *(as_rows([x]) for x in inputs))

    machine = firmware.machine
    forbidden = SECRET if "scrambling" in protection else SECRET | RANDOMNESS
    machine.forbid(in_addresses=0 if protection.swap == "address" else forbidden)
    for name, label in ("lab_secret", SECRET), ("lab_randomness", RANDOMNESS):
        machine.label(*image.symbols[name], label)
    if status := int(firmware.run()[0]):
        raise TargetError(f"the firmware did not run: {REFUSALS[status]}")
