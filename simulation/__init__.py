"""Simulated targets. `cpu` and `isa` are the emulator; `firmware`, `elf`, `boards` and `rtl` each
run one kind of target; `models` and `scope` turn its activity into samples."""
