"""Claiming a run folder, and filling it."""

import logging
import math
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..domains.class_names import UNKNOWN_NAME
from ..extract.backbones.backbones import TORCHVISION_BACKBONE
from ..extract.errors import InputError
from ..extract.files.tables import write_csv
from ..formats import files, run_files
from ..formats.run_record import CheckedRecord, GroupName, RunRecord, read_record
from ..heads.core.features import UNCHECKED
from ..heads.core.findings import Findings
from ..heads.core.metrics import UNKNOWN
from ..heads.model.audit import share_interval
from ..heads.model.model import Model
from ..heads.model.predictions import Predictions
from ..methods.experiment import Experiment
from ..predicting.drift import score_quantiles
from ..runs import integrity
from ..runs.groups import describe_groups
from ..runs.predictions import has_boxes, prediction_rows, write_attributes, write_predictions
from ..runs.samples import Samples
from ..system.notes import PASSING, noted_warnings
from ..tasks.pair import DomainPair
from .advice import steps_for_a_run, worded
from .scores import evaluate

log = logging.getLogger("unida")


@dataclass(frozen=True)
class RunFolder:
    """A finished run, or one with a checkpoint, is only ever replaced on request."""

    path: Path
    overwrite: bool = False

    def resumed(self, experiment: Experiment) -> Experiment:
        """A checkpoint from an earlier release goes on as it began, whatever defaults have come since."""
        if (record := self._record()) and (self.path / run_files.CHECKPOINT).exists():
            before = experiment.as_before(record.settings)
            if record.format_version < 3 and record.recipe == experiment.recipe == "paper":
                before = before.with_recorded(record.settings)  # The recipe has been corrected since.
            return experiment if before.difference(record) else before
        return experiment

    def earlier_paper_backbone(self) -> str | None:
        """The paper recipes once fetched their weights from torchvision, and such a run goes on with that file."""
        record = self._record()
        if self.overwrite or not (record and record.features and record.recipe == "paper"):
            return None
        return TORCHVISION_BACKBONE if record.features.backbone == TORCHVISION_BACKBONE else None

    def check(self, experiment: Experiment, identity: str | None = None) -> bool:
        """Refuse a folder that holds other work. Given the identity, says whether this very run is whole there."""
        if not run_files.is_run(self.path):
            inside = {file.name for file in self.path.glob("*") if not file.name.startswith(".")}
            if self.path.is_file() or inside - {run_files.TENSORBOARD}:
                raise InputError(f"{self.path} exists and is not a run folder. Choose another `out=`.")
            return False
        record = read_record(self.path, finished=False)
        if self.overwrite or not (record.finished or (self.path / run_files.CHECKPOINT).exists()):
            return False
        how = experiment.difference(record)
        if how is None and identity not in (None, record.identity):
            how = "its images, features or checked labels differ"
        if how:
            raise InputError(
                f"{self.path} already holds another run: {how}. Choose another `out=`, or add `overwrite=True`."
            )
        if not record.finished or identity is None:
            return False
        damage = integrity.damage(self.path, record)
        # A file that has changed may hold the user's corrections, and a tuned backbone took hours.
        if "changed" in damage.values() or (damage and experiment.end_to_end):
            raise InputError(
                f"{self.path} holds this run, but {integrity.damage_in_words(damage)}. Restore that, choose another "
                "`out=`, or add `overwrite=True`."
            )
        if damage:
            log.warning(
                "In %s, %s. The run is made again.", self.path, integrity.damage_in_words(damage), extra=PASSING
            )
        return not damage

    def spare(self, inputs: Iterable[str | Path | None], labels: bool, attributes: bool) -> None:
        """Refuse a run that would write over one of its `inputs`, or over a file of the user's."""
        if not (record := self._record()):
            return
        given = [path for path in (Path(name).expanduser() for name in inputs if name) if path.exists()]
        users = integrity.users_files(self.path, record)
        unused = {run_files.LABELS: not labels, run_files.METRICS: not labels, run_files.ATTRIBUTES: not attributes}
        for name in run_files.RESULTS:
            file = self.path / name
            if (not unused[name]) if name in users else (file.exists() and any(map(file.samefile, given))):
                whose = "an input of this run" if any(map(file.samefile, given)) else "not as a run wrote it"
                raise InputError(f"{file} is {whose}, and would be lost. Move it elsewhere, or choose another `out=`.")

    def start(self, record: RunRecord) -> None:
        """Mark the folder as unfinished, and clear the results of any run before."""
        self.path.mkdir(parents=True, exist_ok=True)
        if before := self._record():
            users, checkpoint = integrity.users_files(self.path, before), self.path / run_files.CHECKPOINT
            replace(before, finished=False).write(self.path)
            for name in set(run_files.RESULTS) - set(users):
                (self.path / name).unlink(missing_ok=True)
            if self.overwrite and (before.identity != record.identity or not integrity.opens(checkpoint)):
                checkpoint.unlink(missing_ok=True)
            wanted = {part.weights[:16] for part in record.features.plain_parts} if record.features else set()
            for carried in (self.path / run_files.CARRIED).glob("*/backbone.json"):
                if carried.parent.name not in wanted:
                    shutil.rmtree(carried.parent)
        record.write(self.path)

    def _record(self) -> RunRecord | None:
        return read_record(self.path, finished=False) if run_files.is_run(self.path) else None

    def finish(
        self,
        record: RunRecord,
        pair: DomainPair,
        model: Model,
        predictions: Predictions,
        samples: Samples,
        names: Mapping[int, GroupName] | None = None,
    ) -> None:
        """`names` are those that some groups had in the run that this one updates."""
        target, record = pair.target, _with_findings(record, pair, model, predictions, samples)
        for note in record.groups:
            if names and note["group"] in names:
                note["words"], note["guess"] = names[note["group"]]["words"], names[note["group"]]["guess"]
        audited = np.full(len(target), not pair.checked or pair.checked.covers)
        rows = prediction_rows(target.paths, target.listed_order, record, predictions, audited)
        write_predictions(self.path / run_files.PREDICTIONS, rows, has_boxes(target.paths))
        given, standing = _given_and_standing(pair, predictions)
        labels = np.where(standing, pair.checked.labels, UNCHECKED) if pair.checked else None
        integrity.write_images(self.path, target, labels, given & ~standing, _earlier_answers(pair, samples))
        files.write_tensors(self.path / run_files.MODEL, model.state())
        written = [run_files.PREDICTIONS, run_files.IMAGES, run_files.MODEL]
        written += [run_files.BACKBONE] if record.end_to_end else []
        if pair.table:
            written.append(run_files.ATTRIBUTES)
            write_attributes(self.path / run_files.ATTRIBUTES, target, pair.table.attributes, predictions)
        if (scores := evaluate(pair, predictions)) is not None:
            written += [run_files.LABELS, run_files.METRICS]
            classes, scored = [*pair.classes, UNKNOWN_NAME], target.listed_order[pair.labelled[target.listed_order]]
            answers = ((target.paths[row], target.labels[row], classes[pair.truth[row]]) for row in scored)
            write_csv(self.path / run_files.LABELS, ("path", "label", "answer"), answers)
            files.write_json(self.path / run_files.METRICS, scores)
        written += samples.write(self.path)
        replace(record, files=integrity.checksums(self.path, written), notes=noted_warnings()).write(self.path)
        (self.path / run_files.CHECKPOINT).unlink(missing_ok=True)


