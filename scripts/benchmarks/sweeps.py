"""MLNet's Table 3 as one cached sweep, against its runs one after another: in plain PyTorch, and by `unida.adapt`."""

import shutil
import tempfile
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import unida
from unida.heads.mlnet.settings import MLNetSettings
from unida.sweeps.jobs import Job
from unida.sweeps.plan import read_plan
from unida.sweeps.workload import Workload

from .measuring import Table, Work, measure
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
        slot = 3 * number % len(variants)  # Neighbours in the table get unlike sizes.
        place = (slot + 0.5) / len(variants)
        sample.append(its_runs[int(place * len(its_runs))])
    return sample


def one_sweep(plan: dict[str, Any], data: Path, out: Path) -> Work:
    def work() -> None:
        shutil.rmtree(out, ignore_errors=True)
        unida.sweep(plan, out, data=data, report=False, device="cpu")

    return work


def plain_loop(plan: dict[str, Any], data: Path) -> Work:
    jobs = _sample(plan, data)

    def work() -> None:
        for job in jobs:
            settings = vars(job.experiment.settings)
            as_mlnet = MLNetSettings(**(_WITHOUT_MLNETS_LOSSES | settings))  # OVANet's settings lack those weights.
            task = job.pair.cached_task(None, torch.device("cpu"), middle=True)
            plain_run(task, as_mlnet)

    return work


def loop_of_adapt(plan: dict[str, Any], data: Path) -> Work:
    jobs = _sample(plan, data)

    def work() -> None:
        for job in jobs:
            with tempfile.TemporaryDirectory() as scratch:
                unida.adapt(
                    data / job.task.source,
                    data / job.task.target,
                    Path(scratch, "run"),
                    method=job.experiment.name,
                    recipe="paper",
                    settings=vars(job.experiment.settings),
                    split=job.task.split.name,
                    report=False,
                    device="cpu",
                )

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

    for name, loop in (("a plain PyTorch loop", plain_loop), ("a loop of unida.adapt", loop_of_adapt)):
        of_the_sample = measure(loop, plan, data)
        of_all_runs = replace(of_the_sample, seconds=of_the_sample.seconds * runs / sampled)
        table.row(f"sweep, {runs} runs of Table 3", ours, (f"{name}, from {sampled} runs", of_all_runs))
