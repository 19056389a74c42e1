"""A sweep as users call it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.cache import cache_path
from ..data.shards import extract_on_slurm
from ..extract.errors import InputError
from ..extract.locking import locked
from ..extract.store import Store, is_store
from ..heads.training import Monitor
from ..runs.finding_methods import search_path
from ..system.progress import progress_bar
from ..system.slurm import check_executor, run_jobs
from . import folder
from .jobs import Job, Workload
from .plan import Plan, read_plan

log = logging.getLogger("unida")


def sweep(
    plan: str | Path,
    out: str | Path,
    *,
    data: str | Path | None = None,
    recipe: str | None = None,
    end_to_end: bool = False,
    report: bool = True,
    device: str | None = None,
    executor: str = "local",
    jobs: int = 4,
    slurm: Mapping[str, str] | None = None,
) -> folder.Sweep:
    """Run what `out` lacks of a plan, and write its tables. As `unida sweep`."""
    check_executor(executor, jobs, slurm)
    mode = {name: value for name, value in (("recipe", recipe), ("end_to_end", end_to_end)) if value}
    out, base = Path(out).expanduser(), None if data is None else Path(data).expanduser()
    read = read_plan(Path(plan).expanduser(), base, mode, device)
    if executor == "slurm" and read.options.precision is None and not any(map(is_store, read.domains.values())):
        # The fastest precision differs between nodes, and they must all arrive at the same stores.
        read = replace(read, options=replace(read.options, precision="fp32"))
    workload = Workload(read, out)
    with locked(out):
        folder.claim(out)
        if executor == "slurm":
            _extract_on_slurm(workload, jobs, slurm)
        stacks = workload.stacks([run for run, outcome in folder.saved_outcomes(out).items() if "scores" in outcome])
        log.info("%d runs in the plan, %d to do.", len(workload.jobs), sum(map(len, stacks)))
        lost = []
        if executor == "slurm" and stacks:
            named = [[job.identity for job in stack] for stack in stacks]
            shares = [(workload.plan, out, named[start::jobs]) for start in range(min(jobs, len(named)))]
            lost = run_jobs(_run_share, shares, out / "logs", slurm, search_path)
        else:
            _run_stacks(workload, stacks)
        done = _conclude(workload, " ".join(lost))
        if report:
            done.report()
    return done


def _extract_on_slurm(workload: Workload, jobs: int, slurm: Mapping[str, str] | None) -> None:
    """Fill the cache through Slurm. Beside stores, images must inherit their provenance, and are extracted here."""
    if workload.views and not any(listed.store for listed in workload.listed.values()):
        provenance = replace(workload.plan.options, device="cpu").extractor().provenance
        for listed in workload.listed.values():
            store = cache_path(listed, provenance, workload.views)
            with suppress(InputError):  # What cannot be opened is made again.
                if Store(store).finished:
                    continue
            extract_on_slurm(listed.path, store, workload.plan.options, workload.views, jobs, slurm, overwrite=True)


class _StackProgress(Monitor):
    def __init__(self, show: Callable[[str], None]) -> None:
        self.show = show

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        if losses is not None:
            self.show(f"step {step}/{steps}")


def _run_stacks(workload: Workload, stacks: Sequence[Sequence[Job]]) -> None:
    """Cached runs first, under one bar. Each end-to-end run then shows its own."""

    def run(stack: Sequence[Job], monitor: Monitor) -> None:
        outcomes = workload.run(stack, monitor)
        folder.save_outcomes(workload.out, outcomes)
        for job in stack:
            if "error" in outcomes[job.identity]:
                log.warning("%s failed: %s", job, outcomes[job.identity]["error"])

    cached = [stack for stack in stacks if not stack[0].entry.experiment.end_to_end]
    done, total = 0, sum(map(len, cached))
    with progress_bar("Sweeping", "runs") as bar:
        for stack in cached:
            run(stack, _StackProgress(lambda note: bar(done, total, note)))  # noqa: B023 (called within this turn)
            done += len(stack)
            bar(done, total, "")
    for stack in stacks:
        if stack[0].entry.experiment.end_to_end:
            log.info("%s", stack[0])
            run(stack, Monitor())


def _run_share(plan: Plan, out: Path, stacks: list[list[str]]) -> None:
    """One Slurm job's stacks, less those that it finished before it was pre-empted."""
    workload, saved = Workload(plan, out), folder.saved_outcomes(out)
    jobs = {job.identity: job for job in workload.jobs}
    if not all(run in jobs for stack in stacks for run in stack):
        raise InputError("A method's code or the images changed while this job was queued. Run the sweep again.")
    missing = [[jobs[run] for run in stack if "scores" not in saved.get(run, {})] for stack in stacks]
    _run_stacks(workload, [stack for stack in missing if stack])


def _conclude(workload: Workload, why_lost: str) -> folder.Sweep:
    saved = folder.saved_outcomes(workload.out)
    outcomes: list[tuple[Job, dict[str, Any]]] = [(job, saved.get(job.identity, {})) for job in workload.jobs]
    rows = [job.row(outcome["scores"]) for job, outcome in outcomes if "scores" in outcome]
    failures = [f"{job}: {outcome.get('error', why_lost)}" for job, outcome in outcomes if "scores" not in outcome]
    return folder.conclude(workload.out, rows, failures)
