"""The firmware's C and assembly, the Python that builds it, and the reader of ELF files."""
