"""A sweep as users call it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
from .dry_run import Rehearsal, estimate
from .estimate import Estimate
from .jobs import Job, Workload
from .keeping import Kept, checked_level
from .notes import identical_lines
from .plan import Plan, plan_as_given, read_plan
from .rows import without_folders
from .workers import cpu_workers, dealt, run_on_cards, run_share, run_stacks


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
    mode = {name: value for name, value in (("recipe", recipe), ("end_to_end", end_to_end)) if value}
    out = Path(out).expanduser()
    base = None if data is None else Path(data).expanduser()
    read = read_plan(plan_as_given(plan), base, mode, device, settings)
    options = replace(read.options, usual_preprocessing=folder.usual_preprocessing(out))
    cards = [] if on_slurm else every_card(device)
    precisions = _precisions_on_slurm(device, slurm) if on_slurm else _precisions_on(cards)
    read = replace(read, options=options, keep=checked_level(keep), precisions=precisions)
    if dry_run:
        return _dry_run(read, out, cards)

    workload = Workload(read.on("cpu") if on_slurm else read, out)  # A login node need have no GPU.
    with locked(out):
        folder.claim(out)
        if on_slurm:
            _extract_on_slurm(workload, device, jobs, slurm)
        stacks = _stacks_to_do(workload)
        lost = []
        cards = cards or cpu_workers(workload, stacks)
        if on_slurm and stacks:
            shares = [(read, out, share) for share in dealt(stacks, jobs)]
            lost = run_jobs(run_share, shares, out / "logs", slurm, search_path)
        elif min(len(cards), len(stacks)) > 1:
            lost = run_on_cards(workload, cards, stacks)
        else:
            run_stacks(workload, stacks)
        done = _conclude(workload, " ".join(lost))
        if report:
            done.report()
    return done


def _precisions_on_slurm(device: str | None, slurm: Mapping[str, str] | None) -> tuple[str, str]:
    """The fastest precision differs between nodes, and all must arrive at the same stores and the same runs."""
    on_gpus = device != "cpu" and (asks_for_gpus(slurm) or str(device).startswith("cuda"))
    return "fp32", "bf16" if on_gpus else "fp32"


def _precisions_on(cards: Sequence[str]) -> tuple[str | None, str | None]:
    """Likewise between the cards of one machine."""
    if len(cards) < 2:
        return None, None
    training = {training_precision(torch.device(card)) for card in cards}
    return fastest_precision(torch.device(cards[0])), "bf16" if training == {"bf16"} else "fp32"


def _dry_run(plan: Plan, out: Path, cards: Sequence[str]) -> Estimate:
    folder.require_usable(out)
    rehearsal = Rehearsal(plan, out)
    stacks = rehearsal.stacks(folder.saved_outcomes(out))
    return estimate(rehearsal, stacks, cards or cpu_workers(rehearsal, stacks))


def _stacks_to_do(workload: Workload) -> list[list[Job]]:
    saved = folder.saved_outcomes(workload.out)
    stacks = workload.stacks(saved)
    jobs = [job for stack in stacks for job in stack]
    log.info("%d runs in the plan, %d to do.", len(workload.jobs), len(jobs))
    if repeated := sum("scores" in saved.get(job.identity, {}) for job in jobs):
        log.info("%d of those have run before, without what is now to be kept or what the selection needs.", repeated)
    return stacks


def _extract_on_slurm(workload: Workload, device: str | None, jobs: int, slurm: Mapping[str, str] | None) -> None:
    """Fill the cache through Slurm. Beside stores, images must inherit their provenance, and are extracted here."""
    if any(listed.origin.store for listed in workload.listed.values()):
        return
    for (options, views), listed in itertools.product(workload.views.items(), workload.listed.values()):
        store = cache_path(listed, options.extractor().provenance, views)
        with suppress(InputError):  # What cannot be opened is made again.
            if Store(store).finished:
                continue
        own = replace(options, device=device)
        if not listed.origin.chosen:  # The plan's choice of labels is for another domain.
            own = replace(own, label_column=None, label_level=None)
        extract_on_slurm(listed.origin.path, store, own, views, jobs, slurm, overwrite=True, unlabelled=False)


def _conclude(workload: Workload, why_lost: str) -> folder.Sweep:
    saved = folder.saved_outcomes(workload.out)
    outcomes: list[tuple[Job, dict[str, Any]]] = [(job, saved.get(job.identity, {})) for job in workload.jobs]
    rows = [_row(workload, job, outcome) for job, outcome in outcomes if "scores" in outcome]
    failures = [f"{job}: {outcome.get('error', why_lost)}" for job, outcome in outcomes if "scores" not in outcome]
    _warn_as_the_runs_did(outcomes)
    for note in identical_lines(without_folders(rows)):
        log.warning("%s", note, extra=PASSING)  # The tables say it too.
    return folder.conclude(workload.out, rows, failures, noted_warnings())


def _row(workload: Workload, job: Job, outcome: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own criterion is worked out anew each time, since its code may have changed."""
    row = job.row(outcome, workload.plan, workload.out)
    selection = workload.plan.selection
    if selection.function and (candidate := Kept(workload.out, job.identity).read_candidate()):
        row["scores"] = row["scores"] | {selection.name: selection.own_value(candidate)}
    return row


def _warn_as_the_runs_did(outcomes: Sequence[tuple[Job, Mapping[str, Any]]]) -> None:
    """Once for each variant and kind of warning. Those that differ only in their figures are of one kind."""
    kinds = defaultdict(list)
    for job, outcome in outcomes:
        for warning in outcome.get("warnings", ()):
            kinds[job.entry.variant, re.sub(r"\d[\d.,]*", "", warning)].append((job, warning))
    for (job, warning), *others in kinds.values():
        more = f", and {counted(len(others), 'more run')} of this variant" if others else ""
        log.warning("%s%s: %s", job, more, warning)
