import subprocess
import sys
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    "name", ["analysis", "campaigns", "campaigns.explore", "campaigns.scan", "tracesets"]
)
def test_a_package_has_and_lists_each_of_its_public_names(name):
    package = import_module(f"ladderlab.{name}")
    assert [getattr(package, each).__name__ for each in package.__all__] == package.__all__
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "absent")


def test_a_simulated_run_loads_no_drivers():
    code = (
        "import sys, ladderlab.campaigns.runner;"
        "assert not {'ladderlab.acquisition', 'scipy.signal', 'amaranth'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
