"""Claiming a run folder, and filling it."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..data.names import UNKNOWN_NAME
from ..data.pairing import DomainPair
from ..extract.errors import InputError
from ..extract.tables import write_csv
from ..heads.features import Task
from ..heads.model import Model, Predictions
from ..storage import files, run_format
from . import integrity
from .evaluation import evaluate
from .experiment import Experiment
from .group_notes import describe_groups
from .predictions import COLUMNS, prediction_rows, write_attributes

log = logging.getLogger("unida")
_MAP_POINTS = 600  # Of each domain, kept for the report's t-SNE map.


@dataclass(frozen=True)
class RunFolder:
    """A finished run, or one with a checkpoint, is only ever replaced on request."""

    path: Path
    overwrite: bool = False

    def resumed(self, experiment: Experiment) -> Experiment:
        """A checkpoint from an earlier release goes on as it began, whatever defaults have come since."""
        if (record := self._record()) and (self.path / run_format.CHECKPOINT).exists():
            before = experiment.as_before(record["settings"])
            return experiment if before.difference(record) else before
        return experiment

    def check(self, experiment: Experiment, identity: str | None = None) -> bool:
        """Refuse a folder that holds other work. Given the identity, says whether this very run is whole there."""
        if not run_format.is_run(self.path):
            inside = {file.name for file in self.path.glob("*") if not file.name.startswith(".")}
            if self.path.is_file() or inside - {run_format.TENSORBOARD}:
                raise InputError(f"{self.path} exists and is not a run folder. Choose another --out.")
            return False
        record = run_format.read_record(self.path, finished=False)
        if self.overwrite or not (record["finished"] or (self.path / run_format.CHECKPOINT).exists()):
            return False
        how = experiment.difference(record)
        if how is None and identity not in (None, record["identity"]):
            how = "its images or features differ"
        if how:
            raise InputError(f"{self.path} already holds another run: {how}. Choose another --out, or add --overwrite.")
        if not record["finished"] or identity is None:
            return False
        damage = integrity.damage(self.path, record)
        # A file that has changed may hold the user's corrections, and a tuned backbone took hours.
        if "changed" in damage.values() or (damage and experiment.end_to_end):
            raise InputError(
                f"{self.path} holds this run, but {integrity.damage_in_words(damage)}. Restore that, choose another "
                "--out, or add --overwrite."
            )
        if damage:
            log.warning("In %s, %s. The run is made again.", self.path, integrity.damage_in_words(damage))
        return not damage

    def spare(self, inputs: Iterable[str | Path | None], labels: bool, attributes: bool) -> None:
        """Refuse a run that would write over one of its `inputs`, or over a file of the user's."""
        if not (record := self._record()):
            return
        given = [path for path in (Path(name).expanduser() for name in inputs if name) if path.exists()]
        users = integrity.users_files(self.path, record)
        unused = {run_format.LABELS: not labels, run_format.METRICS: not labels, run_format.ATTRIBUTES: not attributes}
        for name in run_format.RESULTS:
            file = self.path / name
            if (not unused[name]) if name in users else (file.exists() and any(map(file.samefile, given))):
                whose = "an input of this run" if any(map(file.samefile, given)) else "not as a run wrote it"
                raise InputError(f"{file} is {whose}, and would be lost. Move it elsewhere, or choose another --out.")

    def start(self, record: dict[str, Any]) -> None:
        """Mark the folder as unfinished, and clear the results of any run before."""
        self.path.mkdir(parents=True, exist_ok=True)
        if before := self._record():
            users, checkpoint = integrity.users_files(self.path, before), self.path / run_format.CHECKPOINT
            files.write_json(self.path / run_format.RECORD, before | {"finished": False})
            for name in set(run_format.RESULTS) - set(users):
                (self.path / name).unlink(missing_ok=True)
            if self.overwrite and (before["identity"] != record["identity"] or not integrity.opens(checkpoint)):
                checkpoint.unlink(missing_ok=True)
        files.write_json(self.path / run_format.RECORD, record | {"finished": False})

    def _record(self) -> dict[str, Any] | None:
        return run_format.read_record(self.path, finished=False) if run_format.is_run(self.path) else None

    def finish(
        self,
        record: dict[str, Any],
        pair: DomainPair,
        model: Model,
        predictions: Predictions,
        points: dict[str, torch.Tensor],
    ) -> None:
        target, classes, findings = pair.target, pair.classes, model.head.findings
        write_csv(self.path / run_format.PREDICTIONS, COLUMNS, prediction_rows(target, classes, predictions))
        integrity.write_images(self.path, target)
        written = [run_format.PREDICTIONS, run_format.IMAGES, run_format.MODEL, run_format.MAP]
        written += [run_format.BACKBONE] if record["end_to_end"] else []
        if pair.table:
            written.append(run_format.ATTRIBUTES)
            write_attributes(self.path / run_format.ATTRIBUTES, target, pair.table.attributes, predictions)
        if (scores := evaluate(pair, predictions)) is not None:
            written += [run_format.LABELS, run_format.METRICS]
            names, rows = [*classes, UNKNOWN_NAME], target.listed_order[pair.labelled[target.listed_order]]
            labels = ((target.paths[row], target.labels[row], names[pair.truth[row]]) for row in rows)
            write_csv(self.path / run_format.LABELS, ("path", "label", "answer"), labels)
            files.write_json(self.path / run_format.METRICS, scores)
        files.write_tensors(self.path / run_format.MODEL, model.state())
        files.write_tensors(self.path / run_format.MAP, points)
        found = {
            "finished": True,
            "search": sorted(model.head.search.used),
            "cut": model.threshold if math.isfinite(model.threshold) else None,
            "unknown_images": int((predictions.group >= 0).sum()),
            "unknown_share": round(findings.unknown_share or 0.0, 4),
            "absent_classes": [classes[number] for number in findings.absent_classes or []],
            "groups": describe_groups(pair, predictions),
            "warnings": [*pair.warnings, *findings.warnings],
            "history": findings.history,
            "files": integrity.checksums(self.path, written),
        }
        files.write_json(self.path / run_format.RECORD, record | found)
        (self.path / run_format.CHECKPOINT).unlink(missing_ok=True)


def map_points(task: Task, model: Model, predictions: Predictions) -> dict[str, torch.Tensor]:
    source, target = task.source.spread(_MAP_POINTS), task.target.spread(_MAP_POINTS)
    with torch.no_grad():
        embedding = model.head.embed_source(task.source.take(source))
    return {
        "source": embedding.half(),
        "source_class": task.labels[source],
        "target": predictions.scores.embedding[target].half(),
        "target_class": predictions.prediction[target],
    }
