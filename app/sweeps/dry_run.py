"""What a sweep would do, with its time and disk, from a few timed steps of each kind of run."""

import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..backbones.options import ImageOptions
from ..domains.opening import with_digests, with_features
from ..domains.waiting import work_ahead
from ..extract.cores import usable_cores
from ..extract.errors import InputError, log, silenced
from ..extract.images import ImageSet
from ..fitting.tuned_backbone import starting_backbone, trunk_views
from ..heads.core.features import evenly
from ..heads.core.training import Monitor, TrainingSettings
from ..system import run_files
from ..system.places import cache_in
from ..tasks.pair import PairingRules
from .estimate import Cost, Estimate
from .jobs import Job, Workload
from .plan import Plan
from .rows import grouped
from .runner import Runner

_EXTRACTED = 32  # Images of each domain whose features stand in for those that the cache lacks.
_MOST_CACHED = 20_000  # Images of each domain in a cached trial.
_MOST_LIVE = 64  # The same end to end, unless a batch is larger.
_CACHED_STEPS = 60
_LIVE_STEPS = 8
_EPOCHS = 4  # Some losses wait for the first to end, so only the last two are timed.
_OF_A_FIXED_SIZE = (run_files.MODEL, run_files.BACKBONE)


class Rehearsal(Workload):
    """It extracts only a few images. `preparation` is what the rest would cost."""

    def __init__(self, plan: Plan, out: Path) -> None:
        super().__init__(plan, out)
        self.preparation = Cost()

    def with_features(self, options: ImageOptions) -> list[ImageSet]:
        listed = list(self.listed.values())
        views = self.views[options]
        if all(images.origin.parts for images in listed):
            return super().with_features(options)
        stored = next((images.origin.provenance for images in listed if images.origin.parts), None)
        lacking, seconds = work_ahead(listed, options.extractor(stored), views)
        if not lacking:
            return super().with_features(options)
        samples = [images if images.origin.parts else _thinned(images, _EXTRACTED).as_sample() for images in listed]
        samples = with_features(samples, options, views, announce=False)
        origin = samples[0].origin
        self.preparation += Cost(seconds, 4 * lacking * views * (origin.dimension + origin.middle))
        return [_with_borrowed_features(images, sample) for images, sample in zip(listed, samples, strict=True)]


def _with_borrowed_features(images: ImageSet, sample: ImageSet) -> ImageSet:
    if images.origin.parts:
        return images
    images = with_digests(images)
    repeated = sample.only(np.arange(len(images)) % len(sample))
    return replace(repeated, paths=images.paths, labels=images.labels, digests=images.digests)


def _thinned(images: ImageSet, most: int) -> ImageSet:
    return images.only(evenly(len(images), most).numpy())


def estimate(workload: Rehearsal, stacks: Sequence[Sequence[Job]], cards: Sequence[str]) -> Estimate:
    """`cards` are those on which the stacks would run side by side."""
    processes = max(1, min(len(cards), len(stacks)))
    costs: dict[str, Cost] = {}
    preparation = workload.preparation
    prepared = set()
    with _sharing_the_cores(processes):
        for alike in grouped(stacks, _kind).values():
            by_size = sorted(alike, key=lambda stack: stack[0].images)
            ends = by_size[:1] if by_size[0][0].end_to_end else [by_size[0], by_size[-1]]
            trials = [_trial(workload.plan, stack) for stack in {stack[0].images: stack for stack in ends}.values()]
            costs |= {job.identity: _cost(job, trials) for stack in alike for job in stack}
            job = alike[0][0]
            if job.end_to_end and (cached := (job.options, _frozen_stages(job))) not in prepared:
                prepared.add(cached)
                preparation += _decoding(job, list(workload.listed.values()), trials[0])
    device = workload.plan.options.torch_device
    runs = [(str(job), costs.pop(job.identity, None)) for job in workload.jobs]
    return Estimate(
        runs, preparation, processes, torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    )


