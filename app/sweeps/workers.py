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
from .jobs import Stack
from .plan import Plan
from .runner import Runner
from .workload import Workload

_STEPS_WORTH_PROCESSES = 20_000  # About a minute of one core. A process takes seconds to start.
_MOST_IMAGES_A_PROCESS = 25_000  # Each process holds its task's features, and these take about 1 GB.
_MOST_CPU_PROCESSES = 4  # Each one more takes that memory again.
_SECONDS_BETWEEN_UPDATES = 5  # Each update of the progress bar reads every saved outcome.
_STDERR = 2

Share = list[list[str]]  # The stacks of one process or Slurm job, each as the identities of its runs.


class _SweepProgress(Monitor):
    """Shows how many runs are done, and beside that the step of the stack that is training."""

    def __init__(self, bar: Callable[[int, int, str], None], runs: int) -> None:
        self.bar = bar
        self.runs = runs
        self.done = 0

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        if losses is not None:
            self.bar(self.done, self.runs, f"step {step}/{steps}")

    def count_done(self, stack: Stack) -> None:
        self.done += len(stack)
        self.bar(self.done, self.runs, "")


def run_stacks(workload: Workload, stacks: Sequence[Stack]) -> None:
    """Run the stacks in this process. The cached ones come first, under one bar. Each end-to-end run has its own."""
    runner = Runner(workload.plan, workload.out)
    cached = [stack for stack in stacks if not stack[0].end_to_end]
    end_to_end = [stack for stack in stacks if stack[0].end_to_end]

    with progress_bar("Sweeping", "runs") as bar:
        progress = _SweepProgress(bar, runs=sum(map(len, cached)))
        for stack in cached:
            runner.run(stack, progress)
            progress.count_done(stack)
    for stack in end_to_end:
        log.info("%s", stack[0])
        runner.run(stack, Monitor())


def run_share(plan: Plan, out: Path, share: Share) -> None:
    """Run the stacks of one Slurm job or one process, less the runs that it finished before it was pre-empted."""
    workload = Workload(plan, out)
    saved = folder.saved_outcomes(out)
    jobs = {job.identity: job for job in workload.jobs}
    if not all(identity in jobs for stack in share for identity in stack):
        raise InputError("A method's code or the images changed while this job was queued. Run the sweep again.")

    stacks = []
    for identities in share:
        missing = [jobs[identity] for identity in identities if not workload.is_done(jobs[identity], saved)]
        if missing:
            stacks.append(missing)
    run_stacks(workload, stacks)


def cpu_workers(workload: Workload, stacks: Sequence[Stack]) -> list[str]:
    """A device for each process that is worth starting where there is no GPU.

    A stand-in's steps are too small for torch to share well among cores, so its stacks run side by side.
    """
    jobs = [job for stack in stacks for job in stack]
    if workload.plan.options.torch_device.type != "cpu" or any(job.end_to_end for job in jobs):
        return []
    steps = sum(vars(job.experiment.settings)["steps"] for job in jobs if job.experiment.has_stand_in)
    images = max((job.images for job in jobs), default=0)
    if steps < _STEPS_WORTH_PROCESSES or images > _MOST_IMAGES_A_PROCESS:
        return []
    return ["cpu"] * min(usable_cores(), _MOST_CPU_PROCESSES)


def divide_into_shares(stacks: Sequence[Stack], workers: int) -> list[Share]:
    """The workers take a stack in turn, from the largest down, so that their shares take about equally long."""

    def size(stack: Stack) -> tuple[bool, int, int]:
        return stack[0].end_to_end, len(stack), len(stack[0].pair.target)

    largest_first = sorted(stacks, key=size, reverse=True)
    identities = [[job.identity for job in stack] for stack in largest_first]
    busy_workers = min(workers, len(stacks))
    return [identities[worker::workers] for worker in range(busy_workers)]


def run_in_processes(workload: Workload, devices: Sequence[str], stacks: Sequence[Stack]) -> list[str]:
    """Run the stacks in one process for each device, and wait. Returns a message for each process that failed."""
    logs = workload.out / "logs"
    logs.mkdir(exist_ok=True)
    shares = divide_into_shares(stacks, len(devices))
    devices = devices[: len(shares)]
    log.info("Running in %d processes, on %s. Their logs are in %s.", len(devices), some(sorted(set(devices))), logs)
    cores_each = max(1, usable_cores() // len(devices))
    threads = os.environ.get("OMP_NUM_THREADS") or str(cores_each)
    jobs = [job for stack in stacks for job in stack]

    with ExitStack() as pools, progress_bar("Sweeping", "runs") as bar:
        log_files = {}
        for number, (device, share) in enumerate(zip(devices, shares, strict=True)):
            # A pool for each, because a pool ends all of its processes if one is killed.
            pool = pools.enter_context(process_pool(1, {"OMP_NUM_THREADS": threads}))
            log_file = logs / f"card-{number}.log"
            worker = pool.submit(_run_logged, log_file, workload.plan.on(device), workload.out, share)
            log_files[worker] = log_file

        running = set(log_files)
        while running:
            running = wait(running, _SECONDS_BETWEEN_UPDATES).not_done
            saved = folder.saved_outcomes(workload.out)
            done = sum(workload.is_done(job, saved) for job in jobs)
            bar(done, len(jobs), "")
    return [f"A process failed; see {log_file}." for worker, log_file in log_files.items() if worker.exception()]


def _run_logged(log_file: Path, plan: Plan, out: Path, share: Share) -> None:
    """Run a share in a new process, with its messages and any traceback going to `log_file`."""
    with log_file.open("wb") as file:
        os.dup2(file.fileno(), _STDERR)
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        run_share(plan, out, share)
    except Exception:
        traceback.print_exc()
        raise
