"""Running one stack of a sweep, and saving what came of each of its runs."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ..extract.errors import log
from ..fitting.fit import fit
from ..fitting.identity import opening_record
from ..fitting.monitors import Watching
from ..fitting.results import Fitted
from ..fitting.scores import evaluate
from ..heads.core.errors import OUT_OF_GPU_MEMORY
from ..heads.core.metrics import UNKNOWN
from ..heads.core.training import Monitor
from ..heads.model.fitting import fit_models
from ..heads.model.model import Predictions
from ..runs.folder import RunFolder
from ..system.notes import PASSING
from ..system.slurm import ends_the_job
from ..tasks.features import features_of
from . import criteria, folder
from .folder import Outcome
from .jobs import Job, Stack
from .keeping import PREDICTIONS, SCORES, Kept
from .plan import Plan


class Runner:
    def __init__(self, plan: Plan, out: Path) -> None:
        self.plan = plan
        self.out = out
        self._references: dict[int, np.ndarray] = {}  # What `auto` predicts, by the `id` of a job's frozen pair.

    def run(self, stack: Stack, monitor: Monitor) -> dict[str, Outcome]:
        """Train the stack. Its outcomes are saved and returned, by the runs' identities."""
        outcomes = self._outcomes(stack, monitor)
        by_identity = {job.identity: outcome for job, outcome in zip(stack, outcomes, strict=True)}
        folder.save_outcomes(self.out, by_identity)
        for job, outcome in zip(stack, outcomes, strict=True):
            if "error" in outcome:
                log.warning("%s failed: %s", job, outcome["error"], extra=PASSING)
            elif job.end_to_end:
                Kept(self.out, job.identity).drop_checkpoint()
        return by_identity

    def _outcomes(self, stack: Stack, monitor: Monitor) -> list[Outcome]:
        try:
            self._find_reference(stack[0])  # First, so that nothing can fail after a long training.
            if stack[0].end_to_end:
                return [self._run_end_to_end(stack[0], monitor)]
            return self._run_cached(stack, monitor)
        except Exception as error:
            if isinstance(error, OSError) or ends_the_job(error):  # A full disk would fail every other run too.
                raise
            return [_failure(error) for _ in stack]

    def _find_reference(self, job: Job) -> None:
        if job.frozen and id(job.frozen) not in self._references:
            task = job.frozen.cached_task(1, self.plan.options.torch_device, middle=True)
            self._references[id(job.frozen)] = criteria.reference_predictions(task)

    def _run_cached(self, stack: Stack, monitor: Monitor) -> list[Outcome]:
        """`fit` makes one run at a time, so a stack takes its steps here. A test holds each run equal to `adapt`'s."""
        pair = stack[0].pair
        experiment = stack[0].experiment  # What is read of the features is the same for the whole stack.
        device = self.plan.options.torch_device
        task = pair.cached_task(experiment.views_read, device, experiment.reads_middle)
        features = partial(features_of, views=1, device=device, middle=task.source.middle > 0)

        heads = [job.experiment.head(device) for job in stack]
        results = fit_models(heads, task, monitor)

        outcomes = []
        for job, result in zip(stack, results, strict=True):
            if isinstance(result, Exception):
                outcomes.append(_failure(result))
                continue
            model, predictions = result
            record = opening_record(job.experiment, pair, job.task.split.name, job.provenance, job.options, device)
            fitted = Fitted(record, pair, task, model, predictions, features)
            outcomes.append(self._finish(job, fitted))
        return outcomes

    def _run_end_to_end(self, job: Job, monitor: Monitor) -> Outcome:
        outcome: Outcome = {}

        def finish(fitted: Fitted) -> None:
            outcome.update(self._finish(job, fitted))

        run = RunFolder(Kept(self.out, job.identity).run, overwrite=True)  # It still goes on from its own checkpoint.
        fit(job.experiment, job.listed, job.rules, job.options, run, Watching(also=monitor), finish=finish)
        return outcome

    def _finish(self, job: Job, fitted: Fitted) -> Outcome:
        """Score a run, and write what is to be kept of it."""
        kept = Kept(self.out, job.identity)
        default_level = PREDICTIONS if job.end_to_end else SCORES
        level = self.plan.keep or default_level

        candidate = criteria.Candidate.of(fitted)
        if level != SCORES or self.plan.selection.function:
            kept.write_candidate(candidate)
        labelled_scores = evaluate(fitted.pair, fitted.predictions) or {}
        label_free_scores = self._label_free_scores(job, fitted, candidate)
        kept.write(fitted, level)

        return {
            "scores": labelled_scores | label_free_scores,
            "warnings": [str(warning) for warning in fitted.model.head.findings.warnings],
            "predictions": _digest(fitted.predictions),
        }

    def _label_free_scores(self, job: Job, fitted: Fitted, candidate: criteria.Candidate) -> dict[str, float]:
        predicted = fitted.predictions.prediction.cpu().numpy()
        scores = {"unknown_share": 100 * (fitted.model.head.findings.unknown_share or 0)}
        if job.frozen:
            scores[criteria.AGREEMENT] = criteria.agreement(self._references[id(job.frozen)], predicted)
        scores["rejected_share"] = 100 * float((predicted == UNKNOWN).mean())
        scores[criteria.SND] = criteria.soft_neighbourhood_density(candidate.probabilities)
        if fitted.pair.held_out:
            scores[criteria.SOURCE_ACCURACY] = criteria.held_out_accuracy(fitted)
        return {name: round(value, 4) for name, value in scores.items()}


def _failure(error: Exception) -> Outcome:
    if isinstance(error, torch.OutOfMemoryError):
        return {"error": OUT_OF_GPU_MEMORY}
    return {"error": str(error) or repr(error)}


def _digest(predictions: Predictions) -> str:
    """A short hash of each image's class, its group and its attributes. It shows when two runs gave the same."""
    columns = [predictions.prediction, predictions.group]
    if predictions.attributes is not None:
        columns.append(predictions.attributes > 0.5)
    content = b"".join(column.cpu().numpy().tobytes() for column in columns)
    return hashlib.sha256(content).hexdigest()[:16]
