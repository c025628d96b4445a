"""Our own firmware in the emulator, as a source of traces."""
