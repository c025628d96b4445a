"""Trying a bench's instruments one by one, to find what is wrong."""
