"""Reaching a board, and running firmware or a design on it."""
