"""A run's checked images as features, for pixels that come without a file, as arrays and the ONNX file's input do."""

from pathlib import Path

import numpy as np
import torch

from ..answers.table import Answer
from ..extract.extraction.extractor import Extractor
from ..extract.images import digest_array
from ..extract.inference.encoder import Request
from ..heads.model.model import Model
from ..heads.model.recognition import Recogniser
from ..runs.memory import held_features
from ..runs.stored import StoredRun

# How far apart one image's features may be, in cosine distance, if they were computed in a run's precision and again.
_TOLERANCE = {"fp32": 1e-3, "bf16": 2e-3, "fp16": 2e-3, "int8": 5e-2}


def recogniser_of(
    run: StoredRun, model: Model, extractor: Extractor, root: str | Path | None = None
) -> tuple[Recogniser | None, list[Answer]]:
    """Also returns the answers whose images are neither remembered nor at hand. `root` is the target's, if it moved."""
    answers = run.answers.standing()
    if not answers:
        return None, []
    features: dict[bytes, np.ndarray] = {}
    if memory := run.remembered():
        features = dict(zip(map(bytes, memory.past.digests), held_features(memory.past), strict=True))
    if others := [answer for answer in answers if answer.digest not in features]:
        requests = (Request(_file_of(answer, run, root), answer.digest, [0]) for answer in others)
        for answer, views in zip(others, extractor.encode(requests), strict=True):
            if isinstance(views, np.ndarray):
                features[answer.digest] = views[0]
    missing = [answer for answer in answers if answer.digest not in features]
    if len(missing) == len(answers):
        return None, missing
    rows = torch.from_numpy(np.stack([row[: model.dimension] for row in features.values()])).to(model.head.device)
    labels = run.checked_labels(digest_array(features), rows.device)
    assert labels is not None
    return Recogniser.fit(rows, labels, _TOLERANCE[extractor.provenance.precision]), missing


def _file_of(answer: Answer, run: StoredRun, root: str | Path | None) -> Path:
    file, was = Path(answer.path), Path(run.record.target.root or "")
    return run.root(root) / file.relative_to(was) if root and file.is_relative_to(was) else file
