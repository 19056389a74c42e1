"""A run's checked images as features, for pixels that come without a file, as arrays and the ONNX file's input do."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from ..answers.table import Answer
from ..extract.files.decoding import MAX_PIXELS, UnreadableImage
from ..extract.images import digest_array
from ..heads.model.model import Model
from ..heads.model.recognition import Recogniser
from ..runs.memory import held_features
from ..runs.stored import StoredRun
from .pixels import open_image

# How far one image's features may move, as a share of the usual cosine distance between two images. With ResNet-50,
# another library's resizing moves them by up to 0.01%. Remembered ones may also be in bf16, and from a JPEG that was
# decoded at a reduced size, which moves them by up to 0.5%. The nearest other image is some 20% away.
_COMPUTED_NOW = 0.0005
_REMEMBERED = 0.02


class CheckedImages(NamedTuple):
    recogniser: Recogniser | None  # It knows the images again by their features. None if there is none to know.
    missing: list[Answer]  # The answers whose images are neither remembered nor at hand.


def checked_images_of(
    run: StoredRun,
    model: Model,
    features_of: Callable[[Image.Image], Tensor],
    root: str | Path | None = None,
    afresh: bool = False,
) -> CheckedImages:
    """Gather the features of a run's checked images. `root` is the target's folder, if that has moved.

    `features_of` gives one image's (1, dimension) features. It is used for an image that the run does not remember,
    or with `afresh` for every image that is at hand.
    """
    answers = run.answers.in_force()
    if not answers:
        return CheckedImages(None, [])

    features = _remembered_features(run)
    tolerances = dict.fromkeys(features, _REMEMBERED)
    for answer in answers:
        is_wanted = afresh or answer.digest not in features
        if is_wanted and (image := _image_of(answer, run, root)):
            features[answer.digest] = features_of(image)[0].cpu()
            tolerances[answer.digest] = _COMPUTED_NOW
    missing = [answer for answer in answers if answer.digest not in features]
    if len(missing) == len(answers):
        return CheckedImages(None, missing)

    rows = torch.stack([row[: model.dimension] for row in features.values()]).to(model.head.device)
    labels = run.checked_labels(digest_array(features), rows.device)
    assert labels is not None
    recogniser = Recogniser.fit(rows, labels, rows.new_tensor(list(tolerances.values())))
    return CheckedImages(recogniser, missing)


def _remembered_features(run: StoredRun) -> dict[bytes, Tensor]:
    """The features of every image that the run remembers, by its digest."""
    memory = run.remembered()
    if not memory:
        return {}
    rows = torch.from_numpy(held_features(memory.past))
    return {bytes(digest): row for digest, row in zip(memory.past.digests, rows, strict=True)}


def _image_of(answer: Answer, run: StoredRun, root: str | Path | None) -> Image.Image | None:
    """The answer's image at its full size, if the file is still the one that was checked."""
    file = Path(answer.path)
    old_root = Path(run.record.target.root or "")
    if root and file.is_relative_to(old_root):
        file = run.root(root) / file.relative_to(old_root)
    try:
        image, digest = open_image(file, side=MAX_PIXELS)
    except UnreadableImage:
        return None
    return image if digest == answer.digest else None
