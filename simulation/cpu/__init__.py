"""The lockstep engine, with its memory, its paths and its labels."""
