"""A sweep as users call it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..domains.cache import cache_path
from ..domains.shards import extract_on_slurm
from ..extract.errors import InputError, counted, log
from ..extract.files.writing import locked
from ..extract.stores.store import Store
from ..fitting.processes import started_by_torchrun
from ..methods.finding import search_path
from ..system.devices import every_card, fastest_precision, training_precision
from ..system.notes import PASSING, noted_warnings, noting_warnings
from ..system.slurm import asks_for_gpus, check_executor, run_jobs
from . import folder
from .dry_run import DryRunWorkload, estimate
from .estimate import Estimate
from .folder import Outcome
from .jobs import Job, Stack
from .keeping import Kept, checked_level
from .names import without_folders
from .notes import identical_predictions
from .plan import Plan, Precisions, read_plan
from .plan_keys import plan_as_given
from .workers import cpu_workers, divide_into_shares, run_in_processes, run_share, run_stacks
from .workload import Workload


@noting_warnings()
def sweep(
    plan: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    data: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    recipe: str | None = None,
    end_to_end: bool = False,
    keep: str | None = None,
    dry_run: bool = False,
    report: bool = True,
    device: str | None = None,
    executor: str = "local",
    jobs: int = 4,
    slurm: Mapping[str, str] | None = None,
) -> folder.Sweep | Estimate:
    """Run what `out` lacks of a plan, and write its tables. As `unida sweep`.

    The plan is a file, or a dictionary with what such a file holds. A dry run returns an estimate and writes nothing.
    """
    if started_by_torchrun():
        raise InputError("A sweep starts one process for each GPU by itself. Start unida without torchrun.")
    check_executor(executor, jobs, slurm)
    on_slurm = executor == "slurm"
    out = Path(out).expanduser()
    data = None if data is None else Path(data).expanduser()
    mode = {name: value for name, value in (("recipe", recipe), ("end_to_end", end_to_end)) if value}

    checked = read_plan(plan_as_given(plan), data, mode, device, settings)
    checked = checked.going_on_with(folder.usual_preprocessing(out))
    cards = [] if on_slurm else every_card(device)
    precisions = _precisions_on_slurm(device, slurm) if on_slurm else _precisions_on(cards)
    checked = replace(checked, keep=checked_level(keep), precisions=precisions)
    if dry_run:
        return _dry_run(checked, out, cards)

    workload = Workload(checked.on("cpu") if on_slurm else checked, out)  # A login node need have no GPU.
    with locked(out):
        folder.claim(out)
        if on_slurm:
            _extract_on_slurm(workload, device, jobs, slurm)
            worker_failures = _run_on_slurm(workload, checked, jobs, slurm)
        else:
            worker_failures = _run_on_this_machine(workload, cards)
        finished = _conclude(workload, worker_failures)
        if report:
            finished.report()
    return finished


def _precisions_on_slurm(device: str | None, slurm: Mapping[str, str] | None) -> Precisions:
    """The fastest precision differs between nodes, and all must arrive at the same stores and the same runs."""
    on_gpus = device != "cpu" and (asks_for_gpus(slurm) or str(device).startswith("cuda"))
    return Precisions(cached="fp32", end_to_end="bf16" if on_gpus else "fp32")


def _precisions_on(cards: Sequence[str]) -> Precisions:
    """The GPUs of one machine can differ too, and must also arrive at the same stores and the same runs."""
    if len(cards) < 2:
        return Precisions()
    all_have_bf16 = all(training_precision(torch.device(card)) == "bf16" for card in cards)
    fastest = fastest_precision(torch.device(cards[0]))
    return Precisions(cached=fastest, end_to_end="bf16" if all_have_bf16 else "fp32")


def _dry_run(plan: Plan, out: Path, cards: Sequence[str]) -> Estimate:
    folder.require_usable(out)
    workload = DryRunWorkload(plan, out)
    stacks = workload.stacks(folder.saved_outcomes(out))
    devices = cards or cpu_workers(workload, stacks)
    return estimate(workload, stacks, devices)


def _stacks_to_do(workload: Workload) -> list[Stack]:
    saved = folder.saved_outcomes(workload.out)
    stacks = workload.stacks(saved)
    jobs = [job for stack in stacks for job in stack]
    log.info("%d runs in the plan, %d to do.", len(workload.jobs), len(jobs))
    repeated = sum("scores" in saved.get(job.identity, {}) for job in jobs)
    if repeated:
        log.info("%d of those have run before, without what is now to be kept or what the selection needs.", repeated)
    return stacks


def _run_on_this_machine(workload: Workload, cards: Sequence[str]) -> list[str]:
    """Returns a message for each process that failed."""
    stacks = _stacks_to_do(workload)
    devices = cards or cpu_workers(workload, stacks)
    if len(devices) > 1 and len(stacks) > 1:
        return run_in_processes(workload, devices, stacks)
    run_stacks(workload, stacks)
    return []


def _run_on_slurm(workload: Workload, plan: Plan, jobs: int, slurm: Mapping[str, str] | None) -> list[str]:
    """Returns a message for each Slurm job that failed. `plan` has the nodes' device, and the workload's has not."""
    stacks = _stacks_to_do(workload)
    if not stacks:
        return []
    arguments = [(plan, workload.out, share) for share in divide_into_shares(stacks, jobs)]
    return run_jobs(run_share, arguments, workload.out / "logs", slurm, search_path)


def _extract_on_slurm(workload: Workload, device: str | None, jobs: int, slurm: Mapping[str, str] | None) -> None:
    """Fill the cache through Slurm. Beside stores, images must inherit their provenance, and are extracted here."""
    if any(images.origin.store for images in workload.listed):
        return
    for options, views in workload.views.items():
        for images in workload.listed:
            store = cache_path(images, options.extractor().provenance, views)
            if _is_finished(store):
                continue
            on_a_node = replace(options, device=device)
            if not images.origin.chosen:  # The plan's choice of labels is for another domain.
                on_a_node = replace(on_a_node, label_column=None, label_level=None)
            extract_on_slurm(images.origin.path, store, on_a_node, views, jobs, slurm, overwrite=True, unlabelled=False)


def _is_finished(store: Path) -> bool:
    try:
        return Store(store).finished
    except InputError:  # What cannot be opened is made again.
        return False


def _conclude(workload: Workload, worker_failures: Sequence[str]) -> folder.Sweep:
    """Gather the outcomes of all of the plan's runs, and write the sweep's record and its tables."""
    saved = folder.saved_outcomes(workload.out)
    rows = []
    failures = []
    for job in workload.jobs:
        outcome = saved.get(job.identity, {})
        if "scores" in outcome:
            rows.append(_row(workload, job, outcome))
        else:
            cause = outcome.get("error", " ".join(worker_failures))  # A worker that died has saved no error.
            failures.append(f"{job}: {cause}")

    _repeat_the_runs_warnings(workload.jobs, saved)
    for note in identical_predictions(without_folders(rows)):
        log.warning("%s", note, extra=PASSING)  # The tables say it too.
    return folder.conclude(workload.out, rows, failures, noted_warnings())


def _row(workload: Workload, job: Job, outcome: Outcome) -> dict[str, Any]:
    """The user's own criterion is worked out anew each time, since its code may have changed."""
    row = job.row(outcome, workload.plan, workload.out)
    selection = workload.plan.selection
    if selection.function:
        candidate = Kept(workload.out, job.identity).read_candidate()
        if candidate:
            row["scores"] = row["scores"] | {selection.name: selection.own_value(candidate)}
    return row


def _repeat_the_runs_warnings(jobs: Sequence[Job], saved: Mapping[str, Outcome]) -> None:
    """Warn once for each variant and kind of warning. Warnings that differ only in their figures are of one kind."""
    kinds = defaultdict(list)
    for job in jobs:
        for warning in saved.get(job.identity, {}).get("warnings", ()):
            without_figures = re.sub(r"\d[\d.,]*", "", warning)
            kinds[job.entry.variant, without_figures].append((job, warning))

    for (job, warning), *others in kinds.values():
        more = f", and {counted(len(others), 'more run')} of this variant" if others else ""
        log.warning("%s%s: %s", job, more, warning)
