"""MLNet's Table 3 as one cached sweep, against its runs one after another: in plain PyTorch, and by `unida.adapt`."""

import shutil
import tempfile
import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import unida
from unida.heads.mlnet.settings import MLNetSettings
from unida.sweeps.jobs import Job
from unida.sweeps.plan import read_plan
from unida.sweeps.workload import Workload

from .measuring import Measurement, Table, measure
from .plain_mlnet import plain_run
from .synthetic import store

_TABLE_3 = Path(__file__).parent.parent / "plans/office31/table-3.toml"
_WITHOUT_MLNETS_LOSSES = {"nil_weight": 0, "cmm_weight": 0, "cc_weight": 0}


def _jobs(plan: dict[str, Any], data: Path) -> list[Job]:
    """Whatever has no features yet is extracted here."""
    return Workload(read_plan(plan, data, {}, "cpu"), Path()).jobs


def _sample(plan: dict[str, Any], data: Path) -> list[Job]:
    """One run of each variant. Their tasks are spread evenly from the smallest target to the largest."""
    jobs = sorted(_jobs(plan, data), key=lambda job: len(job.pair.target))
    variants = list(plan["variants"])
    sample = []
    for number, variant in enumerate(variants):
        its_runs = [job for job in jobs if job.entry.variant == variant]
        place = (3 * number % len(variants) + 0.5) / len(variants)  # Neighbours in the table get unlike sizes.
        sample.append(its_runs[int(place * len(its_runs))])
    return sample


def one_sweep(plan: dict[str, Any], data: Path, out: Path) -> Callable[[], object]:
    def work() -> None:
        shutil.rmtree(out, ignore_errors=True)
        unida.sweep(plan, out, data=data, report=False, device="cpu")

    return work


def plain_loop(plan: dict[str, Any], data: Path) -> Callable[[], object]:
    jobs = _sample(plan, data)

    def work() -> None:
        for job in jobs:
            settings = vars(job.experiment.settings)
            as_mlnet = MLNetSettings(**_WITHOUT_MLNETS_LOSSES | settings)
            plain_run(job.pair.cached_task(None, torch.device("cpu"), middle=True), as_mlnet)

    return work


def loop_of_adapt(plan: dict[str, Any], data: Path) -> Callable[[], object]:
    jobs = _sample(plan, data)

    def work() -> None:
        for job in jobs:
            experiment = job.experiment
            task = job.task
            given = {"method": experiment.name, "recipe": "paper", "settings": vars(experiment.settings)}
            given |= {"split": task.split.name, "report": False, "device": "cpu"}
            with tempfile.TemporaryDirectory() as scratch:
                unida.adapt(data / task.source, data / task.target, Path(scratch, "run"), **given)

    return work


def sweep_rows(table: Table, scratch: Path, office: Path | None) -> None:
    """On Office-31 if its folder is given, or else on two synthetic tasks. The sweep's folder stays in `scratch`."""
    plan = tomllib.loads(_TABLE_3.read_text())
    if office is None:
        domains = [store(scratch, "source", 1800).name, store(scratch, "target", 1000).name]
        plan = {"domains": domains, "variants": plan["variants"]}
    data = office or scratch
    runs = len(_jobs(plan, data))
    sampled = len(plan["variants"])
    ours = measure(one_sweep, plan, data, scratch / "table-3")

    def for_all_runs(sample: Measurement) -> Measurement:
        return replace(sample, seconds=sample.seconds * runs / sampled)

    for name, loop in (("a plain PyTorch loop", plain_loop), ("a loop of unida.adapt", loop_of_adapt)):
        baseline = f"{name}, from {sampled} runs", for_all_runs(measure(loop, plan, data))
        table.row(f"sweep, {runs} runs of Table 3", ours, baseline)
