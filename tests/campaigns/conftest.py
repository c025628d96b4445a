"""A small source of traces for the runner's tests: right answers, and a leak of the point."""

import numpy as np
import pytest

from ladderlab.campaigns.cluster import open_cluster
from ladderlab.campaigns.targets import Target
from ladderlab.tracesets.samplemap import SampleMap, Site, Span
from ladderlab.tracesets.source import TraceFormat

SAMPLES, TILE, LEAK = 40, 16, 25


class FakeSource:
    """Sample LEAK shows a bit of the ladder's state. `hook` sees the outputs last."""

    concurrent = True
    sample_map = SampleMap(
        (Span(0, "ladder", 0, "t1"), Span(20, "ladder", 1, "t8")),
        (Site(0x100, "umaal r0, r1, r2, r3", "mul<T>", "field.c", 12),),
        np.zeros(SAMPLES, np.uint32),
    )
    format = TraceFormat(SAMPLES, np.dtype(np.int16), (-32768, 32767), 1e6, 1e-3, 0.0)

    def __init__(self, plan, log, hook=None, image="a", batch_size=20, simulated=True):
        self.plan, self.log, self.hook = plan, log, hook
        self.batch_size, self.simulated = batch_size, simulated
        self.provenance = {"image_sha256": image}

    def capture(self, inputs, sink):
        plan, scheme = self.plan, self.plan.scheme
        traces, outputs = np.empty((len(inputs), SAMPLES), np.int16), []
        for row, trace in enumerate(traces):
            secret, point = inputs.secret[row].tobytes(), inputs.point[row].tobytes()
            randomness = inputs.randomness[row].tobytes()
            scale = scheme.decode_randomness(randomness, plan.protection).scale
            bits = scheme.ladder_bits(secret, point, randomness, plan.protection)
            state = scheme.ladder(scheme.field, point, bits[: plan.window.last], scale)
            outputs.append(list(scheme.field.encode_all(x for p in state for x in p)))
            # Noise this loud rounds in the sums of order 3, so their order shows.
            noise = np.random.default_rng([plan.noise_seed, inputs.first + row])
            trace[:] = noise.normal(0, 1000, SAMPLES)
            trace[LEAK] += 10_000 * (outputs[-1][0] % 2)
        for start in range(0, SAMPLES, TILE):
            sink(start, traces[:, start : start + TILE])
        outputs = np.array(outputs, np.uint8)
        self.log.extend((plan.name, inputs.first + row) for row in range(len(inputs)))
        if self.hook:
            self.hook(plan.name, inputs, outputs)
        return outputs


class Fake:
    """A `connect` for the runner. `log` lists every capture as (variant, trace)."""

    def __init__(self, **options):
        self.options, self.log = options, []

    def __call__(self, plan, progress):
        return Target(FakeSource(plan, self.log, **self.options), {"model": "a fake's model"})


@pytest.fixture
def fake():
    return Fake


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("ladderlab.campaigns.runner.write_report", lambda *_: None)


@pytest.fixture(scope="module")
def workers():
    with open_cluster("local:2") as cluster:
        cluster.client.wait_for_workers(2, timeout=300)
        yield cluster


@pytest.fixture
def small_shares(monkeypatch):
    monkeypatch.setattr("ladderlab.campaigns.engine.stored.SHARE_SAMPLES", 1)
    monkeypatch.setattr("ladderlab.campaigns.engine.stored.SHARE_TRACES", 500)
    monkeypatch.setattr("ladderlab.campaigns.engine.spread.SHARE_BATCHES", 2)
