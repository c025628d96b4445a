"""A [firmware] campaign: from a user's ELF to a verdict with source lines."""
