"""Run as a script: PACKAGE FUNCTION ARGUMENT... starts a YoWASP tool with a deeper stack.

Yosys walks logic by recursion, and SIDH's carry chains are too long for Wasmtime's default.
"""

import sys
import threading
from importlib import import_module

import wasmtime

_STACK = 2 << 20  # bytes; Wasmtime allows no more than its stack for asynchronous calls


class _Config(wasmtime.Config):
    def __init__(self) -> None:
        super().__init__()
        self.max_wasm_stack = _STACK


if __name__ == "__main__":
    wasmtime.Config = _Config  # type: ignore[misc]  # YoWASP has no setting for it
    threading.stack_size(8 * _STACK)
    package, function, *arguments = sys.argv[1:]
    sys.exit(getattr(import_module(package), function)(arguments))
