"""Predicting for a few images at a time, as a server does."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from PIL import Image

from ..extract.backbones.preprocessing import Preprocessing
from ..extract.errors import InputError
from ..extract.extraction.extractor import Extractor
from ..extract.extraction.joining import join
from ..extract.files.decoding import (
    DIGEST_BYTES,
    MAX_BYTES,
    MAX_PIXELS,
    UnreadableImage,
    content_of,
    decode_bytes,
    digest_of,
    is_at_hand,
    upright_rgb,
)
from ..extract.inference.encoder import Encoder
from ..heads.core.features import UNCHECKED
from ..heads.model.model import Model
from ..heads.model.predictions import Predictions
from ..runs import integrity
from ..runs.predictions import as_dictionary, prediction_rows
from ..runs.stored import StoredRun

OneImage = Image.Image | np.ndarray | torch.Tensor | bytes | bytearray | memoryview | str | Path
Row = dict[str, Any]
_OVERSHOOT = 0.1  # Of the range. Resampling and sharpening leave values a little outside it.


@dataclass(frozen=True)
class Prepared:
    """One image: its view for each part of the features, and its file's digest or noughts."""

    path: str | None
    views: list[np.ndarray]
    digest: bytes


class Answering:
    """Threads may share it. It is quickest for one image at a time if it is `alone`, and otherwise for many."""

    def __init__(self, run: StoredRun, model: Model, extractor: Extractor, alone: bool) -> None:
        self._record, self._model, self._provenance = run.record, model, extractor.provenance
        self._checked = integrity.checked_labels(run.path, run.record)
        self._audited = integrity.audited_images(run.path, run.record)
        self._encoders, self._steps = list[Encoder](), list[Preprocessing]()
        for part in extractor.parts or [extractor]:
            self._steps.append(part.provenance.preprocessing)
            # A negative follows the part that has its network.
            self._encoders.append(self._encoders[-1] if self._steps[-1].negative else part.new_encoder(alone))
        self._pool = None if alone else ThreadPoolExecutor(torch.get_num_threads())
        self._lock = threading.Lock()  # The network already uses every core, and a head need not be safe in threads.
        self.rows([self.prepare(Image.new("RGB", (8, 8)), "")])  # So that the first real call is as quick as the rest.

    def prepare(self, given: OneImage, name: str) -> Prepared:
        try:
            # A large JPEG is decoded at a size that depends on the backbone, as it is for a store.
            opened = {side: _opened(given, side) for side in {steps.resize for steps in self._steps}}
        except UnreadableImage as problem:
            raise InputError(f"{name} cannot be used: {problem}.") from None
        views = [np.array(steps.view(opened[steps.resize][0], 0, b"")) for steps in self._steps]
        return Prepared(str(given) if isinstance(given, str | Path) else None, views, opened[self._steps[0].resize][1])

    def features(self, images: Sequence[Prepared]) -> torch.Tensor:
        parts, middle = [], self._model.head.reads_middle(self._model.head.settings)
        for place, encoder in enumerate(self._encoders):
            views = np.stack([image.views[place] for image in images])
            batches = [views[start : start + encoder.batch] for start in range(0, len(views), encoder.batch)]
            each = self._pool.map if self._pool and encoder.compiled else map
            parts.append(
                np.concatenate(list(each(encoder.forward, batches)))[:, : None if middle else encoder.dimension]
            )
        joined = join(self._provenance, parts, [encoder.dimension for encoder in self._encoders])
        return torch.from_numpy(joined).to(self._model.head.device)

    def predictions(self, images: Sequence[Prepared]) -> Predictions:
        with self._lock, torch.no_grad():
            features, head = self.features(images), self._model.head
            labels = torch.tensor([self._checked.get(image.digest, UNCHECKED) for image in images], device=head.device)
            return self._model.decide(head.sound(head.score(features), len(images)), labels if self._checked else None)

    def rows(self, images: Sequence[Prepared], predictions: Predictions | None = None) -> list[Row]:
        audited = self._audited(
            np.frombuffer(b"".join(image.digest for image in images), np.uint8).reshape(len(images), -1)
        )
        paths, predictions = [image.path for image in images], predictions or self.predictions(images)
        return list(
            map(as_dictionary, prediction_rows(paths, np.arange(len(paths)), self._record, predictions, audited))
        )


