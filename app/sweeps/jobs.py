"""A plan's runs, bound to its data: their identities, which share a stack, and running one stack."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

from ..backbones.options import ImageOptions
from ..domains.opening import find_domains, with_digests, with_features
from ..extract.errors import log
from ..extract.images import ImageSet
from ..extract.stores.provenance import Provenance
from ..fitting.fit import fit
from ..fitting.folder import RunFolder
from ..fitting.identity import run_identity
from ..fitting.scores import evaluate
from ..fitting.tuned_backbone import starting_backbone
from ..heads.core.errors import OUT_OF_GPU_MEMORY, MethodError
from ..heads.core.metrics import UNKNOWN
from ..heads.core.training import Monitor
from ..heads.model.fitting import fit_models, require_words
from ..migration.records import read_record
from ..migration.settings import identity_in_a_sweep
from ..runs.stored import StoredRun
from ..system.slurm import ends_the_job
from ..tasks.attribute_tables import read_attributes
from ..tasks.pair import DomainPair, PairingRules
from ..tasks.wording import require_text, with_words
from .criterion import agreement, is_guided, reference_predictions
from .folder import RUNS
from .plan import Cell, Entry, Plan
from .published import published_row

_STACKED_BYTES = 512 << 20  # What the banks of a stack's runs may take together.
_ROW_BYTES = 512  # Of a bank of reduced features, with the row's neighbours.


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

    @property
    def bank_bytes(self) -> int:
        """About what its memory bank takes. Exact neighbourhoods add a bit for each pair of images."""
        settings = vars(self.entry.experiment.settings)
        images = len(self.pair.target)
        raw = settings.get("width") == 0
        row = 4 * self.pair.target.origin.dimension if raw else _ROW_BYTES
        exact = settings.get("max_neighbours") == 0
        return images * (row + (images // 8 if exact else 0))

    def row(self, scores: dict[str, Any], plan: Plan) -> dict[str, Any]:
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
            "backbone": self.provenance.title if self.provenance else "imported features",
            "end_to_end": experiment.end_to_end,
            "published": published_row(experiment, cell.split.name or "", self.provenance),
            "quoted": plan.quoted,
            "set": {name: value for name, value in vars(experiment.settings).items() if name in plan.overrides},
            "against_recipe": {
                name: values
                for name, values in experiment.against_recipe(cell.split).items()
                if name not in self.entry.point
            },
            "guided": is_guided(experiment.method),
            "latex_name": self.entry.latex_name,
            "scores": scores,
        }


class Workload:
    """Each store is opened once, and loaded once if it is small."""

    def __init__(self, plan: Plan, out: Path) -> None:
        self.plan, self.out = plan, out
        self.listed = dict(
            zip(
                plan.domains,
                find_domains([(path, "optional") for path in plan.domains.values()], plan.options),
                strict=True,
            )
        )
        self.table = read_attributes(plan.attributes) if plan.attributes else None
        self.cells = [
            replace(cell, split=cell.split.between(*(domain.labels for domain in self._domains(cell))))
            for cell in plan.cells
        ]
        for cell in self.cells:
            self._rules(cell).check(self._domains(cell))
        self.views: dict[ImageOptions, int] = {}  # For each backbone that some cached run needs.
        for entry in plan.entries:
            if not entry.experiment.end_to_end:
                options = self._options(entry)
                wanted = plan.views or entry.experiment.views_wanted
                self.views[options] = max(wanted, self.views.get(options, 1))
        self._references: dict[int, Any] = {}

    @cached_property
    def jobs(self) -> list[Job]:
        listed = list(self.listed.values())

        @cache
        def opened(options: ImageOptions | None) -> dict[str, ImageSet]:
            if options is None:
                return dict(zip(self.listed, map(with_digests, listed), strict=True))
            return dict(zip(self.listed, with_features(listed, options, self.views[options]), strict=True))

        @cache
        def paired(cell: Cell, options: ImageOptions | None, worded: bool = False) -> DomainPair:
            if worded:
                return with_words(paired(cell, options), self.plan.options.torch_device)
            return self._rules(cell).pair([opened(options)[cell.source], opened(options)[cell.target]])

        starts: dict[ImageOptions, Provenance] = {}
        jobs, warnings = [], dict[str, None]()
        for cell, entry in itertools.product(self.cells, self.plan.entries):
            experiment, options = entry.experiment.for_split(cell.split), self._options(entry)
            if cell.split.condition:  # Each seed draws the condition anew.
                cell = replace(cell, split=replace(cell.split, draw=experiment.settings.seed))
            if experiment.end_to_end and options not in starts:
                starts[options] = starting_backbone(experiment, listed, options).provenance
            pair = paired(cell, None if experiment.end_to_end else options, experiment.reads_words(bool(self.table)))
            require_text(None, None, pair.table)  # Text has filled in a bare list of attributes by now, if it can.
            require_words(experiment.method, pair.wording is not None)
            provenance = starts[options] if experiment.end_to_end else pair.source.origin.provenance
            entry = replace(entry, experiment=experiment)
            identity = identity_in_a_sweep(run_identity(experiment, pair, provenance, options), experiment)
            jobs.append(Job(identity, cell, entry, pair, provenance))
            warnings |= dict.fromkeys(f"{cell.source} → {cell.target}: {warning}" for warning in pair.warnings)
        for entry in self.plan.entries:
            warnings |= dict.fromkeys(entry.experiment.store_warnings(self._options(entry), listed))
        for warning in warnings:
            log.warning("%s", warning)
        return jobs

    def _options(self, entry: Entry) -> ImageOptions:
        return self.plan.options_of(entry, list(self.listed.values()))

    def _domains(self, cell: Cell) -> list[ImageSet]:
        return [self.listed[cell.source], self.listed[cell.target]]

    def _rules(self, cell: Cell) -> PairingRules:
        return PairingRules(cell.split, table=self.table)

    def stacks(self, done: Collection[str]) -> list[list[Job]]:
        """The missing runs, in the plan's order. Stacks finish whole, so a resumed sweep forms the same ones."""
        alike = defaultdict(list)
        for job in {job.identity: job for job in self.jobs if job.identity not in done}.values():
            experiment = job.entry.experiment
            alike[id(job.pair), experiment.method, experiment.end_to_end, experiment.settings.stack_key()].append(job)
        stacks = []
        for (_, method, live, _), jobs in alike.items():
            size = 1
            if method.stacks and not live:
                size = max(1, min(self.plan.stack, _STACKED_BYTES // jobs[0].bank_bytes))
            stacks += [jobs[start : start + size] for start in range(0, len(jobs), size)]
        return stacks

    def run(self, stack: Sequence[Job], monitor: Monitor) -> dict[str, dict[str, Any]]:
        """Each run's `scores` and `warnings`, or its `error`, by identity."""
        outcomes: Sequence[dict[str, Any] | Exception]
        try:
            live = stack[0].entry.experiment.end_to_end
            outcomes = [self._run_live(stack[0])] if live else self._run_cached(stack, monitor)
        except Exception as error:
            if isinstance(error, OSError) or ends_the_job(error):  # A full disk would fail every other run too.
                raise
            failure = MethodError(OUT_OF_GPU_MEMORY) if isinstance(error, torch.OutOfMemoryError) else error
            outcomes = [failure for _ in stack]
        saved: dict[str, dict[str, Any]] = {}
        for job, outcome in zip(stack, outcomes, strict=True):
            if isinstance(outcome, Exception):
                saved[job.identity] = {"error": str(outcome) or repr(outcome)}
            else:  # The task's own warnings were given once, for all of its runs.
                warnings = [warning for warning in outcome["warnings"] if warning not in job.pair.warnings]
                saved[job.identity] = outcome | {"warnings": warnings}
        return saved

    def _run_cached(self, stack: Sequence[Job], monitor: Monitor) -> list[dict[str, Any] | Exception]:
        first, device = stack[0], self.plan.options.torch_device
        if id(first.pair) not in self._references:
            self._references[id(first.pair)] = reference_predictions(first.pair.cached_task(1, device, middle=True))
        experiment = first.entry.experiment
        task = first.pair.cached_task(experiment.views_read, device, experiment.reads_middle)
        outcomes: list[dict[str, Any] | Exception] = []
        for result in fit_models([job.entry.experiment.head(device) for job in stack], task, monitor):
            if isinstance(result, Exception):
                outcomes.append(result)
                continue
            model, predictions = result
            predicted = predictions.prediction.cpu().numpy()
            label_free = {
                "unknown_share": round(100 * (model.head.findings.unknown_share or 0), 4),
                "agreement": agreement(self._references[id(first.pair)], predicted),
                "rejected_share": round(100 * float((predicted == UNKNOWN).mean()), 4),
            }
            scores = (evaluate(first.pair, predictions) or {}) | label_free
            outcomes.append({"scores": scores, "warnings": list(map(str, model.head.findings.warnings))})
        return outcomes

    def folder_of(self, job: Job) -> Path:
        """Where an end-to-end run keeps its checkpoint."""
        return self.out / RUNS / job.identity

    def _run_live(self, job: Job) -> dict[str, Any]:
        listed, options = self._domains(job.cell), self._options(job.entry)
        folder = RunFolder(self.folder_of(job))
        fit(job.entry.experiment, listed, self._rules(job.cell), options, folder)
        run = StoredRun(folder.path, read_record(folder.path))
        record = run.record
        label_free = {
            "unknown_share": round(100 * record.unknown_share, 4),
            "agreement": None,
            "rejected_share": round(100 * record.unknown_images / record.target.images, 4),
        }
        return {"scores": (run.metrics() or {}) | label_free, "warnings": record.warnings}
