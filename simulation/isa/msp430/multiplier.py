"""The MSP430's MPY32, after chapter 5 of TI's SLAU367: all but signed sums, by absolute addresses.

A block is only ever entered at its start, so the mode and the time since the operands were written
are known when it is translated. Code that would race the real multiplier is therefore refused, on
every path that runs.
"""

from ladderlab.simulation.isa.microcode import HIDDEN, SINK, ZERO, Assembler, Kind, Unmodelled

_NAMES = """MPY MPYS MAC MACS OP2 RESLO RESHI SUMEXT MPY32L MPY32H MPYS32L MPYS32H MAC32L MAC32H
MACS32L MACS32H OP2L OP2H RES0 RES1 RES2 RES3 MPY32CTL0"""
PORTS = {0x4C0 + 2 * i: name for i, name in enumerate(_NAMES.split())}
_OLDER_PORTS = {0x130 + 2 * i: name for i, name in enumerate(_NAMES.split())}  # before the F5xx

# LOW and HIGH hold two result words each. HIGH_VOID is 1 from a 16 × 16 MAC to the next MPY: the
# guide does not say what the former leaves in RES2 and RES3.
OP1L, OP1H, OP2L, OP2H, LOW, HIGH, SUMEXT, HIGH_VOID = HIDDEN[:8]
_RESULTS = {"RES0": 0, "RESLO": 0, "RES1": 1, "RESHI": 1, "RES2": 2, "RES3": 3, "SUMEXT": 4}

# Section 5.2: by the operands' bits, the cycles until RES0 to RES3 and the carry are ready.
_AFTER_OP2L = {
    (16, 16): (3, 3, 4, 4, 3),
    (32, 16): (3, 5, 6, 7, 7),
    (16, 32): (3, 5, 6, 7, 7),
    (32, 32): (3, 8, 10, 11, 11),
}
_AFTER_OP2H = {16: (0, 3, 4, 4, 4), 32: (0, 3, 5, 6, 6)}
SOONEST_ACCESS = 3  # an absolute operand is read, at best, in an instruction's third cycle


class Multiplier:
    """What one block knows of the multiplier. Times are cycles from the block's start."""

    def __init__(self, older_ports: bool = False) -> None:
        self.ports = PORTS | _OLDER_PORTS if older_ports else PORTS
        self._mode: str | None = None
        self._op1_bits = 16
        self._awaits_op2h = False
        self._ready = [0] * 5
        self._high_is_sound = False

    def read(self, out: Assembler, d: int | None, address: int, time: int) -> int:
        name = self.ports[address]
        if name not in _RESULTS:
            raise Unmodelled(f"reading {name} is not modelled")
        index = _RESULTS[name]
        if self._awaits_op2h or time < self._ready[index]:
            raise Unmodelled(f"{name} is not ready")
        value = SUMEXT
        if index in (2, 3):
            self._require_high(out)
        if index < 4:
            kind, imm = (Kind.LSR, 16) if index % 2 else (Kind.AND, 0xFFFF)
            value = out.emit(kind, None, LOW + index // 2, imm=imm)
        return out.emit(Kind.TRANSFER, d, value, imm=address)

    def write(self, out: Assembler, value: int, address: int, time: int) -> None:
        name = self.ports[address]

        def transfer(d: int | None) -> int:
            return out.emit(Kind.TRANSFER, d, value, imm=address)

        if name == "OP2H":
            if not self._awaits_op2h:
                raise Unmodelled("OP2H must follow OP2L")
            delays = zip(self._ready, _AFTER_OP2H[self._op1_bits], strict=True)
            self._ready = [max(ready, time + delay) for ready, delay in delays]
            self._awaits_op2h = False
            transfer(OP2H)
            return self._multiply(out, 32)
        self.require_idle(time)
        if name in ("MPY", "MPYS", "MAC", "MPY32L", "MPYS32L", "MAC32L"):
            self._mode, self._op1_bits = name.removesuffix("32L"), 16
            transfer(OP1L)
        elif name in ("MPY32H", "MPYS32H", "MAC32H"):
            if name.removesuffix("32H") != self._mode:
                raise Unmodelled(f"{name} must follow {name[:-1]}L")
            self._op1_bits = 32
            transfer(OP1H)
        elif name in ("OP2", "OP2L"):
            if not self._mode:
                raise Unmodelled("the first operand must be written since the last jump")
            self._awaits_op2h = name == "OP2L"
            delays_low = _AFTER_OP2L[self._op1_bits, 32 if self._awaits_op2h else 16]
            if address in _OLDER_PORTS and delays_low == _AFTER_OP2L[16, 16]:
                delays_low = (3,) * 5  # libgcc goes on this soon, as the 16-bit multiplier allows
            self._ready = [time + delay for delay in delays_low]
            transfer(OP2L)
            if not self._awaits_op2h:
                self._multiply(out, 16)
        elif name.startswith("RES"):
            pair, half = divmod(_RESULTS[name], 2)
            other = out.emit(Kind.AND, None, LOW + pair, imm=0xFFFF_0000 >> 16 * half)
            out.emit(Kind.UMAAL, LOW + pair, transfer(None), imm=1 << 16 * half, c=other)
        else:
            raise Unmodelled(f"writing {name} is not modelled")
        return None

    def require_idle(self, time: int) -> None:
        """Changing an operand or a result spoils whatever is not ready (section 5.2.1)."""
        if self._awaits_op2h or time < max(self._ready):
            raise Unmodelled("the multiplier is still busy")

    def _require_high(self, out: Assembler) -> None:
        if not self._high_is_sound:
            out.emit(Kind.REFUSE_IF, SINK, c=HIGH_VOID)
            self._high_is_sound = True

    def _multiply(self, out: Assembler, op2_bits: int) -> None:
        a, b = (
            out.emit(Kind.UMAAL, None, high, imm=1 << 16, c=low) if bits == 32 else low
            for low, high, bits in ((OP1L, OP1H, self._op1_bits), (OP2L, OP2H, op2_bits))
        )
        if self._mode == "MPYS":
            a, b = out.sign_extend(None, a, self._op1_bits), out.sign_extend(None, b, op2_bits)
            out.emit(Kind.SMLAL, LOW, a, b, e=HIGH)
            out.emit(Kind.LSR, SUMEXT, out.emit(Kind.ASR, None, HIGH, imm=31), imm=16)
        elif self._mode == "MPY":
            out.emit(Kind.UMAAL, LOW, a, b, e=HIGH)
            out.move(SUMEXT)
        if self._mode != "MAC":
            if not self._high_is_sound:
                out.move(HIGH_VOID)
            self._high_is_sound = True
        elif self._op1_bits == op2_bits == 16:
            out.emit(Kind.UMAAL, LOW, a, b, c=LOW, e=SUMEXT)
            out.move(HIGH_VOID, imm=1)
            self._high_is_sound = False
        else:
            self._require_high(out)
            carry = out.temporary()
            out.emit(Kind.UMAAL, LOW, a, b, c=LOW, e=carry)
            out.emit(Kind.UMAAL, HIGH, HIGH, ZERO, 1, c=carry, e=SUMEXT)
