"""A serial port that is absent, or is unplugged and comes back."""

import os

import pytest

from ladderlab import InputError
from ladderlab.acquisition.boards.ports import SerialPort, Unplugged


def test_a_port_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match="ladderlab doctor"):
        SerialPort(str(tmp_path / "ttyACM0"), 115_200)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_device_that_goes_and_comes_back(tmp_path):
    def plug():
        ours, theirs = os.openpty()
        device.unlink(missing_ok=True)
        device.symlink_to(os.ttyname(theirs))
        os.close(theirs)
        return ours

    device = tmp_path / "ttyACM0"
    cable, port = plug(), SerialPort(str(device), 115_200)
    device.unlink()
    os.close(cable)
    for _ in range(2):
        with pytest.raises(Unplugged):
            port.read(1)
    cable = plug()
    port.write(b"back")
    assert os.read(cable, 4) == b"back"
    port.close()
    os.close(cable)
