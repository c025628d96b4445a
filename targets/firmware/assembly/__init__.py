"""Generators of the unrolled field arithmetic, one package for each CPU."""
