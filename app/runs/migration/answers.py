"""The answers of a run of format 4 or earlier, which has no answers.json."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...answers.table import CHOSEN, RANDOM, Answer, Answers
from ...domains.class_names import UNKNOWN_NAME
from ...extract.errors import InputError
from ...heads.core.features import UNCHECKED
from ...system import run_files
from ..integrity import RunFiles, path_keys
from ..table import PredictionTable


def migrated_answers(run: RunFiles) -> Answers:
    has_a_memory = run.is_whole(run_files.MEMORY_NOTES)
    answers = _from_the_memory(run) if has_a_memory else _from_the_labels(run)
    return Answers({answer.digest: answer for answer in answers})


def _from_the_memory(run: RunFiles) -> Iterator[Answer]:
    notes = run.json(run_files.MEMORY_NOTES)
    classes_then = [frozenset(names) for names in notes["classes_then"]]
    for row in notes["answers"]:
        yield Answer(
            label=row["label"],
            path=row["file"],
            digest=bytes.fromhex(row["digest"]),
            sample=row["sample"],
            classes=classes_then[row["classes_then"]],
            audit=row["target"] if row["sample"] == RANDOM else "",
            yielded=row["yielded"],
        )


def _from_the_labels(run: RunFiles) -> Iterator[Answer]:
    """Only each image's label was kept, and not how the image was picked."""
    saved = {name: values.numpy() for name, values in run.tensors(run_files.IMAGES).items()}
    classes = frozenset(run.record.class_names)
    names = [*run.record.class_names, UNKNOWN_NAME]
    path_of = _paths_by_key(run)
    yielded = saved.get("again", np.zeros(len(saved["paths"]), bool))
    answered = (saved["checked"] != UNCHECKED) | yielded
    for row in np.flatnonzero(answered).tolist():
        path = Path(run.record.target.root or "", path_of.get(saved["paths"][row], ""))
        yield Answer(
            label=UNKNOWN_NAME if yielded[row] else names[saved["checked"][row]],
            path=str(path),
            digest=bytes(saved["digests"][row]),
            sample=CHOSEN,
            classes=frozenset() if yielded[row] else classes,
            yielded=bool(yielded[row]),
        )
    for digest, label in zip(saved.get("earlier_digests", ()), saved.get("earlier_checked", ()), strict=True):
        yield Answer(label=names[label], path="", digest=bytes(digest), classes=classes)


def _paths_by_key(run: RunFiles) -> dict[int, str]:
    with suppress(InputError):  # An answer counts without its path.
        paths = PredictionTable.read(run).paths
        return dict(zip(path_keys(paths).tolist(), paths, strict=True))
    return {}
