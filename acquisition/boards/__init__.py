"""Board drivers: serial ports, the ChipWhisperer's target port, firmware runs and their timing."""
