"""Serve a virtual scope on loopback: as a raw socket, over LeCroy's VICP, or over VXI-11."""

import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from random import SystemRandom
from typing import Any, BinaryIO

from ladderlab import InputError
from ladderlab.acquisition.virtual.scopes.instrument import Instrument
from ladderlab.acquisition.virtual.server import Server
from ladderlab.acquisition.virtual.wiring import Cables, Faults

VICP_PORT = 1861
LINK_OPTIONS = "transport", "command_latency", "byte_latency"
WAVEFORM_BYTES = 300  # a longer reply is a waveform, not text


@dataclass
class Peer:
    """One connection. The faults "scope_timeout" and "scope_disconnect" strike waveforms."""

    instrument: Instrument
    connection: socket.socket
    stream: BinaryIO
    command_latency: float
    byte_latency: float
    doomed: bool = False

    def read(self, count: int) -> bytes:
        data = self.stream.read(count)
        if len(data) < count:
            raise ConnectionError
        return data

    def answer(self, message: bytes) -> bytes:
        began = time.perf_counter()
        reply = self.instrument.execute(message.decode("latin-1"))
        busy = self.command_latency + self.byte_latency * len(reply)
        if (left := began + busy - time.perf_counter()) > 0:
            time.sleep(left)
        if len(reply) > WAVEFORM_BYTES:
            self.doomed = self._strikes("scope_disconnect")
            if self._strikes("scope_timeout"):
                return b""
        return reply

    def send(self, data: bytes) -> None:
        if self.doomed and len(data) > WAVEFORM_BYTES:
            self.connection.sendall(data[: len(data) // 2])
            raise ConnectionError
        self.connection.sendall(data)

    def _strikes(self, name: str) -> bool:
        return name in self.instrument.faults.rates and self.instrument.faults.strikes(name)


def _raw(peer: Peer) -> None:
    for line in peer.stream:
        if reply := peer.answer(line):
            peer.send(reply)


def _vicp(peer: Peer) -> None:
    header, data_flag, clear_flag, end_flag = struct.Struct(">BBBxI"), 0x80, 0x10, 0x01
    message = b""
    while True:
        flags, _, sequence, length = header.unpack(peer.read(header.size))
        message = (b"" if flags & clear_flag else message) + peer.read(length)
        if flags & end_flag:
            reply, message = peer.answer(message), b""
            for at in range(0, len(reply), 1 << 16):  # a long response spans several blocks
                part = reply[at : at + (1 << 16)]
                flags = data_flag | (end_flag if at + len(part) == len(reply) else 0)
                peer.send(header.pack(flags, 1, sequence, len(part)) + part)


def _vxi11(peer: Peer) -> None:
    """The core channel, as ONC RPC calls without credentials, one fragment each."""
    create_link, write, read, clear = 10, 11, 12, 15
    timed_out, count_reached, end = 15, 1, 4
    message, output = b"", memoryview(b"")
    while True:
        call = peer.read(int.from_bytes(peer.read(4)) & 0x7FFFFFFF)
        xid, procedure = struct.unpack_from(">I16xI", call)
        arguments, result = call[40:], bytes(4)
        if procedure == create_link:
            result = struct.pack(">4I", 0, 1, 0, 1 << 20)
        elif procedure == write:
            flags, length = struct.unpack_from(">12x2I", arguments)
            message += arguments[20 : 20 + length]
            if flags & 8:  # the message ends, and what was not read of the last response is lost
                message, output = b"", memoryview(peer.answer(message))
            result = struct.pack(">2I", 0, length)
        elif procedure == read:
            (most,) = struct.unpack_from(">4xI", arguments)
            part, output = bytes(output[:most]), output[most:]
            status = (0, count_reached if output else end) if part else (timed_out, 0)
            result = struct.pack(">3I", *status, len(part)) + part + bytes(-len(part) % 4)
        elif procedure == clear:
            message, output = b"", memoryview(b"")
        peer.send(struct.pack(">3I16x", 0x80000000 | 24 + len(result), xid, 1) + result)


TRANSPORTS: dict[str, tuple[Callable[[Peer], None], str]] = {
    "socket": (_raw, "TCPIP::{}::{}::SOCKET"),
    "vicp": (_vicp, "VICP::{}::INSTR"),
    "vxi11": (_vxi11, "TCPIP::{},{}::INSTR"),  # naming the port skips the port mapper
}


def _listen(transport: str) -> socket.socket:
    if transport != "vicp":
        return socket.create_server(("127.0.0.1", 0))
    # VICP's port is fixed, so each twin takes its own loopback address. macOS has only the last.
    hosts = ["127.{}.{}.{}".format(*SystemRandom().sample(range(1, 255), 3)) for _ in range(8)]
    for host in (*hosts, "127.0.0.1"):
        with suppress(OSError):
            return socket.create_server((host, VICP_PORT))
    raise InputError(f"port {VICP_PORT} is not free on any loopback address")


@contextmanager
def hosted(
    instrument: Instrument,
    cables: Cables,
    transport: str = "socket",
    command_latency: float = 0,
    byte_latency: float = 0,
) -> Iterator[str]:
    """Plug `instrument` in, and yield its VISA address."""
    talk, address = TRANSPORTS[transport]

    def attend(connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            talk(Peer(instrument, connection, stream, command_latency, byte_latency))

    with closing(Server(_listen(transport), attend)) as server, cables.plugged(instrument.pulse):
        yield address.format(server.host, server.port)


def served(driver: str, twin: Callable[..., Instrument]) -> Callable[..., Any]:
    """Make the `serve` function of a twin's module. Options not in LINK_OPTIONS go to `twin`."""

    @contextmanager
    def serve(cables: Cables, faults: Faults, **options: Any) -> Iterator[dict[str, Any]]:
        link = {key: options.pop(key) for key in LINK_OPTIONS if key in options}
        instrument = twin(faults, **options)
        with hosted(instrument, cables, **link) as address:
            yield {"driver": driver, "address": address, **instrument.keys}

    return serve
