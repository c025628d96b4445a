import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.analysis.attacks import attack
from ladderlab.analysis.attacks.selection import LadderSelection
from ladderlab.analysis.cpa import correlate
from ladderlab.curves import scheme_named
from ladderlab.tracesets.files import open_traces

pytestmark = pytest.mark.whole  # scared compiles its kernels in every process


@pytest.fixture(scope="module")
def scared():
    return pytest.importorskip("scared")


@pytest.fixture(scope="module")
def ours(emulated):
    file = emulated("x25519", 5, 500)[1]
    return file, list(attack("cpa", file).values)


def test_its_cpa_and_ours_agree(scared, ours):
    (file, bits), scheme = ours, scheme_named("x25519")
    selection = LadderSelection(file, "t7", bits[:3], bits=2)
    theirs = scared.CPAAttack(
        selection_function=selection.attack(),
        model=selection.weight(),
        discriminant=scared.maxabs,
        precision="float64",
    )
    theirs.run(selection.container())
    traces = open_traces(file)
    expected = selection.attack().compute_expected_key(secret=traces.columns["secret"]()[0])
    assert theirs.scores.sum(axis=1).argmax() == 2 * bits[3] + bits[4] == expected

    def weights(point):
        t7 = [op for op in scheme.record(point.tobytes(), bits, None) if op.name == "t7"][-1]
        return [int(t7.value >> 32 * i & 0xFFFFFFFF).bit_count() for i in range(8)]

    samples = np.vstack(list(traces.batches()))[:, selection.frame]
    r = correlate(samples, np.array([weights(point) for point in traces.columns["point"]()])).r
    assert theirs.results[expected] == pytest.approx(r, abs=1e-6)


def test_its_mia_finds_the_bit(scared, ours):
    file, bits = ours
    selection = LadderSelection(file, "t14", bits[:4])
    mia = scared.MIAAttack(
        selection_function=selection.attack(),
        model=selection.weight(),
        discriminant=scared.maxabs,
        bins_number=12,
    )
    mia.run(selection.container())
    assert mia.scores.sum(axis=1).argmax() == bits[4]


def test_its_templates_find_the_bit(scared, ours, emulated):
    file, bits = ours
    known = LadderSelection(emulated("x25519", 5, 1000, test="null", seed=2)[1], "t14", [0] * 4)
    selection = LadderSelection(file, "t14", bits[:4])
    template = scared.TemplateDPAAttack(
        container_building=known.container(),
        reverse_selection_function=known.reverse(words=3),
        selection_function=selection.attack(words=3),
        model=known.weight_classes(),
        partitions=range(7),
    )
    template.build()
    template.run(selection.container())
    assert template.scores.argmax() == bits[4]


def test_an_unknown_operation_is_refused(ours):
    with pytest.raises(InputError, match="Choose from t1"):
        LadderSelection(ours[0], "t99")
