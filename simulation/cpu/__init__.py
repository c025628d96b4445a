"""The lockstep emulator: it runs one program on 64 inputs at once, each in its own lane."""
