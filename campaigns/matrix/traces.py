"""The traces behind a cell of the matrix. They stay in memory, and are made as they are needed."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ladderlab.analysis import Assessment
from ladderlab.campaigns.engine.checked import capture_checked
from ladderlab.campaigns.engine.coverage import coverage
from ladderlab.campaigns.engine.plan import Plan, columns_of
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.targets import Connect
from ladderlab.tracesets.limits import check_memory
from ladderlab.tracesets.source import Rows
from ladderlab.tracesets.traceset import TraceSet


class HeldTraces:
    """The first traces of one plan, which all attacks on it share."""

    def __init__(self, plan: Plan, connect: Connect, progress: Progress) -> None:
        self.plan, self.target = plan, connect(plan, progress)
        self.source = self.target.source
        self._batches: list[NDArray[Any]] = []
        self._columns: list[dict[str, Rows]] = []
        self._attributes: dict[str, Any] | None = None

    def capture(self, first: int, count: int) -> tuple[NDArray[Any], dict[str, Rows]]:
        """Traces whose outputs have passed the check, and their inputs."""
        _, inputs = self.plan.draw(first, count)
        return capture_checked(self.plan, self.source, inputs), columns_of(inputs)

    def first(self, count: int) -> TraceSet:
        """As the runner would have stored them."""
        form, total = self.source.format, self.plan.campaign.traces
        what = f"holding {count:,} traces of {form.samples:,} samples"
        check_memory(what, count * form.samples * form.dtype.itemsize, "attack fewer bits")
        while (held := sum(map(len, self._batches))) < count:
            traces, columns = self.capture(held, min(self.source.batch_size, total - held))
            self._batches.append(traces)
            self._columns.append(columns)

        def read(rows: int) -> Iterator[NDArray[Any]]:
            left = count
            for batch in self._batches:
                for start in range(0, min(left, len(batch)), rows):
                    yield batch[start : min(start + rows, left)]
                left -= len(batch)

        def column(name: str) -> Rows:
            return np.vstack([columns[name] for columns in self._columns])[:count]

        campaign = self.plan.campaign
        return TraceSet(
            Path(f"{self.plan.name}-{campaign.test}-{campaign.seed}"),
            "memory",
            count,
            form.samples,
            form.dtype,
            read,
            {name: partial(column, name) for name in self._columns[0]},
            self.attributes,
            self.source.sample_map,
        )

    @property
    def attributes(self) -> Mapping[str, Any]:
        if self._attributes is None:
            plan, campaign = self.plan, self.plan.campaign
            self._attributes = {
                "scheme": campaign.scheme,
                "variant": plan.name,
                "campaign": campaign.identity(),
                "coverage": coverage(plan),
                "simulated": self.source.simulated,
                "rails": self.source.format.rails,
                **self.target.facts,
            }
            if campaign.test == "attack":
                self._attributes["public_key"] = plan.scheme.public_key(plan.secret).hex()
        return self._attributes


def first_leak(held: HeldTraces, counts: list[int]) -> tuple[int | None, dict[str, Any]]:
    """The first of the rising counts at which the t-test finds a leak, and that test's summary.

    Each count is a planned test of its own, and they share the campaign's α.
    """
    plan, source = held.plan, held.source
    form, groups, alpha = source.format, plan.groups(), plan.campaign.alpha / len(counts)
    tests = {
        n: Assessment(groups[:n], form.samples, form.dtype, 1, alpha, form.rails) for n in counts
    }
    for first in range(0, counts[-1], source.batch_size):
        traces, _ = held.capture(first, min(source.batch_size, counts[-1] - first))
        for count, test in list(tests.items()):
            test.update(first, 0, traces[: count - first])
            if count <= first + len(traces):
                summary = tests.pop(count).result(exact=True).summary(source.sample_map, limit=1)
                if summary["verdict"] == "leak":
                    return count, summary
    return None, summary
