"""The kinds of target. All that a run does differently for one of them is here."""
