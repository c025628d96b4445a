"""Work that cannot fit in memory is refused from the headers alone."""

import numpy as np
import pytest

from ladderlab import InputError
from ladderlab.analysis.attacks import Options
from ladderlab.campaigns.attack import attack_file
from ladderlab.campaigns.tvla import tvla
from ladderlab.tracesets import limits

from .stored import GROUPS, forbid_reading


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((10**9, 4), {}, "labelling 1,000,000,000 traces"),
        ((100, 10**7), {"preprocess": ["window:0,9000000", "align"]}, "9,000,000 samples"),
        ((100, 10**5), {"preprocess": ["align"], "bivariate": 1000}, "bivariate test"),
        ((100, 10**6), {"cluster": "local:2"}, "on 2 local workers"),
    ],
)
def test_a_test_too_large_is_refused_unread(tmp_path, monkeypatch, shape, options, message):
    np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", "i1", shape)
    np.save(tmp_path / "groups.npy", GROUPS[:100])
    monkeypatch.setattr(limits, "memory", lambda: 10**9)
    forbid_reading(monkeypatch)
    with pytest.raises(InputError, match=f"{message}.* of memory"):
        tvla(tmp_path / "sparse.npy", groups=str(tmp_path / "groups.npy"), **options)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("cpa", Options(preprocess=["segment:2"], facts={"scheme": "x25519"})),
        ("cluster", Options(rows_are_steps=True)),
    ],
)
def test_an_attack_too_large_is_refused_unread(tmp_path, monkeypatch, method, options):
    np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", "i1", (10**6, 100))
    monkeypatch.setattr(limits, "memory", lambda: 10**9)
    forbid_reading(monkeypatch)
    with pytest.raises(InputError, match=r"1,000,000 traces.* of memory"):
        attack_file(method, tmp_path / "sparse.npy", options)
