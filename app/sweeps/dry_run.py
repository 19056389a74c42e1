"""What a sweep would do, with its time and disk, from a trial of each kind of run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..backbones.options import ImageOptions
from ..domains.opening import with_digests, with_features
from ..domains.waiting import work_ahead
from ..extract.cores import usable_cores
from ..extract.images import ImageSet
from ..fitting.tuned_backbone import starting_backbone, trunk_views
from ..heads.core.training import TrainingSettings
from .estimate import Cost, Estimate, RunCost
from .jobs import Job, Stack
from .plan import Plan
from .rows import grouped
from .trials import Trial, run_trial, thinned
from .workload import Workload

_EXTRACTED_IMAGES = 32  # Of each domain. A trial's time hardly depends on the values of its features.


class DryRunWorkload(Workload):
    """Where the cache lacks features, it extracts only a few images, and repeats their features for the rest."""

    def __init__(self, plan: Plan, out: Path) -> None:
        super().__init__(plan, out)
        self.extraction = Cost()  # What it would cost to extract them all.

    def with_features(self, options: ImageOptions) -> list[ImageSet]:
        views = self.views[options]
        stores = [images for images in self.listed if images.origin.parts]
        if len(stores) == len(self.listed):
            return super().with_features(options)
        provenance = stores[0].origin.provenance if stores else None
        missing_images, seconds = work_ahead(self.listed, options.extractor(provenance), views)
        if not missing_images:
            return super().with_features(options)

        samples = [_sample_to_extract(images) for images in self.listed]
        samples = with_features(samples, options, views, announce=False)
        origin = samples[0].origin
        bytes_per_view = 4 * (origin.dimension + origin.middle)
        self.extraction += Cost(seconds, missing_images * views * bytes_per_view)
        return [_with_repeated_features(images, sample) for images, sample in zip(self.listed, samples, strict=True)]


def _sample_to_extract(images: ImageSet) -> ImageSet:
    """A few of the images. A store has its features already, and stays whole."""
    if images.origin.parts:
        return images
    return thinned(images, _EXTRACTED_IMAGES).as_sample()


def _with_repeated_features(images: ImageSet, sample: ImageSet) -> ImageSet:
    if images.origin.parts:
        return images
    images = with_digests(images)
    repeated = sample.only(np.arange(len(images)) % len(sample))
    return replace(repeated, paths=images.paths, labels=images.labels, digests=images.digests)


def estimate(workload: DryRunWorkload, stacks: Sequence[Stack], devices: Sequence[str]) -> Estimate:
    """`devices` are those on which the stacks would run side by side."""
    processes = max(1, min(len(devices), len(stacks)))
    costs: dict[str, Cost] = {}
    caching: dict[tuple[ImageOptions, int | None], Cost] = {}  # End-to-end runs that agree in these share a cache.
    with _sharing_the_cores(processes):
        for alike in grouped(stacks, _kind_of_step).values():
            trials = [run_trial(workload.plan, stack) for stack in _stacks_to_try(alike)]
            for stack in alike:
                costs |= {job.identity: _run_cost(job, trials) for job in stack}
            job = alike[0][0]
            cache_key = job.options, _frozen_stages(job)
            if job.end_to_end and cache_key not in caching:
                caching[cache_key] = _caching_cost(job, workload.listed, trials[0])

    # `pop` gives the cost to the first of several equal runs, since only that one is made.
    runs = [RunCost(str(job), costs.pop(job.identity, None)) for job in workload.jobs]
    preparation = sum(caching.values(), start=workload.extraction)
    device = workload.plan.options.torch_device
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return Estimate(runs, preparation, processes, device_name)


@contextmanager
def _sharing_the_cores(processes: int) -> Iterator[None]:
    """Give torch only the threads that each of so many processes would have."""
    before = torch.get_num_threads()
    cores_each = max(1, usable_cores() // processes)
    torch.set_num_threads(min(before, cores_each))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _frozen_stages(job: Job) -> int | None:
    return vars(job.experiment.settings).get("frozen_stages")


def _kind_of_step(stack: Stack) -> tuple[Any, ...]:
    """A key that is equal for stacks whose steps cost about the same."""
    job = stack[0]
    experiment = job.experiment
    batch_size = vars(experiment.settings).get("batch_size")
    return experiment.name, experiment.recipe, experiment.mode, _frozen_stages(job), batch_size, job.options, len(stack)


def _stacks_to_try(alike: Sequence[Stack]) -> list[Stack]:
    """The stacks with the fewest and the most images. End to end, a trial always has few images, so one is enough."""
    by_size = sorted(alike, key=lambda stack: stack[0].images)
    smallest = by_size[0]
    largest = by_size[-1]
    if smallest[0].end_to_end:
        return [smallest]
    if smallest[0].images == largest[0].images:
        return [largest]
    return [smallest, largest]


def _run_cost(job: Job, trials: Sequence[Trial]) -> Cost:
    """Between two trials, each part of the cost is taken to grow evenly with the number of images."""

    def at_the_jobs_size(measured: list[float]) -> float:
        return float(np.interp(job.images, [trial.images for trial in trials], measured))

    step_seconds = at_the_jobs_size([trial.step_seconds for trial in trials])
    other_seconds = at_the_jobs_size([trial.other_seconds for trial in trials])
    fixed_bytes = at_the_jobs_size([trial.fixed_bytes for trial in trials])
    other_bytes = at_the_jobs_size([trial.other_bytes for trial in trials])
    growth = max(1.0, job.images / trials[-1].images)  # Beyond the largest trial.
    size = fixed_bytes + growth * other_bytes

    settings = job.experiment.settings
    if not isinstance(settings, TrainingSettings):
        return Cost(growth * other_seconds, size)
    pair = job.pair
    steps = settings.scheduled(len(pair.classes), len(pair.source), len(pair.target)).steps
    if not job.end_to_end:
        return Cost(steps * step_seconds + growth * other_seconds, size)
    # Outside the steps, an image is read about three times, which costs as much as training on it once.
    steps_to_train_on_all = job.images / (2 * settings.batch_size)
    return Cost((steps + steps_to_train_on_all) * step_seconds + other_seconds, size)


def _caching_cost(job: Job, listed: Sequence[ImageSet], trial: Trial) -> Cost:
    """What it costs to cache the decoded images, and the output of any frozen stages, if the cache has none of them."""
    seconds = 0.0
    views = trunk_views(job.experiment, job.options)
    if views:
        extractor = starting_backbone(job.experiment, listed, job.options)
        _, seconds = work_ahead([images.as_files() for images in listed], extractor, views, anew=True)
    images = sum(map(len, listed))
    return Cost(seconds, trial.cache_bytes * images / trial.images)
