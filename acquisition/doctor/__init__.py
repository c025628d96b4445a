"""The checks of `ladderlab doctor`: this computer's devices, and each instrument of a bench."""