def _with_findings(
    record: RunRecord, pair: DomainPair, model: Model, predictions: Predictions, samples: Samples
) -> RunRecord:
    findings, groups = model.head.findings, describe_groups(pair, predictions, model.threshold, samples.names)
    absent = [pair.classes[number] for number in findings.absent_classes or []]
    doubted = {note["hard_images_of"] for note in groups}
    return replace(
        record,
        finished=True,
        search=sorted(model.head.search.used),
        cut=model.threshold if math.isfinite(model.threshold) else None,
        unknown_images=int((predictions.prediction == UNKNOWN).sum()),
        unknown_share=round(findings.unknown_share or 0.0, 4),
        unknown_range=[round(share, 4) for share in findings.unknown_range] if findings.unknown_range else None,
        unknown_score_quantiles=score_quantiles(predictions.scores.unknown_score.cpu().numpy()),
        absent_classes=[name for name in absent if name not in doubted],
        groups=groups,
        checked=_checked(pair, findings, predictions, samples),
        warnings=[*pair.warnings, *worded(findings.warnings, steps_for_a_run(record.features, bool(pair.checked)))],
        history=findings.history,
    )


def _given_and_standing(pair: DomainPair, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Which images have a checked label, and for which it has not yielded to a later class."""
    given = pair.checked.labels != UNCHECKED if pair.checked else np.zeros(len(pair.target), bool)
    return given, given & False if predictions.checked is None else predictions.checked.cpu().numpy()


def _earlier_answers(pair: DomainPair, samples: Samples) -> dict[bytes, int]:
    """Those that stand for images of other targets."""
    if not (pair.checked and samples.memory):
        return {}
    number = {name: place for place, name in enumerate([*pair.classes, *pair.new_classes])} | {UNKNOWN_NAME: UNKNOWN}
    own = set(map(bytes, pair.target.digests[pair.checked.labels != UNCHECKED]))
    return {digest: number[label] for digest, label in samples.memory.standing().items() if digest not in own}


def _checked(pair: DomainPair, findings: Findings, predictions: Predictions, samples: Samples) -> CheckedRecord | None:
    if pair.checked is None:
        return None
    given, standing = _given_and_standing(pair, predictions)
    right, audited = findings.audit or (0, 0)
    covered = audited and pair.checked.covers
    return CheckedRecord(
        images=int(standing.sum()),
        in_new_classes=int((predictions.prediction >= len(pair.classes)).sum()),
        audited=audited,
        right=right,
        interval=list(share_interval(right, audited, int((~standing).sum()))) if covered else None,
        precision=pair.checked.precision,
        sure=None if predictions.sure is None else int((predictions.sure.cpu().numpy() & ~standing).sum()),
        covers=pair.checked.covers,
        remembered=len(_earlier_answers(pair, samples)),
        corrected=pair.checked.corrected,
        yielded=len(samples.memory.yielded) if samples.memory else int((given & ~standing).sum()),
    )
