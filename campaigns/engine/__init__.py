"""Carrying out a campaign: its plan of inputs, its executors and its run folder."""
