"""A plan bound to its data: its runs, which of them are left to do, and which can train together."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..backbones.options import ImageOptions
from ..domains.opening import find_domains, with_digests, with_features
from ..extract.errors import log
from ..extract.images import ImageSet
from ..extract.stores.provenance import Provenance
from ..fitting.identity import run_identity
from ..fitting.tuned_backbone import starting_backbone
from ..heads.model.fitting import require_words
from ..methods.experiment import Experiment
from ..system import files
from ..tasks.attribute_tables import read_attributes
from ..tasks.pair import DomainPair, PairingRules
from ..tasks.wording import require_text, with_words
from .criteria import SOURCE_ACCURACY
from .jobs import Job, Stack
from .keeping import Kept
from .migration import identity_in_a_sweep
from .plan import Plan, PlannedTask
from .roles import Entry
from .rows import grouped

_STACK_BYTES = 512 << 20  # The most that the memory banks of a stack take together. On a large target, it has few runs.


class Workload:
    """Making one lists and checks the plan's domains. No features are extracted until `jobs` is read."""

    def __init__(self, plan: Plan, out: Path) -> None:
        self.plan = plan
        self.out = out
        self.listed = find_domains([(path, "optional") for path in plan.domains.values()], plan.options)
        self._listed_by_name = dict(zip(plan.domains, self.listed, strict=True))
        self.attribute_table = read_attributes(plan.attributes) if plan.attributes else None
        self._tasks = [self._checked_task(task) for task in plan.tasks]
        self.views = self._views_wanted()

    def _checked_task(self, task: PlannedTask) -> PlannedTask:
        """The task, with its split turned into the classes that its domains have."""
        domains = self._domains_of(task)
        split = task.split.between(domains[0].labels, domains[-1].labels)
        task = replace(task, split=split)
        self.rules(task).check(domains)
        return task

    def _domains_of(self, task: PlannedTask) -> list[ImageSet]:
        return [self._listed_by_name[name] for name in task.domains]

    def rules(self, task: PlannedTask) -> PairingRules:
        hold_out = self.plan.selection.name == SOURCE_ACCURACY
        return PairingRules(task.split, table=self.attribute_table, hold_out=hold_out)

    def _views_wanted(self) -> dict[ImageOptions, int]:
        """For each kind of frozen features that some run needs, the most views that any run wants of them."""
        views: dict[ImageOptions, int] = {}
        for entry in self.plan.entries:
            options = self.plan.frozen_options_of(entry, self.listed)
            if options is None:
                continue
            wanted = 1
            if not entry.experiment.end_to_end:
                wanted = self.plan.views or entry.experiment.views_wanted
            views[options] = max(wanted, views.get(options, 1))
        return views

    def with_features(self, options: ImageOptions) -> list[ImageSet]:
        """Every domain with its frozen features, which are extracted if the cache lacks them."""
        return with_features(self.listed, options, self.views[options])

    @cached_property
    def jobs(self) -> list[Job]:
        """Every run of the plan, finished or not."""
        inputs = _SharedInputs(self)
        jobs = [self._job(task, entry, inputs) for task, entry in itertools.product(self._tasks, self.plan.entries)]
        self._warn_of_the_data(jobs)
        return jobs

    def _job(self, task: PlannedTask, entry: Entry, inputs: "_SharedInputs") -> Job:
        experiment = entry.experiment.for_split(task.split)
        options = self.plan.options_of(entry, self.listed)
        if task.split.condition:  # Each seed draws the condition anew.
            task = replace(task, split=replace(task.split, draw=experiment.settings.seed))

        provenance: Provenance | None
        if experiment.end_to_end:
            provenance = inputs.starting_provenance(experiment, options)
            pair = inputs.pair(task, None)
            frozen_options = self.plan.frozen_options_of(entry, self.listed)
            frozen = inputs.pair(task, frozen_options) if frozen_options else None
        else:
            reads_words = experiment.reads_words(bool(self.attribute_table))
            pair = inputs.pair_with_words(task, options) if reads_words else inputs.pair(task, options)
            provenance = pair.source.origin.provenance
            frozen = pair
        require_text(None, None, pair.table)  # Text has filled in a bare list of attributes by now, if it can.
        require_words(experiment.method, pair.wording is not None)

        identity = run_identity(experiment, pair, provenance, options)
        return Job(
            identity=identity_in_a_sweep(identity, experiment),
            task=task,
            entry=replace(entry, experiment=experiment),
            listed=self._domains_of(task),
            rules=self.rules(task),
            options=options,
            pair=pair,
            provenance=provenance,
            frozen=frozen,
        )

    def _warn_of_the_data(self, jobs: Sequence[Job]) -> None:
        """Give each warning once, however many runs it concerns."""
        warnings = []
        for job in jobs:
            warnings += [f"{job.task.source} → {job.task.target}: {warning}" for warning in job.pair.warnings]
        for entry in self.plan.entries:
            options = self.plan.options_of(entry, self.listed)
            warnings += entry.experiment.store_warnings(options, self.listed)
        for warning in dict.fromkeys(warnings):
            log.warning("%s", warning)

    def is_done(self, job: Job, saved: Mapping[str, Mapping[str, Any]]) -> bool:
        """A finished run is only repeated if it lacks something that the user has asked for by name."""
        scores = saved.get(job.identity, {}).get("scores")
        if scores is None:
            return False
        kept = Kept(self.out, job.identity)
        if self.plan.keep and not kept.has(self.plan.keep):
            return False
        selection = self.plan.selection
        if selection.function:
            return files.opens(kept.candidate)
        return not selection.named or scores.get(selection.name) is not None

    def stacks(self, saved: Mapping[str, Mapping[str, Any]]) -> list[Stack]:
        """The missing runs, in the plan's order. Stacks finish whole, so a resumed sweep forms the same ones."""
        missing = {job.identity: job for job in self.jobs if not self.is_done(job, saved)}  # Equal runs count once.
        stacks: list[Stack] = []
        for jobs in grouped(missing.values(), _stack_key).values():
            size = self._stack_size(jobs[0])
            stacks += [jobs[start : start + size] for start in range(0, len(jobs), size)]
        return stacks

    def _stack_size(self, job: Job) -> int:
        if job.end_to_end or not job.experiment.method.stacks:
            return 1
        most_that_fit = _STACK_BYTES // job.bank_bytes
        return max(1, min(self.plan.stack, most_that_fit))


