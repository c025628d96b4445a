"""The Cortex-M front ends."""
