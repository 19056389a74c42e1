"""From a fitted model to the files of its run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ..answers.table import Answer, Answers
from ..domains.class_names import UNKNOWN_NAME
from ..extract.files.tables import write_csv
from ..extract.images import ImageSet, digest_array, starts_of
from ..heads.core.features import Features, Task
from ..heads.core.findings import Findings
from ..heads.core.metrics import UNKNOWN
from ..heads.model.audit import share_interval
from ..heads.model.model import Model, Predictions
from ..runs import integrity
from ..runs.groups import describe_groups
from ..runs.memory import Memory
from ..runs.predictions import has_boxes, prediction_rows, score_quantiles, write_attributes, write_predictions
from ..runs.record import CheckedRecord, GroupName, RunRecord
from ..runs.samples import write_samples
from ..system import files, run_files
from ..system.notes import noted_warnings
from ..tasks.pair import DomainPair
from .advice import steps_for_a_run, worded
from .scores import evaluate


@dataclass(frozen=True)
class Fitted:
    """A run that is trained, and not yet written. `predictions` are those of all the pair's `targets`."""

    record: RunRecord
    pair: DomainPair
    task: Task
    model: Model
    predictions: Predictions
    features: Callable[[ImageSet], Features]  # Of other images of its domains, as the model takes them.
    save_backbone: Callable[[Path], None] | None = None  # Into a run's folder, if the backbone was trained.


def write_results(folder: Path, fitted: Fitted, memory: Memory, group_names: Mapping[int, GroupName]) -> None:
    """The record comes last, with the other files' checksums."""
    pair = fitted.pair
    model = fitted.model
    record = write_tables(folder, fitted, group_names)
    predictions = of_the_target(pair, fitted.predictions)
    answers = after_weighing(pair, fitted.predictions)
    if answers:
        record = replace(record, checked=checked_record(pair, answers, model.head.findings, predictions))
        files.write_json(folder / run_files.ANSWERS, answers.to_json())

    _write_images(folder, pair.target, predictions)
    files.write_tensors(folder / run_files.MODEL, model.state())
    memory.write(folder)
    write_samples(folder, pair.target, record.class_names, model, predictions, memory)

    written = [name for name in run_files.RESULTS if (folder / name).exists() and name != run_files.THUMBNAILS]
    record = replace(record, files=integrity.checksums(folder, written), notes=noted_warnings())
    record.write(folder)


def _write_images(folder: Path, target: ImageSet, predictions: Predictions) -> None:
    """Which files the predictions are of, so that a lost row, an edited one or a replaced image can be told."""
    images = {
        "paths": torch.from_numpy(integrity.path_keys(target.paths)),
        "digests": torch.from_numpy(target.digests),
        "closed_set_confidence": predictions.scores.confidence.half(),
        "prediction": predictions.prediction.int(),
    }
    files.write_tensors(folder / run_files.IMAGES, images)
    if predictions.sample is None:  # A large target only has the embeddings of a sample.
        files.write_tensors(folder / run_files.EMBEDDINGS, {"embeddings": predictions.scores.embedding.half()})


def write_tables(folder: Path, fitted: Fitted, group_names: Mapping[int, GroupName]) -> RunRecord:
    """Write the predictions, with any attributes, labels and scores. Returns the record with what the run has found."""
    pair = fitted.pair
    target = fitted.pair.target
    predictions = of_the_target(pair, fitted.predictions)
    record = _with_findings(fitted.record, pair, fitted.model, predictions, group_names)
    audited = np.full(len(target), pair.audit.is_of_this_target)
    rows = prediction_rows(target.paths, target.listed_order, record, predictions, audited)
    write_predictions(folder / run_files.PREDICTIONS, rows, has_boxes(target.paths))
    if pair.table:
        write_attributes(folder / run_files.ATTRIBUTES, target, pair.table.attributes, predictions)
    scores = evaluate(pair, predictions)
    if scores is not None:
        classes = [*record.class_names, UNKNOWN_NAME]
        scored = target.listed_order[pair.labelled[target.listed_order]]
        labels = ((target.paths[row], target.labels[row], classes[pair.right_answers[row]]) for row in scored)
        write_csv(folder / run_files.LABELS, ("path", "label", "answer"), labels)
        files.write_json(folder / run_files.METRICS, scores)
    return record


def of_the_target(pair: DomainPair, predictions: Predictions) -> Predictions:
    """The predictions without those of the earlier runs' images."""
    if not pair.earlier:
        return predictions
    is_of_the_target = torch.from_numpy(pair.targets.origin_of == 0)
    return predictions.only(is_of_the_target.to(predictions.group.device))


def after_weighing(pair: DomainPair, predictions: Predictions) -> Answers:
    """The answers, with a note on each that the model was given and did not keep, as a later class overrode it."""
    reopened = set[bytes]()
    if pair.checked:
        rows = pair.checked.rows
        dropped = rows if predictions.checked is None else rows[~predictions.checked.cpu()[rows]]
        reopened = set(map(bytes, pair.targets.digests[dropped.numpy()]))

    def weighed(answer: Answer) -> Answer:
        is_reopened = answer.digest in reopened
        return answer if answer.yielded == is_reopened else replace(answer, yielded=is_reopened)

    return pair.answers.changed(weighed)


def _with_findings(
    record: RunRecord, pair: DomainPair, model: Model, predictions: Predictions, group_names: Mapping[int, GroupName]
) -> RunRecord:
    findings = model.head.findings
    groups = describe_groups(pair, predictions, group_names)
    absent = [pair.classes[number] for number in findings.absent_classes or []]
    next_steps = steps_for_a_run(record.features, checked=bool(pair.checked))
    return replace(
        record,
        finished=True,
        search=sorted(model.head.search.used),
        cut=model.threshold if math.isfinite(model.threshold) else None,
        unknown_images=int((predictions.prediction == UNKNOWN).sum()),
        unknown_share=round(findings.unknown_share or 0.0, 4),
        unknown_range=[round(share, 4) for share in findings.unknown_range] if findings.unknown_range else None,
        unknown_score_quantiles=score_quantiles(predictions.scores.unknown_score.cpu().numpy()),
        absent_classes=absent,
        groups=groups,
        warnings=[*pair.warnings, *worded(findings.warnings, next_steps)],
        head_findings=model.head_findings,
        history=findings.history,
    )


def checked_record(pair: DomainPair, answers: Answers, findings: Findings, predictions: Predictions) -> CheckedRecord:
    in_force = digest_array(answers.in_force().by_digest)
    is_checked = pair.target.among(in_force)
    unchecked = int((~is_checked).sum())
    of_this_target = len(np.unique(starts_of(pair.target.digests[is_checked])))
    right, audited = findings.audit or (0, 0)
    covers = pair.audit.is_of_this_target

    interval = None
    if audited and covers and unchecked:
        interval = list(share_interval(right, audited, unchecked))
    sure = None
    if predictions.sure is not None:
        sure = int((predictions.sure.cpu().numpy() & ~is_checked).sum())
    left_audit = 0
    if covers:
        drawn = answers.drawn(pair.target_id, pair.precision)
        left_audit = len(drawn.answers) - audited
    return CheckedRecord(
        images=int(is_checked.sum()),
        in_new_classes=int((predictions.prediction >= len(pair.classes)).sum()),
        audited=audited,
        right=right,
        interval=interval,
        precision=pair.precision,
        sure=sure,
        covers=covers,
        remembered=len(in_force) - of_this_target,
        corrected=len(answers.corrected),
        yielded=len(answers) - len(in_force),
        left_audit=left_audit,
    )
