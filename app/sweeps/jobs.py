"""A plan's runs, bound to its data: their identities, which are left to do, and which share a stack."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ..backbones.options import ImageOptions
from ..domains.opening import find_domains, with_digests, with_features
from ..extract.errors import log
from ..extract.images import ImageSet
from ..extract.stores.provenance import Provenance
from ..fitting.identity import run_identity
from ..fitting.tuned_backbone import starting_backbone
from ..heads.auto.head import Auto
from ..heads.model.fitting import require_words
from ..heads.recovery.head import Recovery
from ..system import files
from ..tasks.attribute_tables import read_attributes
from ..tasks.pair import DomainPair, PairingRules
from ..tasks.wording import require_text, with_words
from .criteria import AGREEMENT, SOURCE_ACCURACY
from .keeping import Kept
from .migration import identity_in_a_sweep
from .plan import Cell, Plan
from .published import published_row
from .roles import Entry

_STACKED_BYTES = 512 << 20  # What the banks of a stack's runs may take together.
_ROW_BYTES = 512  # Of a bank of reduced features, with the row's neighbours.


@dataclass(frozen=True)
class Job:
    identity: str
    cell: Cell
    entry: Entry
    listed: Sequence[ImageSet]  # The sources, and last the target.
    rules: PairingRules
    options: ImageOptions
    pair: DomainPair  # End to end, it has no features.
    provenance: Provenance | None
    frozen: DomainPair | None  # The same images with frozen features, where `agreement` is to be worked out.

    def __str__(self) -> str:
        point = "".join(f", {name}={value}" for name, value in self.entry.point.items() if value is not None)
        split = f", {self.cell.split.name}" if self.cell.split.name else ""
        seed = self.entry.experiment.settings.seed
        return f"{self.entry.variant}{point}{split}, {self.cell.source} → {self.cell.target}, seed {seed}"

    @property
    def end_to_end(self) -> bool:
        return self.entry.experiment.end_to_end

    @property
    def images(self) -> int:
        return len(self.pair.source) + len(self.pair.target)

    @property
    def bank_bytes(self) -> int:
        """About what its memory bank takes. Exact neighbourhoods add a bit for each pair of images."""
        settings = vars(self.entry.experiment.settings)
        images = len(self.pair.target)
        raw = settings.get("width") == 0
        row = 4 * self.pair.target.origin.dimension if raw else _ROW_BYTES
        exact = settings.get("max_neighbours") == 0
        return images * (row + (images // 8 if exact else 0))

    def row(self, outcome: Mapping[str, Any], plan: Plan, out: Path) -> dict[str, Any]:
        """The job as sweep.json keeps it."""
        cell = self.cell
        experiment = self.entry.experiment
        split = cell.split.name or ""
        kept = Kept(out, self.identity).folder
        against_recipe = experiment.against_recipe(cell.split)
        return {
            "identity": self.identity,
            "variant": self.entry.variant,
            "full_variant": self.entry.full_variant,
            "is_ablation": self.entry.is_ablation,
            "split": split,
            "source": cell.source,
            "sources": list(cell.sources),
            "target": cell.target,
            "seed": experiment.settings.seed,
            "point": self.entry.point,
            "backbone": self.provenance.title if self.provenance else "imported features",
            "image_sizes": [part.preprocessing.size for part in self.provenance.plain_parts] if self.provenance else [],
            "end_to_end": experiment.end_to_end,
            "published": published_row(experiment, split, self.provenance),
            "quoted": plan.quoted,
            "set": {name: value for name, value in vars(experiment.settings).items() if name in plan.overrides},
            "against_recipe": {name: both for name, both in against_recipe.items() if name not in self.entry.point},
            "guided": issubclass(experiment.method, Auto | Recovery),
            "latex_name": self.entry.latex_name,
            "selection": plan.selection.name,
            "scores": outcome["scores"],
            "predictions": outcome.get("predictions"),
            "kept": kept and kept.relative_to(out).as_posix(),
        }


class Workload:
    """Each store is opened once, and loaded once if it is small."""

    def __init__(self, plan: Plan, out: Path) -> None:
        self.plan = plan
        self.out = out
        found = find_domains([(path, "optional") for path in plan.domains.values()], plan.options)
        self.listed = dict(zip(plan.domains, found, strict=True))
        self.table = read_attributes(plan.attributes) if plan.attributes else None
        self.cells = []
        for cell in plan.cells:
            split = cell.split.between(self.listed[cell.sources[0]].labels, self.listed[cell.target].labels)
            self.cells.append(replace(cell, split=split))
            self._rules(self.cells[-1]).check([self.listed[name] for name in cell.domains])
        self.views: dict[ImageOptions, int] = {}  # For each kind of frozen features that some run needs.
        for entry in plan.entries:
            if options := self._frozen_options(entry):
                wanted = 1 if entry.experiment.end_to_end else plan.views or entry.experiment.views_wanted
                self.views[options] = max(wanted, self.views.get(options, 1))

    def with_features(self, options: ImageOptions) -> list[ImageSet]:
        return with_features(list(self.listed.values()), options, self.views[options])

    @cached_property
    def jobs(self) -> list[Job]:
        listed = list(self.listed.values())

        @cache
        def opened(options: ImageOptions | None) -> dict[str, ImageSet]:
            sets = self.with_features(options) if options else map(with_digests, listed)
            return dict(zip(self.listed, sets, strict=True))

        @cache
        def paired(cell: Cell, options: ImageOptions | None, worded: bool = False) -> DomainPair:
            if worded:
                return with_words(paired(cell, options), self.plan.options.torch_device)
            return self._rules(cell).pair([opened(options)[name] for name in cell.domains])

        starts: dict[ImageOptions, Provenance] = {}
        jobs = []
        warnings = dict[str, None]()
        for cell, entry in itertools.product(self.cells, self.plan.entries):
            experiment = entry.experiment.for_split(cell.split)
            options = self._options(entry)
            if cell.split.condition:  # Each seed draws the condition anew.
                cell = replace(cell, split=replace(cell.split, draw=experiment.settings.seed))
            frozen: DomainPair | None
            provenance: Provenance | None
            if experiment.end_to_end:
                if options not in starts:
                    starts[options] = starting_backbone(experiment, listed, options).provenance
                pair = paired(cell, None)
                provenance = starts[options]
                frozen = paired(cell, others) if (others := self._frozen_options(entry)) else None
            else:
                pair = frozen = paired(cell, options, experiment.reads_words(bool(self.table)))
                provenance = pair.source.origin.provenance
            require_text(None, None, pair.table)  # Text has filled in a bare list of attributes by now, if it can.
            require_words(experiment.method, pair.wording is not None)
            identity = identity_in_a_sweep(run_identity(experiment, pair, provenance, options), experiment)
            entry = replace(entry, experiment=experiment)
            domains = [self.listed[name] for name in cell.domains]
            jobs.append(Job(identity, cell, entry, domains, self._rules(cell), options, pair, provenance, frozen))
            warnings |= dict.fromkeys(f"{cell.source} → {cell.target}: {warning}" for warning in pair.warnings)
        for entry in self.plan.entries:
            warnings |= dict.fromkeys(entry.experiment.store_warnings(self._options(entry), listed))
        for warning in warnings:
            log.warning("%s", warning)
        return jobs

    def _options(self, entry: Entry) -> ImageOptions:
        return self.plan.options_of(entry, list(self.listed.values()))

    def _frozen_options(self, entry: Entry) -> ImageOptions | None:
        """End to end, only `agreement` needs frozen features. It takes those of any stores that it is given."""
        options = self._options(entry)
        if not entry.experiment.end_to_end:
            return options
        if self.plan.selection.name != AGREEMENT:
            return None
        if any(images.origin.store for images in self.listed.values()):
            return ImageOptions(device=options.device)
        return replace(options, views=None, precision=self.plan.precisions[0] or options.precision)

    def _rules(self, cell: Cell) -> PairingRules:
        return PairingRules(cell.split, table=self.table, hold_out=self.plan.selection.name == SOURCE_ACCURACY)

    def is_done(self, job: Job, saved: Mapping[str, Mapping[str, Any]]) -> bool:
        """A finished run is only repeated if it lacks something that the user has asked for by name."""
        scores = saved.get(job.identity, {}).get("scores")
        kept = Kept(self.out, job.identity)
        selection = self.plan.selection
        if scores is None or (self.plan.keep and not kept.has(self.plan.keep)):
            return False
        if selection.function:
            return files.opens(kept.candidate)
        return not selection.named or scores.get(selection.name) is not None

    def stacks(self, saved: Mapping[str, Mapping[str, Any]]) -> list[list[Job]]:
        """The missing runs, in the plan's order. Stacks finish whole, so a resumed sweep forms the same ones."""
        alike = defaultdict(list)
        for job in {job.identity: job for job in self.jobs if not self.is_done(job, saved)}.values():
            experiment = job.entry.experiment
            alike[id(job.pair), experiment.method, experiment.end_to_end, experiment.settings.stack_key()].append(job)
        stacks = []
        for (_, method, live, _), jobs in alike.items():
            size = 1
            if method.stacks and not live:
                size = max(1, min(self.plan.stack, _STACKED_BYTES // jobs[0].bank_bytes))
            stacks += [jobs[start : start + size] for start in range(0, len(jobs), size)]
        return stacks
