"""The host's side: the codec, and a client whose line misbehaves."""

from contextlib import suppress
from random import Random

import pytest

from ladderlab import InputError
from ladderlab.curves import scheme_named
from ladderlab.curves.settings import Protection, Window
from ladderlab.simulation.boards import EmulatedBoard
from ladderlab.targets.firmware.board_image import build_for_board
from ladderlab.targets.firmware.boards import BOARDS
from ladderlab.targets.firmware.client import Client, WrongFirmware
from ladderlab.targets.firmware.settings import pack_settings
from ladderlab.targets.firmware.simpleserial import (
    BadCrc,
    BadReply,
    Link,
    LinkError,
    Rejected,
    Silence,
    Status,
    crc8,
    decode_reply,
    encode_reply,
    encode_request,
)

X25519 = scheme_named("x25519")
RPC = Protection(frozenset({"rpc"}))
ACK = encode_reply("e", b"\0")


@pytest.fixture(scope="module")
def image():
    return build_for_board(X25519, BOARDS["cw308-stm32f3"])


def test_chipwhisperers_vectors():
    assert crc8(b"123456789") == 0xC3
    assert encode_request("v") == bytes.fromhex("02 76 01 02 79 00")
    assert encode_request("\1", 1, b"\xaa\0\xbb") == bytes.fromhex("05 01 01 03 AA 03 BB 32 00")
    assert bytes.fromhex("03 65 01 02 EB 00") == ACK


def test_a_frame_holds_249_bytes():
    for data in b"", bytes(249), b"\xff" * 249:
        frame = encode_reply("r", data)
        assert (decode_reply(frame), len(frame)) == (("r", data), len(data) + 5)
    with pytest.raises(InputError, match="at most 249"):
        encode_request("K", 0, bytes(250))


def test_no_flipped_bit_or_cut_passes():
    frame = encode_reply("r", bytes([0, 1, 2, 0, 0, 200, 7]))
    flips = (int.from_bytes(frame) ^ 1 << bit for bit in range(8 * len(frame)))
    cuts = [frame[:size] + b"\0" for size in range(len(frame) - 1)]
    for spoilt in [*(flip.to_bytes(len(frame)) for flip in flips), *cuts]:
        with pytest.raises(BadReply):
            decode_reply(spoilt)


class Line:
    """Between a client and a board. Its two hooks see each request, and each batch of replies."""

    def __init__(self, board):
        self.board, self.timeout, self.waiting = board, None, b""
        self.mend()

    def mend(self):
        self.to_board = self.to_host = lambda data: data

    def write(self, data):
        self.board.write(self.to_board(data))
        self.board.run()
        self.waiting += self.to_host(self.board.read(self.board.in_waiting))

    def read(self, size):
        data, self.waiting = self.waiting[:size], self.waiting[size:]
        return data


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (b"", Silence),
        (encode_reply("r", b"\3")[:-1], Silence),
        (encode_reply("r", b"\3"), Silence),
        (encode_reply("r", b"\3").replace(b"\3", b"\2") + ACK, BadCrc),
        (encode_reply("e", b"\2"), Rejected),
        (encode_reply("r", b"\3") + encode_reply("e", b"\x77"), Rejected),
        (ACK, BadReply),
        (encode_reply("r", b"\3") * 2 + ACK, BadReply),
        (b"\0" + ACK, BadReply),
        (b"\x55" * 1000, BadReply),
    ],
)
def test_each_bad_answer_has_its_error_and_the_link_recovers(image, answer, error):
    link = Link(line := Line(EmulatedBoard.of(image)))
    link.synchronize()
    line.to_host = lambda _: answer
    with pytest.raises(LinkError) as caught:
        link.ask("v")
    assert caught.type is error
    line.mend()
    assert link.ask("v") == b"\3"


def test_a_late_reply_is_not_taken_for_the_next(image):
    link, held = Link(line := Line(EmulatedBoard.of(image))), []
    link.synchronize()
    line.to_host = lambda data: held.append(data) or b""
    with pytest.raises(Silence):
        link.ask("E", data=b"old")
    line.mend()
    line.waiting = held[0]
    assert link.ask("E", data=b"new") == b"new"


def test_a_board_that_never_stops_talking_is_given_up(image):
    line = Line(EmulatedBoard.of(image))
    line.read = lambda size: b"\x55" * size
    with pytest.raises(Silence, match="baud rate"):
        Link(line).ask("v")


