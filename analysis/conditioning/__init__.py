"""The conditioned view: traces without the variance that has nothing to do with the target.

`learning` finds the steps that a set needs, from a pilot of its traces and without their labels.
`conditioner` applies them. docs/conditioning.md describes both.
"""

FEWEST_TRACES = 16  # that the steps can be learnt from