def _stack_key(job: Job) -> tuple[Any, ...]:
    """Runs with equal keys may share a stack."""
    return id(job.pair), job.experiment.method, job.end_to_end, job.experiment.settings.stack_key()


class _SharedInputs:
    """What many jobs have in common, each made once. Jobs with the same inputs get the very same `DomainPair`."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._domains: dict[ImageOptions | None, dict[str, ImageSet]] = {}
        self._pairs: dict[tuple[PlannedTask, ImageOptions | None], DomainPair] = {}
        self._pairs_with_words: dict[tuple[PlannedTask, ImageOptions], DomainPair] = {}
        self._provenances: dict[ImageOptions, Provenance] = {}

    def pair(self, task: PlannedTask, options: ImageOptions | None) -> DomainPair:
        """Without `options`, the images have digests and no features."""
        if (task, options) not in self._pairs:
            opened = self._opened(options)
            domains = [opened[name] for name in task.domains]
            self._pairs[task, options] = self._workload.rules(task).pair(domains)
        return self._pairs[task, options]

    def pair_with_words(self, task: PlannedTask, options: ImageOptions) -> DomainPair:
        if (task, options) not in self._pairs_with_words:
            device = self._workload.plan.options.torch_device
            self._pairs_with_words[task, options] = with_words(self.pair(task, options), device)
        return self._pairs_with_words[task, options]

    def starting_provenance(self, experiment: Experiment, options: ImageOptions) -> Provenance:
        """The provenance of the backbone from which an end-to-end run starts."""
        if options not in self._provenances:
            self._provenances[options] = starting_backbone(experiment, self._workload.listed, options).provenance
        return self._provenances[options]

    def _opened(self, options: ImageOptions | None) -> dict[str, ImageSet]:
        if options not in self._domains:
            workload = self._workload
            domains = workload.with_features(options) if options else map(with_digests, workload.listed)
            self._domains[options] = dict(zip(workload.plan.domains, domains, strict=True))
        return self._domains[options]