def test_a_reply_to_another_run_is_refused(image):
    client, heard = Client(line := Line(EmulatedBoard.of(image))), []
    client.configure(pack_settings(X25519, Protection(), Window()))
    client.load(bytes(32), b"\1" * 32, b"")
    line.to_host = lambda data: heard.append(data) or data
    client.start()
    client.finish(1)
    client.load(bytes(32), b"\2" * 32, b"")
    line.to_host = lambda _: heard[0]
    client.start()
    with pytest.raises(BadReply, match="another run"):
        client.finish(1)


def test_damage_that_a_frames_crc_misses_is_still_caught(image):
    client = Client(line := Line(EmulatedBoard.of(image)))
    client.configure(pack_settings(X25519, RPC, Window()))
    inputs = b"\1" * 32, b"\2" * 32, b"\3" * 32
    other = encode_request("R", 0, b"\4" * 32)
    line.to_board = lambda frame: other if frame[1:2] == b"R" else frame
    with pytest.raises(Rejected) as caught:
        client.exchange(*inputs, timeout=1)
    assert caught.value.status == Status.WRONG_CHECKSUM
    line.mend()
    line.to_host = lambda data: encode_reply("r", bytes(112)) + ACK if len(data) > 112 else data
    with pytest.raises(BadCrc, match="run's checksum"):
        client.exchange(*inputs, timeout=1)


def test_no_wrong_output_comes_through_a_noisy_line(image):
    rng, client = Random(3), Client(line := Line(EmulatedBoard.of(image)))
    client.configure(pack_settings(X25519, RPC, Window(), stop=False))

    def noise(data):
        at = rng.randrange(len(data) + 1)
        spoilt = [b"", data * 2, data[:at], data[:at] + rng.randbytes(1) + data[at + 1 :]]
        return rng.choice(spoilt) if rng.random() < 0.08 else data

    line.to_board = line.to_host = noise
    outputs = 0
    for point in X25519.sample_points(rng, 60):
        secret, randomness = X25519.sample_secret(rng), X25519.sample_randomness(rng, RPC)
        with suppress(LinkError):
            output = client.exchange(secret, point, randomness, 1)
            assert output == X25519.shared_secret(secret, point)
            outputs += 1
    assert 10 < outputs < 50


def test_the_client_refuses_steps_out_of_order(image):
    client = Client(EmulatedBoard.of(image))
    with pytest.raises(InputError, match="configured"):
        client.load(bytes(32), bytes(32), b"")
    client.configure(pack_settings(X25519, Protection(), Window()))
    client.exchange(bytes(32), bytes(32), b"", 1)
    with pytest.raises(InputError, match="anew"):
        client.start()
    with pytest.raises(InputError, match="no run"):
        client.finish(1)


def test_verify_refuses_any_other_image(image):
    client = Client(EmulatedBoard.of(image))
    client.verify("x25519", "cw308-stm32f3", image.sha256)
    with pytest.raises(WrongFirmware, match="runs x25519 for cw308-stm32f3, not kummer"):
        client.verify("kummer", "cw308-stm32f3", image.sha256)
    with pytest.raises(WrongFirmware, match=image.sha256):
        client.verify("x25519", "cw308-stm32f3", "0" * 64)


@pytest.mark.filterwarnings("ignore")
def test_chipwhisperers_own_library_talks_to_the_board(image):
    pytest.importorskip("chipwhisperer")
    from chipwhisperer.capture.targets.SimpleSerial2 import SimpleSerial2
    from chipwhisperer.capture.targets.simpleserial_readers._base import SimpleSerialTemplate

    board, written = EmulatedBoard.of(image), []

    class Port(SimpleSerialTemplate):
        def hardware_write(self, data):
            written.append(bytes(data))
            board.write(bytes(data))

        def hardware_read(self, count, timeout=250):
            return board.read(count)

        def hardware_inWaiting(self):
            board.run()
            return board.in_waiting

        def hardware_inWaitingTX(self):
            return 0

    target = SimpleSerial2()
    target.ser = Port()
    target.con(None)
    target.simpleserial_write("v", [])
    assert target.simpleserial_read("r", 1) == b"\3"
    assert b"".join(c["cmd"] for c in target.get_simpleserial_commands()) == b"vwIHESGQKPRXO"
    rng = Random(0)
    for size in 1, 2, 100, 248, 249:
        for data in bytes(size), b"\xff" * size, bytes(rng.choices(b"\0\1\xfe", k=size)):
            target.send_cmd("E", 0, data)
            assert written[-1] == encode_request("E", 0, data)
            assert target.simpleserial_read("r", size) == data
    target.send_cmd("?", 0, b"")
    assert target.simpleserial_wait_ack() == bytes([Status.UNKNOWN_COMMAND])
