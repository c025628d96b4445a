"""Each line of each registers.h, against the vendor's description of the chip.

The descriptions keep their vendors' licences, so they come from packages: the dependency group
`vendors`, and Debian's msp430mcu.
"""

import re
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ladderlab.targets.firmware.boards import BOARDS
from ladderlab.targets.firmware.build import FOLDER

SVD_FILES = {
    "cw308-stm32f3": "STMicro/STM32F303x.svd",
    "cw308-stm32f4": "STMicro/STM32F40x.svd",
    "cw312-sam4s": "Atmel/ATSAM4S8B.svd",
    "frdm-k64f": "Freescale/MK64F12.svd",
}
TI_HEADER = Path("/usr/msp430/include/msp430fr5969.h")


def svd_root(board):
    package = find_spec("cmsis_svd")
    path = package and Path(package.origin).parent / "data" / SVD_FILES[board]
    if not path or not path.exists():
        pytest.skip("needs cmsis-svd 0.4")
    return ElementTree.parse(path).getroot()


def from_svd(root):
    """Registers as ("register", address, bits) and fields as ("field", lowest bit, width)."""
    peripherals = {p.findtext("name"): p for p in root.iter("peripheral")}
    found = {}
    for name, peripheral in peripherals.items():
        base = int(peripheral.findtext("baseAddress"), 0)
        for register in peripherals.get(peripheral.get("derivedFrom"), peripheral).iter("register"):
            full = f"{name}_{register.findtext('name').removeprefix(name + '_')}".upper()
            address = base + int(register.findtext("addressOffset"), 0)
            found[full] = "register", address, int(register.findtext("size") or "32", 0)
            for field in register.iter("field"):
                place = int(field.findtext("bitOffset")), int(field.findtext("bitWidth"))
                found[f"{full}_{field.findtext('name')}"] = "field", *place
    for name in "RCC_CFGR_SW", "RCC_CFGR_SWS":  # the STM32F4's file has them bit by bit
        if f"{name}0" in found:
            assert found[f"{name}1"][1] == found[f"{name}0"][1] + 1
            found[name] = "field", found[f"{name}0"][1], 2
    return found


def from_ti_header():
    if not TI_HEADER.exists():
        pytest.skip("needs Debian's msp430mcu")
    text = TI_HEADER.read_text(encoding="latin-1")
    numbers = {k: int(v, 0) for k, v in re.findall(r"#define (\w+)\s+\(?(0x\w+)", text)}
    found = {name: ("value", value) for name, value in numbers.items()}
    for kind, name, base, offset in re.findall(r"sfr([bw])\((\w+) *, *(\w+)(\+1)?\)", text):
        if base in numbers:
            found[name] = "register", numbers[base] + bool(offset), 8 if kind == "b" else 16
    for name, other in re.findall(r"#define (\w+)\s+\((P[A-J]\w+_[LH])\)", text):
        found[name] = found.get(other)
    return found


def ours(board):
    text, defined = (FOLDER / "ports" / board / "registers.h").read_text(), {}
    for name, body in re.findall(r"^#define (\w+)(?:\(x\))? +(.*)$", text, re.MULTILINE):
        if match := re.fullmatch(r"REG(\d+)\((\w+)\)", body):
            defined[name] = "register", int(match[2], 0), int(match[1])
        elif match := re.fullmatch(r"BIT\((\d+)\)|FIELD\(x, (\d+), (\d+)\)", body):
            defined[name] = "field", int(match[1] or match[2]), int(match[3] or 1)
        else:
            defined[name] = "value", int(body, 0)
    assert len(defined) == text.count("#define")
    return defined


@pytest.mark.parametrize("board", BOARDS)
def test_every_register_and_field_is_the_vendors(board):
    vendors = from_svd(svd_root(board)) if board in SVD_FILES else from_ti_header()
    defined = ours(board)
    assert defined == {name: vendors.get(name) for name in defined}


def test_no_port_has_a_register_that_escapes_the_check():
    for path in (FOLDER / "ports").rglob("*.c"):
        assert not re.search(r"REG\d+\(", path.read_text()), path


def test_the_k64fs_guard_means_unsecured_and_erasable():
    ((_, start, value),) = BOARDS["frdm-k64f"].guards
    root = svd_root("frdm-k64f")
    (block,) = (p for p in root.iter("peripheral") if p.findtext("name") == "FTFE_FlashConfig")
    assert int(block.findtext("baseAddress"), 0) == start
    meanings = {}
    for register in block.iter("register"):
        byte = value[int(register.findtext("addressOffset"), 0)]
        if register.findtext("name") != "FSEC":
            assert byte == int(register.findtext("resetValue"), 0)
        for field in register.iter("field"):
            low, width = int(field.findtext("bitOffset")), int(field.findtext("bitWidth"))
            for choice in field.iter("enumeratedValue"):
                if int(choice.findtext("value")[1:], 2) == byte >> low & (1 << width) - 1:
                    meanings[field.findtext("name")] = choice.findtext("description")
    assert meanings["SEC"].endswith(" unsecure")
    assert meanings["MEEN"].endswith(" enabled")
