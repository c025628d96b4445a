"""The ways to reach an FPGA board's registers, and to load its bitstream."""

import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from pathlib import Path
from tempfile import TemporaryDirectory

from ladderlab import TargetError
from ladderlab.acquisition.boards.chipwhisperer import CaptureDevice
from ladderlab.acquisition.boards.fpga.ss2 import Ss2Link
from ladderlab.acquisition.polling import until
from ladderlab.targets.firmware.simpleserial import LinkError, Stream
from ladderlab.targets.fpga.boards.catalogue import FpgaBoard
from ladderlab.targets.fpga.registers import Register

_LOADER, _LOADER_SECONDS = "openFPGALoader", 120
_RETURN_SECONDS = 5.0  # for the system to offer the serial port again


class FpgaPort(ABC):
    """Access to a core's registers. A write to GO keeps the link quiet for `run_seconds`."""

    def __init__(self, board: FpgaBoard) -> None:
        self.board = board
        self.run_seconds = 0.0
        self.bitstream: bytes | None = None  # the last one that was loaded through this port

    @abstractmethod
    def read(self, register: int, size: int) -> bytes: ...

    def write(self, register: int, data: bytes) -> None:
        if register == Register.GO:
            self._run()
        else:
            self._write(register, data)

    @abstractmethod
    def _write(self, register: int, data: bytes) -> None: ...

    @abstractmethod
    def _run(self) -> None: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Raises Silence unless the FPGA is configured, has a clock, and answers."""

    @property
    def loads(self) -> bool:
        return False

    def load(self, bitstream: bytes) -> None:
        """Configure the FPGA, whatever it holds. No flash memory is written."""
        self.bitstream = None
        self._load(bitstream)
        self.bitstream = bitstream

    def _load(self, bitstream: bytes) -> None:
        raise TargetError(f"this port cannot load the {self.board.name}")


class SerialFpga(FpgaPort):
    def __init__(self, board: FpgaBoard, stream: Stream, timeout: float) -> None:
        super().__init__(board)
        self.link = Ss2Link(stream, timeout)

    def read(self, register: int, size: int) -> bytes:
        return self.link.read(register, size)

    def _write(self, register: int, data: bytes) -> None:
        self.link.write(register, data)

    def _run(self) -> None:
        self.link.write(Register.GO, b"\1")
        self._wait(self.run_seconds)

    def _wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def synchronize(self) -> None:
        self.link.synchronize()

    def load(self, bitstream: bytes) -> None:
        # Loading disturbs the line. A new link synchronizes before its first request.
        self.link = Ss2Link(self.link.stream, self.link.timeout)
        super().load(bitstream)


class Cw312Port(SerialFpga):
    """A CW312 FPGA board, reached through a ChipWhisperer's 20-pin cable."""

    def __init__(self, board: FpgaBoard, device: CaptureDevice, baud: int, timeout: float) -> None:
        device.set_clock(board.clock_hz)
        super().__init__(board, device.serial(baud), timeout)
        self._device = device

    @property
    def loads(self) -> bool:
        return self.board.family == "ice40" or self._device.is_husky  # only a Husky reads DONE

    def _load(self, bitstream: bytes) -> None:
        self._device.configure_fpga(bitstream, ice40=self.board.family == "ice40")


class Ulx3sPort(SerialFpga):
    """A ULX3S, reached through its FTDI chip, which is also its JTAG adapter."""

    @property
    def loads(self) -> bool:
        return shutil.which(_LOADER) is not None

    def _load(self, bitstream: bytes) -> None:
        if close := getattr(self.link.stream, "close", None):
            close()  # the loader takes the chip from the system's driver; the next use reopens it
        with TemporaryDirectory() as folder:
            path = Path(folder, "image.bit")
            path.write_bytes(bitstream)
            try:
                subprocess.run(
                    [shutil.which(_LOADER) or _LOADER, "-b", "ulx3s", str(path)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    encoding="utf-8",
                    errors="replace",
                    timeout=_LOADER_SECONDS,
                    check=True,
                )
            except subprocess.CalledProcessError as error:
                raise TargetError(f"{_LOADER} failed: {error.stdout.strip()[-500:]}") from None
            except (OSError, subprocess.TimeoutExpired) as error:
                raise TargetError(f"{_LOADER} failed: {error}") from None
        until(self._is_back, _RETURN_SECONDS)

    def _is_back(self) -> bool:
        try:
            self.link.stream.read(0)
        except LinkError:
            return False
        return True
