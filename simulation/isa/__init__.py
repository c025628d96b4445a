"""The front ends, which translate each instruction set to micro-operations."""
