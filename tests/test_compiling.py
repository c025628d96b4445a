import logging

import numba
import pytest

from ladderlab import compiling


def test_a_compile_of_ours_is_announced_once_and_no_other(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ladderlab"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("ladderlab"), "propagate", False)
    caplog.set_level(logging.INFO, "ladderlab")
    compiling._say_once.cache_clear()
    compiling.announce_compiles()

    def compile_in(module):
        def identity(x):
            return x

        identity.__module__ = module
        return numba.njit(identity)(1)

    compile_in("scared.analysis")
    assert caplog.messages == []
    compile_in("ladderlab.analysis.kernels")
    compile_in("ladderlab.analysis.chisquare")
    assert caplog.messages == ["Compiling the statistics' loops, which later runs reuse"]


def double(x):
    return 2 * x


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_kernel_whose_cache_is_damaged_is_compiled_again(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def was_cached():
        kernel = compiling.kept(numba.njit(double))
        assert kernel(21) == 42
        return bool(kernel.stats.cache_hits)

    assert [was_cached(), was_cached()] == [False, True]
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:100])
    assert [was_cached(), was_cached()] == [False, True]
