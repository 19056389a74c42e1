"""Running a sweep's stacks: here, in a Slurm job, or in one process for each GPU."""

import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..extract.cores import usable_cores
from ..extract.errors import InputError, log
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


def run_on_cards(
    request: Request, precisions: Sequence[str | None], cards: Sequence[str], stacks: list[list[str]]
) -> list[str]:
    """Deal the stacks out, one process to each card, and wait. Returns the failures' messages."""
    logs, workers = request.out / "logs", {}
    logs.mkdir(exist_ok=True)
    cards = cards[: len(stacks)]
    log.info("Running on %s. Their logs are in %s.", ", ".join(cards), logs)
    folders = filter(None, [os.environ.get("PYTHONPATH"), *search_path])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    environment.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // len(cards))))
    with ExitStack() as running:
        for number, card in enumerate(cards):
            order = vars(request) | {"device": card, "precisions": precisions, "stacks": stacks[number :: len(cards)]}
            (logs / f"card-{number}.json").write_text(json.dumps(order, default=_as_text))
            orders = running.enter_context((logs / f"card-{number}.json").open("rb"))
            shown = running.enter_context((logs / f"card-{number}.log").open("wb"))
            worker = subprocess.Popen([sys.executable, "-c", _WORKER], stdin=orders, stderr=shown, env=environment)
            workers[shown.name] = running.enter_context(worker)
            running.callback(worker.terminate)
        return [f"A GPU's process failed; see {file}." for file, worker in workers.items() if worker.wait()]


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