class Predictor:
    """Call it with an image, or a list of them. It prints nothing, and threads may share it."""

    def __init__(self, answering: Answering) -> None:
        self._answering = answering

    @overload
    def __call__(self, images: OneImage) -> Row: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, images: Sequence[OneImage]) -> list[Row]: ...

    def __call__(self, images: Any) -> Row | list[Row]:
        if isinstance(images, list | tuple) or (isinstance(images, np.ndarray | torch.Tensor) and images.ndim == 4):
            return [self._row(image, f"Item {place} of the batch") for place, image in enumerate(images)]
        return self._row(images, "The image")

    def _row(self, given: OneImage, name: str) -> Row:
        named = f"{name}, {given}," if isinstance(given, str | Path) else name
        return self._answering.rows([self._answering.prepare(given, named)])[0]


def _opened(given: OneImage, side: int) -> tuple[Image.Image, bytes]:
    """Upright RGB pixels, and the digest of the file if there is one."""
    if isinstance(given, str | Path):
        file = Path(given).expanduser()
        if not is_at_hand(file) or (file.is_file() and file.stat().st_size > MAX_BYTES):
            raise UnreadableImage(f"it is not a file of at most {MAX_BYTES >> 20} MB; check the path")
        try:
            given = content_of(file)
        except OSError as error:
            raise UnreadableImage(f"cannot be opened ({error.strerror})") from None
    if isinstance(given, bytes | bytearray | memoryview):
        return decode_bytes(bytes(given), side), digest_of(bytes(given))
    if isinstance(given, torch.Tensor):
        given = (given.float() if given.is_floating_point() else given).detach().cpu().numpy()
    if isinstance(given, np.ndarray):
        given = _from_array(given)
    if not isinstance(given, Image.Image):
        raise UnreadableImage(f"it is a {type(given).__name__}; give a PIL image, an array, bytes or a path")
    if not 0 < given.width * given.height <= MAX_PIXELS:
        raise UnreadableImage(f"it must have from 1 to {MAX_PIXELS:,} pixels")
    try:
        return upright_rgb(given.copy()), bytes(DIGEST_BYTES)
    except MemoryError:
        raise
    except Exception as error:  # Pillow raises many types on a closed or broken image.
        raise UnreadableImage(f"closed, cut off or damaged ({error})") from None


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    shaped = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4)))
    top = _full_scale(array) if shaped and array.dtype.kind in "buif" else None
    if top is None:
        values = f", from {array.min():g} to {array.max():g}" if shaped and array.dtype.kind in "uif" else ""
        raise UnreadableImage(
            f"it is {array.dtype} of shape {array.shape}{values}; give height × width × RGB, from 0 to 255 or as "
            "floats from 0 to 1"
        )
    array = (array * np.float32(255 / top)).clip(0, 255).round().astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _full_scale(array: np.ndarray) -> int | None:
    """The value of white. Fractions that stay far under 255 are more likely standardised or scaled than black."""
    low, high = float(array.min()), float(array.max())
    if array.dtype.kind in "ui":
        return 255 if 0 <= low <= high <= 255 else None
    top = 1 if high <= 1 + _OVERSHOOT else 255
    unclear = top == 255 and high < 16 and bool((array != array.round()).any())
    return (
        top
        if -_OVERSHOOT * top <= low <= high <= (1 + _OVERSHOOT) * top
        and not unclear
        and (top == 1 or low >= 0 or high > 128)
        else None
    )
