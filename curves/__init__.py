"""Reference mathematics, and what defines each scheme."""

from ladderlab import InputError, unknown
from ladderlab.curves.kummer import Kummer
from ladderlab.curves.scheme import Scheme
from ladderlab.curves.sidh import PRIMES, Sidh
from ladderlab.curves.x25519 import X25519

__all__ = ["SCHEMES", "Scheme", "scheme_named"]

_ALL = (X25519(), Kummer(), *(Sidh(prime, alice) for prime in PRIMES for alice in (True, False)))
SCHEMES = tuple(scheme.name for scheme in _ALL)


def scheme_named(name: str) -> Scheme:
    if name not in SCHEMES:
        raise InputError(unknown("scheme", name, SCHEMES))
    return _ALL[SCHEMES.index(name)]
