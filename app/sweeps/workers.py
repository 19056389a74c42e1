"""Running a sweep's stacks: here, in a Slurm job, or in one process for each GPU or core."""

import logging
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack
from pathlib import Path

from ..extract.cores import process_pool, usable_cores
from ..extract.errors import InputError, log, some
from ..heads.core.training import Monitor
from ..system.progress import progress_bar
from . import folder
from .jobs import Job, Workload
from .plan import Plan
from .runner import Runner

_STEPS_WORTH_PROCESSES = 20_000  # About a minute of one core. A process takes seconds to start.
_MOST_IMAGES_A_PROCESS = 25_000  # Each process holds its task's features, and these take about 1 GB.
_MOST_CPU_PROCESSES = 4
_SECONDS_BETWEEN_LOOKS = 5
_STDERR = 2


class _StackProgress(Monitor):
    def __init__(self, show: Callable[[str], None]) -> None:
        self.show = show

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        if losses is not None:
            self.show(f"step {step}/{steps}")


def run_stacks(workload: Workload, stacks: Sequence[Sequence[Job]]) -> None:
    """Cached runs first, under one bar. Each end-to-end run then shows its own."""
    runner = Runner(workload.plan, workload.out)
    cached = [stack for stack in stacks if not stack[0].end_to_end]
    done = 0
    total = sum(map(len, cached))
    with progress_bar("Sweeping", "runs") as bar:
        for stack in cached:
            runner.run(stack, _StackProgress(lambda note: bar(done, total, note)))  # noqa: B023 (called in this turn)
            done += len(stack)
            bar(done, total, "")
    for stack in stacks:
        if stack[0].end_to_end:
            log.info("%s", stack[0])
            runner.run(stack, Monitor())


def run_share(plan: Plan, out: Path, stacks: list[list[str]]) -> None:
    """One Slurm job's or one GPU's stacks, less those that it finished before it was pre-empted."""
    workload = Workload(plan, out)
    saved = folder.saved_outcomes(out)
    jobs = {job.identity: job for job in workload.jobs}
    if not all(run in jobs for stack in stacks for run in stack):
        raise InputError("A method's code or the images changed while this job was queued. Run the sweep again.")
    missing = [[jobs[run] for run in stack if not workload.is_done(jobs[run], saved)] for stack in stacks]
    run_stacks(workload, [stack for stack in missing if stack])


def cpu_workers(workload: Workload, stacks: Sequence[Sequence[Job]]) -> list[str]:
    """A device for each process that is worth starting where there is no GPU.

    A stand-in's steps are too small for torch to share well among cores, so its stacks run side by side.
    """
    jobs = [job for stack in stacks for job in stack]
    if workload.plan.options.torch_device.type != "cpu" or any(job.end_to_end for job in jobs):
        return []
    steps = sum(vars(job.entry.experiment.settings)["steps"] for job in jobs if job.entry.experiment.has_stand_in)
    images = max((job.images for job in jobs), default=0)
    if steps < _STEPS_WORTH_PROCESSES or images > _MOST_IMAGES_A_PROCESS:
        return []
    return ["cpu"] * min(usable_cores(), _MOST_CPU_PROCESSES)


def dealt(stacks: Sequence[Sequence[Job]], hands: int) -> list[list[list[str]]]:
    """The identities of each hand's stacks. They are dealt in turn from the largest down, so the hands are alike."""

    def size(stack: Sequence[Job]) -> tuple[bool, int, int]:
        return stack[0].end_to_end, len(stack), len(stack[0].pair.target)

    named = [[job.identity for job in stack] for stack in sorted(stacks, key=size, reverse=True)]
    return [named[hand::hands] for hand in range(min(hands, len(named)))]


def run_on_cards(workload: Workload, cards: Sequence[str], stacks: Sequence[Sequence[Job]]) -> list[str]:
    """Deal the stacks out, one process to each card, and wait. Returns the failures' messages."""
    logs = workload.out / "logs"
    logs.mkdir(exist_ok=True)
    shares = dealt(stacks, len(cards))
    cards = cards[: len(shares)]
    log.info("Running in %d processes, on %s. Their logs are in %s.", len(cards), some(sorted(set(cards))), logs)
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cores() // len(cards)))
    jobs = [job for stack in stacks for job in stack]
    with ExitStack() as pools, progress_bar("Sweeping", "runs") as bar:
        log_files = {}
        for number, (card, share) in enumerate(zip(cards, shares, strict=True)):
            # A pool for each, because a pool ends all of its processes if one is killed.
            pool = pools.enter_context(process_pool(1, {"OMP_NUM_THREADS": threads}))
            file = logs / f"card-{number}.log"
            log_files[pool.submit(_run_logged, file, workload.plan.on(card), workload.out, share)] = file
        running = set(log_files)
        while running:
            running = wait(running, _SECONDS_BETWEEN_LOOKS).not_done
            saved = folder.saved_outcomes(workload.out)
            bar(sum(workload.is_done(job, saved) for job in jobs), len(jobs), "")
    return [f"A process failed; see {file}." for worker, file in log_files.items() if worker.exception()]


def _run_logged(log_file: Path, plan: Plan, out: Path, stacks: list[list[str]]) -> None:
    with log_file.open("wb") as file:
        os.dup2(file.fileno(), _STDERR)
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        run_share(plan, out, stacks)
    except Exception:
        traceback.print_exc()
        raise
