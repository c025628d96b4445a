"""The runs that are stored in `earlier/`, as each release left them. Never make those again.

To add a release's, run this file with that release's Python and the archive's name.
"""

import runpy
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ladderlab.campaigns import load, run
from ladderlab.campaigns.progress import Progress

CAMPAIGN = load("x25519-rpc", traces=120, variants={"a": {"countermeasures": ["rpc"]}})
FIRMWARE = load("x25519-rpc", traces=190, steps=[2, 3], operations=["t1"], variants={"a": {}})


def wild(connect):
    """A measured source with one wild value, which release 0.1.0 did not notice."""

    def spoiled(plan, progress):
        target = connect(plan, progress)
        source, capture = target.source, target.source.capture

        def with_glitch(inputs, sink):
            def tile(sample, values):
                values //= 100
                if inputs.first == sample == 0:
                    values[3, 5] = np.int16(9000)
                sink(sample, values)

            return capture(inputs, tile)

        source.capture = with_glitch
        return replace(target, source=source)

    return spoiled


def cases(fake):
    """By name: the campaign, and the options of `run`."""
    return {
        "sums": (CAMPAIGN, {"connect": fake()}),
        "kept": (CAMPAIGN, {"connect": fake(), "keep": True}),
        "wild": (CAMPAIGN, {"connect": wild(fake(simulated=False))}),
        "firmware": (FIRMWARE, {}),
    }


class Interrupt(Progress):
    def advance(self, task, done, total):
        if done >= 60:
            raise KeyboardInterrupt


if __name__ == "__main__":
    fake = runpy.run_path(str(Path(__file__).with_name("conftest.py")))["Fake"]
    run_module = sys.modules[run.__module__]
    run_module.write_report = lambda *_: None
    for name, module in list(sys.modules.items()):
        if name.startswith("ladderlab") and hasattr(module, "CHECKPOINT_SECONDS"):
            module.CHECKPOINT_SECONDS = 0
    with TemporaryDirectory() as folder:
        for name, (campaign, options) in cases(fake).items():
            run(campaign, Path(folder, "finished", name), **options)
            with suppress(KeyboardInterrupt):
                run(campaign, Path(folder, "interrupted", name), progress=Interrupt(), **options)
        shutil.make_archive(sys.argv[1], "xztar", folder)
