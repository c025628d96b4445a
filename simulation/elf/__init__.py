"""A function of the user's own firmware: how it is called, and the traces of its window."""
