"""A plan's runs, bound to its data: their identities, which share a stack, and running one stack."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..data.attribute_tables import read_attributes
from ..data.cache import open_domains
from ..data.cached_features import cached_features
from ..data.domains import OpenDomain, find_domain
from ..data.pairing import DomainPair, PairingRules
from ..extract.provenance import Provenance
from ..heads.model import fit_models
from ..heads.training import Monitor
from ..runs.evaluation import evaluate
from ..runs.folder import RunFolder
from ..runs.record import run_identity
from ..runs.run import Run
from ..training.end_to_end import fine_tune, live_domain, starting_backbone
from ..training.processes import Processes
from .criterion import agreement, reference_predictions
from .folder import RUNS
from .plan import Cell, Entry, Plan
from .published import published_row

log = logging.getLogger("unida")
_STACKED_ROWS = 1_000_000  # Target images over all runs of a stack, which bounds its banks' memory.


@dataclass(frozen=True)
class Job:
    identity: str
    cell: Cell
    entry: Entry
    pair: DomainPair
    provenance: Provenance | None

    def __str__(self) -> str:
        point = "".join(f", {name}={value}" for name, value in self.entry.point.items() if value is not None)
        split = f", {self.cell.split.name}" if self.cell.split.name else ""
        seed = self.entry.experiment.settings.seed
        return f"{self.entry.variant}{point}{split}, {self.cell.source} → {self.cell.target}, seed {seed}"

    def row(self, scores: dict[str, Any]) -> dict[str, Any]:
        """The job as sweep.json keeps it."""
        cell, experiment = self.cell, self.entry.experiment
        return {
            "identity": self.identity,
            "variant": self.entry.variant,
            "split": cell.split.name or "",
            "source": cell.source,
            "target": cell.target,
            "seed": experiment.settings.seed,
            "point": self.entry.point,
            "backbone": self.provenance.backbone if self.provenance else "imported features",
            "end_to_end": experiment.end_to_end,
            "published": published_row(experiment, cell.split.name or "", self.provenance),
            "scores": scores,
        }


class Workload:
    """Each store is opened once, and loaded once if it is small."""

    def __init__(self, plan: Plan, out: Path) -> None:
        self.plan, self.out = plan, out
        self.listed = {name: find_domain(path, plan.options.root) for name, path in plan.domains.items()}
        self.table = read_attributes(plan.attributes) if plan.attributes else None
        for cell in plan.cells:
            self._rules(cell).check([self.listed[cell.source], self.listed[cell.target]])
        wanted = [entry.experiment.method.views_wanted for entry in plan.entries if not entry.experiment.end_to_end]
        self.views = (plan.views or max(wanted)) if wanted else None  # None if no variant needs a store.
        self._references: dict[Cell, Any] = {}

    @cached_property
    def jobs(self) -> list[Job]:
        plan, listed = self.plan, list(self.listed.values())
        opened: dict[bool, dict[str, OpenDomain]] = {}
        if self.views:
            opened[False] = dict(zip(self.listed, open_domains(listed, plan.options, self.views), strict=True))
        starts = {}
        for entry in plan.entries:
            if entry.experiment.end_to_end and (options := entry.experiment.image_options(plan.options)) not in starts:
                starts[options] = starting_backbone(entry.experiment, listed, plan.options).provenance
        if starts:
            opened[True] = {name: live_domain(domain) for name, domain in self.listed.items()}
        jobs = []
        for cell in plan.cells:
            pairs = {
                live: self._rules(cell).pair([domains[cell.source], domains[cell.target]])
                for live, domains in opened.items()
            }
            for warning in next(iter(pairs.values())).warnings:
                log.warning("%s → %s: %s", cell.source, cell.target, warning)
            for entry in plan.entries:
                experiment, pair = entry.experiment, pairs[entry.experiment.end_to_end]
                store = pair.source.domains[0].store
                provenance = store.provenance if store else starts[experiment.image_options(plan.options)]
                jobs.append(Job(run_identity(experiment, pair, provenance), cell, entry, pair, provenance))
        return jobs

    def _rules(self, cell: Cell) -> PairingRules:
        return PairingRules(cell.split, table=self.table)

    def stacks(self, done: Collection[str]) -> list[list[Job]]:
        """The missing runs, in the plan's order. Stacks finish whole, so a resumed sweep forms the same ones."""
        alike = defaultdict(list)
        for job in {job.identity: job for job in self.jobs if job.identity not in done}.values():
            experiment = job.entry.experiment
            alike[job.cell, experiment.method, experiment.end_to_end, experiment.settings.stack_key()].append(job)
        stacks = []
        for (_, method, live, _), jobs in alike.items():
            most = min(self.plan.stack, _STACKED_ROWS // len(jobs[0].pair.target))
            size = max(1, most) if method.stacks and not live else 1
            stacks += [jobs[start : start + size] for start in range(0, len(jobs), size)]
        return stacks

    def run(self, stack: Sequence[Job], monitor: Monitor) -> dict[str, dict[str, Any]]:
        """Each run's `scores` or `error`, by identity."""
        outcomes: Sequence[dict[str, Any] | Exception]
        try:
            outcomes = (
                [self._run_live(stack[0])] if stack[0].entry.experiment.end_to_end else self._run_cached(stack, monitor)
            )
        except OSError:  # A full disk would fail every other run too.
            raise
        except Exception as error:
            outcomes = [error] * len(stack)
        return {
            job.identity: {"error": str(outcome) or repr(outcome)}
            if isinstance(outcome, Exception)
            else {"scores": outcome}
            for job, outcome in zip(stack, outcomes, strict=True)
        }

    def _run_cached(self, stack: Sequence[Job], monitor: Monitor) -> list[dict[str, Any] | Exception]:
        first, device = stack[0], self.plan.options.torch_device
        task = first.pair.task(lambda images: cached_features(images, first.entry.experiment.views_read, device))
        if first.cell not in self._references:
            self._references[first.cell] = reference_predictions(task)
        outcomes: list[dict[str, Any] | Exception] = []
        for result in fit_models([job.entry.experiment.head(device) for job in stack], task, monitor):
            if isinstance(result, Exception):
                outcomes.append(result)
                continue
            model, predictions = result
            label_free = {
                "unknown_share": round(100 * (model.head.findings.unknown_share or 0), 4),
                "agreement": agreement(self._references[first.cell], predictions.prediction.cpu().numpy()),
            }
            outcomes.append((evaluate(first.pair, predictions) or {}) | label_free)
        return outcomes

    def _run_live(self, job: Job) -> dict[str, Any]:
        listed, options = [self.listed[job.cell.source], self.listed[job.cell.target]], self.plan.options
        folder, alone = RunFolder(self.out / RUNS / job.identity), Processes(options.torch_device)
        fine_tune(job.entry.experiment, listed, self._rules(job.cell), options, folder, alone)
        run = Run(folder.path)
        return (run.metrics or {}) | {"unknown_share": round(100 * run.unknown_share, 4), "agreement": None}
