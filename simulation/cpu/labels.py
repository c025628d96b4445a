"""The labels that taint tracking follows: a bit for each kind of input."""

SECRET, POINT, RANDOMNESS = 1, 2, 4


def label_names(labels: int) -> list[str]:
    names = {"secret": SECRET, "point": POINT, "randomness": RANDOMNESS}
    return [name for name, label in names.items() if labels & label]
