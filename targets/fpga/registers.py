"""The register map, which is the same on every board. docs/fpga.md explains it.

An address is register << 8 | byte, and byte 0 is the least significant.
"""

from enum import IntEnum, IntFlag

BYTE_BITS = 8
ADDRESS_BITS = 16
READ_LATENCY = 4  # cycles of the core from an address to its byte

# 0x2e and the types up to 4 are ChipWhisperer's own (cw305_aes_defines.v).
IDENTITY = 0x2E
CORE_TYPE = 0x4C
REVISION = 1
DIGEST_SIZE = 16


class Register(IntEnum):
    CLKSETTINGS = 0x00  # this and the next are the board's; the core ignores them
    USER_LED = 0x01
    CRYPT_TYPE = 0x02
    CRYPT_REV = 0x03
    IDENTIFY = 0x04
    GO = 0x05  # a write starts a run; reads 1 while busy
    STATUS = 0x06  # the `Error`s so far; a write clears them
    SETTINGS = 0x07
    CYCLES = 0x08  # of the last run, 4 bytes
    CORE = 0x09  # which core the other registers speak to
    DESIGN = 0x0A  # the digest of the design
    SCALAR = 0x10  # and one more for a second lane
    FACTOR = 0x12
    MASKS = 0x13
    OPERAND = 0x20  # and up: field elements, written
    RESULT = 0x40  # and up: field elements, read


class Error(IntFlag):
    RANGE = 1  # an operand is not below p
    LAMBDA = 2  # λ is 0
    BUSY = 4  # a write or a start came during a run, and was ignored
    FRAME = 8  # the board's link saw a broken frame
    SETTINGS = 16  # the settings ask what it cannot do, or scramble by 0; nothing was run
    REDUNDANCY = 32  # the two lanes disagree
    OPERANDS = 64  # some were not written since the settings or the last start; nothing was run


VOIDING = Error.RANGE | Error.LAMBDA | Error.REDUNDANCY  # then the results read as 0
REFUSING = Error.SETTINGS | Error.OPERANDS  # likewise, and no run began
