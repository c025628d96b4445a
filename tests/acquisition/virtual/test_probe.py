"""The virtual probe's bandwidth, and its signal across the die."""

import numpy as np
import pytest

from ladderlab.acquisition.config import VirtualConfig
from ladderlab.acquisition.virtual.probe import ProbePulse, coupling


def test_the_probe_has_one_pole_at_any_sample_rate():
    model = VirtualConfig(noise=0.0, jitter=0.0, bandwidth=1e5)
    pulse = ProbePulse(1e-4, np.full(100, 50, np.float32), 10.0, 1e6, 1.0, 0.0, model, 0)
    for rate in 3e5, 7e6:
        times = np.arange(int(5e-5 * rate)) / rate - 1e-5
        step = 40e-3 * (1 - np.exp(-2 * np.pi * 1e5 * np.maximum(times, 0)))
        volts = pulse.volts(-1e-5, rate, len(times))
        np.testing.assert_allclose(volts - volts[0], step, atol=1e-6)


def test_the_signal_is_strongest_low_over_the_hot_spot():
    model = VirtualConfig(hot_spot=[1.0, 2.0], spot_size=0.5)
    assert coupling(model, (1, 2, 0)) == 1 > coupling(model, (1, 2, 1))
    assert coupling(model, (1.5, 2, 0)) == pytest.approx(np.exp(-0.5))
