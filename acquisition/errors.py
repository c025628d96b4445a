"""Errors that the drivers of both boards and scopes raise."""

from ladderlab import InputError


class MissingDriver(InputError):
    """An extra or a vendor's library does not load. The message says what to install."""