@contextmanager
def _sharing_the_cores(processes: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, max(1, usable_cores() // processes)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _frozen_stages(job: Job) -> int | None:
    return vars(job.entry.experiment.settings).get("frozen_stages")


def _kind(stack: Sequence[Job]) -> tuple[Any, ...]:
    """Equal for stacks whose steps cost about the same."""
    job = stack[0]
    experiment = stack[0].entry.experiment
    batch = vars(experiment.settings).get("batch_size")
    return experiment.name, experiment.recipe, experiment.mode, _frozen_stages(job), batch, job.options, len(stack)


@dataclass(frozen=True)
class _Trial:
    """What one run of a short stack took, on a task of so many `images`."""

    images: int
    step_seconds: float
    other_seconds: float
    fixed_bytes: float  # Of what is kept, the model and the backbone.
    other_bytes: float
    cache_bytes: int


class _Stopwatch(Monitor):
    def __init__(self) -> None:
        self.ends_of_steps: list[float] = []

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        self.ends_of_steps.append(time.perf_counter())


def _trial(plan: Plan, stack: Sequence[Job]) -> _Trial:
    log.info("Timing a few steps of %s.", stack[0])
    stack = [_shortened(job) for job in stack]
    # The first cached run in a process also pays for imports. End to end, those hardly count.
    for _ in range(1 if stack[0].end_to_end else 2):
        with tempfile.TemporaryDirectory() as scratch, cache_in(Path(scratch, "cache")), silenced():
            out = Path(scratch, "out")
            watch = _Stopwatch()
            started = time.perf_counter()
            outcomes = Runner(plan, out).run(stack, watch)
            seconds = time.perf_counter() - started
            sizes = {file: file.stat().st_size for file in Path(scratch).rglob("*") if file.is_file()}
    for job in stack:
        if error := outcomes[job.identity].get("error"):
            raise InputError(f"{job} failed in its first steps: {error}")
    steps = np.diff(watch.ends_of_steps)
    step = statistics.median(steps[len(steps) // 2 :]) if len(steps) else 0.0
    kept = {file: size for file, size in sizes.items() if file.is_relative_to(out)}
    fixed = sum(size for file, size in kept.items() if file.name in _OF_A_FIXED_SIZE)
    return _Trial(
        images=stack[0].images,
        step_seconds=step / len(stack),
        other_seconds=max(0.0, seconds - step * len(watch.ends_of_steps)) / len(stack),
        fixed_bytes=fixed / len(stack),
        other_bytes=(sum(kept.values()) - fixed) / len(stack),
        cache_bytes=sum(sizes.values()) - sum(kept.values()),
    )


def _shortened(job: Job) -> Job:
    """With a few steps, and on a sample of its images."""
    experiment = job.entry.experiment
    pair = job.pair
    most = _MOST_CACHED
    if isinstance(settings := experiment.settings, TrainingSettings):
        steps = _LIVE_STEPS if job.end_to_end else _CACHED_STEPS
        experiment = replace(experiment, settings=replace(settings, steps=steps, epoch_steps=steps // _EPOCHS))
        most = max(_MOST_LIVE, settings.batch_size) if job.end_to_end else most
    job = replace(job, entry=replace(job.entry, experiment=experiment), frozen=None)
    if max(len(pair.source), len(pair.target)) <= most and not job.end_to_end:
        return job
    first_of_each_class = np.unique(pair.source.labels, return_index=True)[1]
    source = pair.source.only(np.union1d(first_of_each_class, evenly(len(pair.source), most)))
    target = _thinned(pair.target, most)
    listed = [source.as_sample(), target.as_sample()]
    rules = PairingRules(table=pair.table)
    return replace(job, pair=replace(pair, source=source, target=target), listed=listed, rules=rules)


def _cost(job: Job, trials: Sequence[_Trial]) -> Cost:
    """Between two trials, each part of the cost is taken to grow evenly with the number of images."""

    def at_its_size(part: str) -> float:
        return float(np.interp(job.images, [trial.images for trial in trials], [vars(t)[part] for t in trials]))

    growth = max(1.0, job.images / trials[-1].images)
    step = at_its_size("step_seconds")
    other = at_its_size("other_seconds")
    size = at_its_size("fixed_bytes") + growth * at_its_size("other_bytes")
    settings = job.entry.experiment.settings
    pair = job.pair
    if not isinstance(settings, TrainingSettings):
        return Cost(growth * other, size)
    steps = settings.scheduled(len(pair.classes), len(pair.source), len(pair.target)).steps
    if not job.end_to_end:
        return Cost(steps * step + growth * other, size)
    # Outside the steps, an image is read about three times, which costs as much as training on it once.
    return Cost((steps + job.images / (2 * settings.batch_size)) * step + other, size)


def _decoding(job: Job, listed: Sequence[ImageSet], trial: _Trial) -> Cost:
    """Of the decoded images, and of the output of any frozen stages. The cache may already have them."""
    experiment = job.entry.experiment
    seconds = 0.0
    if views := trunk_views(experiment, job.options):
        extractor = starting_backbone(experiment, listed, job.options)
        seconds = work_ahead([images.as_files() for images in listed], extractor, views, anew=True)[1]
    return Cost(seconds, trial.cache_bytes * sum(map(len, listed)) / trial.images)
