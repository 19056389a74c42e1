"""Claiming a run folder, and filling it."""

import math
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from . import __version__
from . import run_format as files
from .evaluation import evaluate
from .experiments import Experiment
from .extract.errors import InputError
from .extract.recipe import Recipe
from .extract.tables import write_csv
from .group_notes import describe_groups
from .heads.features import Task
from .heads.model import Answers, Model
from .names import UNKNOWN_NAME
from .pairing import Pairing
from .predictions import COLUMNS, prediction_rows, write_attributes
from .selection import Selection

_MAP_POINTS = 600  # Of each domain, kept for the report's t-SNE map.


def run_identity(experiment: Experiment, pairing: Pairing, recipe: Recipe | None) -> str:
    """Equal for two runs exactly when they have the same settings, features, images and labels."""
    table = pairing.table
    return files.fingerprint(
        [
            experiment.identity(),
            recipe and [recipe.weights, str(recipe.preprocessing), recipe.precision],
            [[images.checksum, _views(images)] for images in (pairing.source, pairing.target)],
            table and [table.classes, table.attributes, table.values.tolist()],
        ]
    )


def _views(images: Selection) -> int | None:
    return min((domain.store.views for domain in images.domains if domain.store), default=None)


@dataclass(frozen=True)
class RunFolder:
    """A finished run, or one with a checkpoint, is only ever replaced on request."""

    path: Path
    overwrite: bool = False

    def check(self, experiment: Experiment, identity: str | None = None) -> bool:
        """Refuse a folder that holds other work. Given the identity, says whether this very run is finished there."""
        if not files.is_run(self.path):
            inside = {file.name for file in self.path.glob("*") if not file.name.startswith(".")}
            if self.path.is_file() or inside - {files.TENSORBOARD}:
                raise InputError(f"{self.path} exists and is not a run folder. Choose another --out.")
            return False
        record = files.read_record(self.path, finished=False)
        if self.overwrite or not (record["finished"] or (self.path / files.CHECKPOINT).exists()):
            return False
        held = {"method": record["method"], "end_to_end": record["end_to_end"], **record["settings"]}
        changed = [name for name, value in experiment.identity().items() if held.get(name, value) != value]
        if changed or identity not in (None, record["identity"]):
            how = f"its {changed[0]} is {held[changed[0]]}" if changed else "its images or features differ"
            raise InputError(f"{self.path} already holds another run: {how}. Choose another --out, or add --overwrite.")
        return record["finished"] and identity is not None

    def start(self, record: dict[str, Any]) -> None:
        """Mark the folder as unfinished, and clear the results of any run before."""
        self.path.mkdir(parents=True, exist_ok=True)
        if self.overwrite:
            (self.path / files.CHECKPOINT).unlink(missing_ok=True)
        files.write_json(self.path / files.RECORD, record | {"finished": False})
        for name in files.RESULTS:
            (self.path / name).unlink(missing_ok=True)

    def finish(
        self, record: dict[str, Any], pairing: Pairing, model: Model, answers: Answers, points: dict[str, torch.Tensor]
    ) -> None:
        target, classes, findings = pairing.target, pairing.classes, model.head.findings
        write_csv(self.path / files.PREDICTIONS, COLUMNS, prediction_rows(target, classes, answers))
        if pairing.table:
            write_attributes(self.path / files.ATTRIBUTES, target, pairing.table.attributes, answers)
        if (scores := evaluate(pairing, answers)) is not None:
            names, rows = [*classes, UNKNOWN_NAME], target.listed_order[pairing.labelled[target.listed_order]]
            labels = ((target.paths[row], target.labels[row], names[pairing.truth[row]]) for row in rows)
            write_csv(self.path / files.LABELS, ("path", "label", "answer"), labels)
            files.write_json(self.path / files.METRICS, scores)
        files.write_tensors(self.path / files.MODEL, model.state())
        files.write_tensors(self.path / files.MAP, points)
        found = {
            "finished": True,
            "search": sorted(model.head.search.used),
            "cut": model.cut if math.isfinite(model.cut) else None,
            "unknown_images": int((answers.group >= 0).sum()),
            "unknown_share": round(findings.unknown_share or 0.0, 4),
            "absent_classes": [classes[number] for number in findings.absent_classes or []],
            "groups": describe_groups(pairing, answers),
            "warnings": findings.warnings,
            "history": findings.history,
        }
        files.write_json(self.path / files.RECORD, record | found)
        (self.path / files.CHECKPOINT).unlink(missing_ok=True)


def opening_record(
    experiment: Experiment, pairing: Pairing, split: str | None, recipe: Recipe | None, device: torch.device
) -> dict[str, Any]:
    """What is known of a run before it trains. It holds no times, so that equal runs give equal files."""
    libraries = {name: metadata.version(name) for name in ("torch", "numpy")}
    return {
        "format_version": files.FORMAT_VERSION,
        "identity": run_identity(experiment, pairing, recipe),
        **experiment.to_json(),
        "split": split,
        "classes": pairing.classes,
        "attributes": pairing.table.attributes if pairing.table else None,
        "source": _describe(pairing.source),
        "target": _describe(pairing.target),
        "features": recipe.to_json() if recipe else None,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "versions": {"unida": __version__, "python": platform.python_version(), **libraries},
    }


def _describe(images: Selection) -> dict[str, Any]:
    first = images.domains[0]
    skipped = [entry for domain in images.domains for entry in domain.skipped]
    return {
        "domains": [str(domain.path) for domain in images.domains],
        "root": str(first.root) if first.root else None,
        "images": len(images),
        "views": _views(images),
        "skipped": [{"path": entry["path"], "reason": entry["reason"]} for entry in skipped],
    }


def map_points(task: Task, model: Model, answers: Answers) -> dict[str, torch.Tensor]:
    source, target = task.source.spread(_MAP_POINTS), task.target.spread(_MAP_POINTS)
    with torch.no_grad():
        embedding = model.head.embed_source(task.source.take(source))
    return {
        "source": embedding.half(),
        "source_class": task.labels[source],
        "target": answers.scores.embedding[target].half(),
        "target_class": answers.prediction[target],
    }
