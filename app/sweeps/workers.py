"""Running a sweep's stacks: here, in a Slurm job, or in one process for each GPU or core."""

import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..extract.cores import usable_cores
from ..extract.errors import InputError, log, some
from ..heads.core.training import Monitor
from ..heads.methods import METHODS
from ..methods.finding import search_path
from ..system.notes import PASSING
from ..system.progress import progress_bar
from . import folder
from .jobs import Job, Workload
from .plan import Plan, plan_as_given, read_plan

# Not multiprocessing, whose children would run the user's script again.
_WORKER = f"from {__name__} import work; work()"
_STEPS_WORTH_PROCESSES = 20_000  # About a minute of one core. A process takes seconds to start.
_MOST_IMAGES_A_PROCESS = 25_000  # Each process holds its task's features, and these take about 1 GB.
_MOST_CPU_PROCESSES = 4
_SECONDS_BETWEEN_LOOKS = 5


@dataclass(frozen=True)
class Request:
    """All that another process needs to read the same plan."""

    plan: Path | dict[str, Any]
    data: Path | None
    mode: dict[str, Any]
    overrides: dict[str, Any]
    out: Path

    def read(self, device: str | None) -> Plan:
        plan = read_plan(self.plan, self.data, self.mode, device, self.overrides)
        return replace(plan, options=replace(plan.options, usual_preprocessing=folder.usual_preprocessing(self.out)))


class _StackProgress(Monitor):
    def __init__(self, show: Callable[[str], None]) -> None:
        self.show = show

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        if losses is not None:
            self.show(f"step {step}/{steps}")


def run_stacks(workload: Workload, stacks: Sequence[Sequence[Job]]) -> None:
    """Cached runs first, under one bar. Each end-to-end run then shows its own."""

    def run(stack: Sequence[Job], monitor: Monitor) -> None:
        outcomes = workload.run(stack, monitor)
        folder.save_outcomes(workload.out, outcomes)
        for job in stack:
            if "error" in outcomes[job.identity]:
                log.warning("%s failed: %s", job, outcomes[job.identity]["error"], extra=PASSING)
            elif job.entry.experiment.end_to_end:  # Only its scores are kept, as a cached run's. A backbone is large.
                shutil.rmtree(workload.folder_of(job), ignore_errors=True)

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


def run_share(plan: Plan, out: Path, stacks: list[list[str]]) -> None:
    """One Slurm job's or one GPU's stacks, less those that it finished before it was pre-empted."""
    workload, saved = Workload(plan, out), folder.saved_outcomes(out)
    jobs = {job.identity: job for job in workload.jobs}
    if not all(run in jobs for stack in stacks for run in stack):
        raise InputError("A method's code or the images changed while this job was queued. Run the sweep again.")
    missing = [[jobs[run] for run in stack if "scores" not in saved.get(run, {})] for stack in stacks]
    run_stacks(workload, [stack for stack in missing if stack])


def importable(plan: Plan) -> bool:
    """Whether another process can find every method. It cannot find one that a script put among the built-in ones."""
    used = {entry.experiment.name: entry.experiment.method.__module__ for entry in plan.entries}
    put_among_ours = [name for name, module in used.items() if name in METHODS and not module.startswith("unida.")]
    inside_a_function = any("<locals>" in name for name in used)
    return not put_among_ours and not inside_a_function and "__main__" not in used.values()


def cpu_workers(workload: Workload, stacks: Sequence[Sequence[Job]]) -> list[str]:
    """A device for each process that is worth starting where there is no GPU.

    A stand-in's steps are too small for torch to share well among cores, so its stacks run side by side.
    """
    jobs = [job for stack in stacks for job in stack]
    if workload.plan.options.torch_device.type != "cpu" or any(job.entry.experiment.end_to_end for job in jobs):
        return []
    steps = sum(vars(job.entry.experiment.settings)["steps"] for job in jobs if job.entry.experiment.has_stand_in)
    images = max((len(job.pair.source) + len(job.pair.target) for job in jobs), default=0)
    if steps < _STEPS_WORTH_PROCESSES or images > _MOST_IMAGES_A_PROCESS:
        return []
    return ["cpu"] * min(usable_cores(), _MOST_CPU_PROCESSES)


def dealt(stacks: Sequence[Sequence[Job]], hands: int) -> list[list[list[str]]]:
    """The identities of each hand's stacks. They are dealt in turn from the largest down, so the hands are alike."""

    def size(stack: Sequence[Job]) -> tuple[bool, int, int]:
        return stack[0].entry.experiment.end_to_end, len(stack), len(stack[0].pair.target)

    named = [[job.identity for job in stack] for stack in sorted(stacks, key=size, reverse=True)]
    return [named[hand::hands] for hand in range(min(hands, len(named)))]


def run_on_cards(
    request: Request, precisions: Sequence[str | None], cards: Sequence[str], stacks: Sequence[Sequence[Job]]
) -> list[str]:
    """Deal the stacks out, one process to each card, and wait. Returns the failures' messages."""
    logs, workers = request.out / "logs", {}
    logs.mkdir(exist_ok=True)
    shares = dealt(stacks, len(cards))
    cards = cards[: len(shares)]
    log.info("Running in %d processes, on %s. Their logs are in %s.", len(cards), some(sorted(set(cards))), logs)
    folders = filter(None, [os.environ.get("PYTHONPATH"), *search_path])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    environment.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // len(cards))))
    with ExitStack() as running:
        for number, card in enumerate(cards):
            order = vars(request) | {"device": card, "precisions": precisions, "stacks": shares[number]}
            (logs / f"card-{number}.json").write_text(json.dumps(order, default=_as_text))
            orders = running.enter_context((logs / f"card-{number}.json").open("rb"))
            shown = running.enter_context((logs / f"card-{number}.log").open("wb"))
            worker = subprocess.Popen([sys.executable, "-c", _WORKER], stdin=orders, stderr=shown, env=environment)
            workers[shown.name] = running.enter_context(worker)
            running.callback(worker.terminate)
        _wait_for(list(workers.values()), request.out, {job.identity for stack in stacks for job in stack})
        return [f"A process failed; see {file}." for file, worker in workers.items() if worker.returncode]


def _wait_for(workers: Sequence[subprocess.Popen], out: Path, runs: set[str]) -> None:
    with progress_bar("Sweeping", "runs") as bar:
        for worker in workers:
            while worker.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(_SECONDS_BETWEEN_LOOKS)
                bar(len(runs & folder.saved_outcomes(out).keys()), len(runs), "")


def _as_text(value: Any) -> str:
    """A path, or the class of a method."""
    return f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else str(value)


def work() -> None:
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    order = json.load(sys.stdin)
    data = order["data"] and Path(order["data"])
    request = Request(plan_as_given(order["plan"]), data, order["mode"], order["overrides"], Path(order["out"]))
    plan = replace(request.read(order["device"]), precisions=tuple(order["precisions"]))
    run_share(plan, request.out, order["stacks"])
