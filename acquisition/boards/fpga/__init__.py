"""FPGA boards: their bridges, loading a bitstream, and running a design."""
