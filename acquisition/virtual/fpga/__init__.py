"""The twins of the FPGA boards, which simulate their RTL."""
