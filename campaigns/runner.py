"""Running a campaign, or going on with it, from its checks to its report."""

from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from ladderlab import InputError
from ladderlab.analysis.threads import usable_cores
from ladderlab.campaigns.attack import Attacked, run_attacks
from ladderlab.campaigns.cluster import Cluster, open_cluster
from ladderlab.campaigns.engine.folder import Folder, write_json
from ladderlab.campaigns.engine.plan import Plan
from ladderlab.campaigns.engine.variant import Job
from ladderlab.campaigns.outcome import Results
from ladderlab.campaigns.progress import Progress
from ladderlab.campaigns.report.junit import write_junit
from ladderlab.campaigns.report.page import write_report
from ladderlab.campaigns.spec.campaign import Campaign
from ladderlab.campaigns.spec.reader import load
from ladderlab.campaigns.targets import SHORTER_WINDOW, Connect, simulate
from ladderlab.tracesets.disk import check_room
from ladderlab.tracesets.limits import check_memory

RESULTS_VERSION = 1


def run(
    campaign: Campaign | str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    keep: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
    connect: Connect = simulate,
    bench: str | PathLike[str] | None = None,
    cluster: Cluster | str | None = None,
    replace: bool = False,
) -> Results:
    """Run a campaign, a campaign file or a shipped campaign into `out`, by default runs/NAME.

    What an earlier call finished in that folder is not done again. `keep` stores simulated traces
    too. `bench` is a bench file or "virtual"; its default folder is runs/NAME-BENCH. Without one,
    `connect` supplies each variant's source of traces. `cluster` is "local" or a Dask scheduler's
    address.

    A [firmware] campaign starts again when its ELF has changed or, with `replace`, when `out`
    holds another such campaign. The results that were there move to `out`/previous.
    """
    if not isinstance(campaign, Campaign):
        campaign = load(campaign)
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    progress = progress or Progress()
    if campaign.firmware and bench is not None:
        raise InputError("a [firmware] campaign runs only in the emulator, not on a bench")
    if replace and not campaign.firmware:
        raise InputError("--replace is for [firmware] campaigns, whose traces are quickly redone")
    if bench is not None:
        if cluster is not None:
            raise InputError("a bench captures on this computer: --cluster is for simulations")
        from ladderlab.acquisition.bench import Bench
        from ladderlab.campaigns.backends.bench import on_bench
        from ladderlab.campaigns.spec.bench_file import load_bench

        config = load_bench(bench)
        out = Path("runs", f"{campaign.name}-{config.name}") if out is None else out
        with Bench(config) as opened:  # it connects to nothing until the folder is ours
            return run(campaign, out, threads=threads, progress=progress, connect=on_bench(opened))
    folder = Folder(Path("runs", campaign.name) if out is None else Path(out), campaign, replace)
    with folder.locked(), open_cluster(cluster, progress) as workers:
        if campaign.firmware:
            from ladderlab.campaigns.backends.elf.backend import own_jobs  # it brings the emulator

            jobs = own_jobs(campaign, folder, keep, workers, progress)
        else:
            jobs = {
                plan.name: Job(plan, connect(plan, progress), folder, keep, workers, connect)
                for plan in (Plan(campaign, name) for name in campaign.variants)
            }
        _check_resources(list(jobs.values()), folder)
        folder.claim({name: job.origin for name, job in jobs.items()})
        outcomes = {
            name: job.run(threads or usable_cores(), progress) for name, job in jobs.items()
        }
        attacks = {
            name: _attack(campaign, name, folder, connect, progress, workers)
            for name in (outcomes if campaign.attacks else ())
            if folder.traces(name).exists()  # a timing leak leaves none
        }
        for name, attacked in attacks.items():
            outcomes[name].summary["attacks"] = attacked.summaries
        results = Results(campaign, folder.path, outcomes)
        write_json(folder.results, _as_json(results))
        write_junit(results, folder.junit)
        write_report(results, folder, {name: done.figures for name, done in attacks.items()})
    return results


def _attack(
    campaign: Campaign,
    variant: str,
    folder: Folder,
    connect: Connect,
    progress: Progress,
    workers: Cluster | None,
) -> Attacked:
    def capture(profiling: Campaign) -> Path:
        out = folder.profile(variant)
        return run(
            profiling, out, keep=True, progress=progress, connect=connect, cluster=workers
        ).folder

    file = folder.traces(variant)
    return run_attacks(
        campaign,
        variant,
        file,
        capture=capture,
        connect=connect,
        progress=progress,
        cluster=workers,
    )


def _as_json(results: Results) -> dict[str, Any]:
    return {
        "format_version": RESULTS_VERSION,
        "ladderlab": version("ladderlab"),
        "campaign": results.campaign.settings(),
        "unmet": results.unmet,
        "variants": {name: outcome.summary for name, outcome in results.variants.items()},
    }


def _check_resources(jobs: list[Job], folder: Folder) -> None:
    sums = max(job.sums_size for job in jobs)
    samples = [job.source.format.samples for job in jobs]
    if sums:  # each variant's t, trace and map stay for the report
        held = sum(samples) * (9 * folder.campaign.order + 8)
        check_memory(f"testing {max(samples):,} samples a trace", sums + held, SHORTER_WINDOW)
    # A checkpoint lies beside the one that it replaces for a moment.
    check_room(folder.path, sums + sum(job.disk_needed() for job in jobs))
