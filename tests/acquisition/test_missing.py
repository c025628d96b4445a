"""What is not installed, or not written, gets one line."""

import sys

import pytest

from ladderlab import InputError
from ladderlab.acquisition.boards import chipwhisperer
from ladderlab.acquisition.virtual import scopes
from ladderlab.acquisition.virtual.wiring import Cables, Faults
from ladderlab.campaigns import doctor


def test_a_driver_without_a_twin_is_refused_by_name(monkeypatch):
    monkeypatch.setitem(scopes.DRIVERS, "mine", "rigol:Rigol")
    refusal = pytest.raises(InputError, match=r"no virtual 'mine' scope; there are (?!.*mine)")
    with refusal, scopes.virtual_scope("mine", Cables(), Faults({})):
        pass


def test_the_chipwhisperer_extra_says_where_pip_can_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "chipwhisperer", None)
    with pytest.raises(InputError, match=r"\[chipwhisperer\].*Python 3\.11 or 3\.12"):
        chipwhisperer.library()


def test_the_doctor_never_asks_for_two_extras_that_conflict(monkeypatch):
    monkeypatch.setattr(doctor.metadata, "distributions", lambda name: [])
    others, alone = (finding.text for finding in doctor._extras())
    assert "scared" in others
    assert "chipwhisperer" not in others
    assert '".[chipwhisperer]"' in alone
