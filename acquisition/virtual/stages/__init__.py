"""Simulated GRBL and Marlin controllers, and the carriage that they move."""
