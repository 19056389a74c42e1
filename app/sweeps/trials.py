"""Timing a few steps of a stack, on a sample of its images."""

import statistics
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..extract.errors import InputError, log, silenced
from ..extract.images import ImageSet
from ..heads.core.features import evenly
from ..heads.core.training import Monitor, TrainingSettings
from ..system import run_files
from ..system.places import cache_in
from ..tasks.pair import PairingRules
from .jobs import Job, Stack
from .plan import Plan
from .runner import Runner

# The size of a trial. A larger one gives a better estimate, and makes the user wait longer for it.
_MOST_CACHED_IMAGES = 20_000  # In each domain.
_MOST_END_TO_END_IMAGES = 64  # In each domain, unless a batch is larger.
_CACHED_STEPS = 60
_END_TO_END_STEPS = 8
_EPOCHS = 4  # Some losses wait for the first to end, so only the last two are timed.

_FILES_OF_A_FIXED_SIZE = (run_files.MODEL, run_files.BACKBONE)


@dataclass(frozen=True)
class Trial:
    """What one run of a shortened stack took."""

    images: int  # In its source and its target together.
    step_seconds: float
    other_seconds: float  # Outside its steps.
    fixed_bytes: float  # What is kept of its model and its backbone, which does not grow with the images.
    other_bytes: float  # All else that is kept of it.
    cache_bytes: int  # What the whole stack put into the cache.


class _Stopwatch(Monitor):
    def __init__(self) -> None:
        self.ends_of_steps: list[float] = []

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        self.ends_of_steps.append(time.perf_counter())

    def step_seconds(self) -> float:
        """The median over the later half of the steps."""
        durations = np.diff(self.ends_of_steps)
        if len(durations) == 0:
            return 0.0
        return statistics.median(durations[len(durations) // 2 :])


def run_trial(plan: Plan, stack: Stack) -> Trial:
    log.info("Timing a few steps of %s.", stack[0])
    shortened = [_shortened(job) for job in stack]
    if not stack[0].end_to_end:
        _measure(plan, shortened)  # The first run in a process also pays for imports. End to end, those hardly count.
    return _measure(plan, shortened)


def _measure(plan: Plan, stack: Stack) -> Trial:
    """Run the stack with a temporary folder and a temporary cache."""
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

    step_seconds = watch.step_seconds()
    other_seconds = max(0.0, seconds - step_seconds * len(watch.ends_of_steps))
    kept = {file: size for file, size in sizes.items() if file.is_relative_to(out)}
    kept_bytes = sum(kept.values())
    fixed_bytes = sum(size for file, size in kept.items() if file.name in _FILES_OF_A_FIXED_SIZE)
    runs = len(stack)
    return Trial(
        images=stack[0].images,
        step_seconds=step_seconds / runs,
        other_seconds=other_seconds / runs,
        fixed_bytes=fixed_bytes / runs,
        other_bytes=(kept_bytes - fixed_bytes) / runs,
        cache_bytes=sum(sizes.values()) - kept_bytes,
    )


def _shortened(job: Job) -> Job:
    """The job with only a few steps, on a sample of its images, and without `agreement`."""
    experiment = job.experiment
    settings = experiment.settings
    most_images = _MOST_CACHED_IMAGES
    if isinstance(settings, TrainingSettings):
        steps = _END_TO_END_STEPS if job.end_to_end else _CACHED_STEPS
        experiment = replace(experiment, settings=replace(settings, steps=steps, epoch_steps=steps // _EPOCHS))
        if job.end_to_end:
            most_images = max(_MOST_END_TO_END_IMAGES, settings.batch_size)
    job = replace(job, entry=replace(job.entry, experiment=experiment), frozen=None)

    is_small = max(len(job.pair.source), len(job.pair.target)) <= most_images
    if is_small and not job.end_to_end:
        return job
    return _on_a_sample(job, most_images)


def _on_a_sample(job: Job, most_images: int) -> Job:
    pair = job.pair
    _, first_of_each_class = np.unique(pair.source.labels, return_index=True)
    source_rows = np.union1d(first_of_each_class, evenly(len(pair.source), most_images))
    source = pair.source.only(source_rows)
    target = thinned(pair.target, most_images)
    return replace(
        job,
        pair=replace(pair, source=source, target=target),
        listed=[source.as_sample(), target.as_sample()],
        rules=PairingRules(table=pair.table),  # The split has been applied already.
    )


def thinned(images: ImageSet, most: int) -> ImageSet:
    """At most so many of the images, evenly spaced."""
    return images.only(evenly(len(images), most).numpy())
