"""Predicting for one image at a time, as a server does."""

import copy
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from PIL import Image

from ...extract.errors import InputError
from ...extract.files.decoding import MAX_BYTES, MAX_PIXELS, UnreadableImage, decode_bytes, digest_of, upright_rgb
from ...extract.inference.encoder import Encoder
from ...extract.stores.extractor import Extractor
from ...extract.stores.joining import join
from ...heads.core.features import UNCHECKED
from ...heads.fitted.model import Model
from ...storage.run_record import RunRecord
from ..contents.predictions import COLUMNS, prediction_rows

OneImage = Image.Image | np.ndarray | torch.Tensor | bytes | bytearray | memoryview | str | Path
Row = dict[str, Any]


class Predictor:
    """Call it with an image, or a list of them. It prints and writes nothing, and threads may share it."""

    def __init__(self, record: RunRecord, model: Model, extractor: Extractor, checked: Mapping[bytes, int]) -> None:
        self._record, self._model, self._provenance, self._checked = record, model, extractor.provenance, checked
        middle, self._encoders = model.head.reads_middle(model.head.settings), list[Encoder]()
        for part in extractor.parts or [extractor]:
            made = part.provenance
            if made.preprocessing.negative:  # It follows the part that has its network.
                self._encoders.append(copy.copy(self._encoders[-1]))
                self._encoders[-1].preprocessing = made.preprocessing
            else:
                network = part.backbone.build(middle)
                self._encoders.append(Encoder(network, made.preprocessing, made.precision, part.device, batch=1))
        self._lock = threading.Lock()  # The network already uses every core, and a head need not be safe in threads.
        self(Image.new("RGB", (8, 8)))  # So that the first real call is as quick as the rest.

    @overload
    def __call__(self, images: OneImage) -> Row: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Sequence[OneImage]) -> list[Row]: ...
    def __call__(self, images: Any) -> Row | list[Row]:
        if isinstance(images, list | tuple) or (isinstance(images, np.ndarray | torch.Tensor) and images.ndim == 4):
            return [self._row(image) for image in images]
        return self._row(images)

    def _row(self, given: OneImage) -> Row:
        path, steps = str(given) if isinstance(given, str | Path) else None, [e.preprocessing for e in self._encoders]
        try:
            # A large JPEG is decoded at a size that depends on the backbone, as it is for a store.
            opened = {side: _opened(given, side) for side in {one.resize for one in steps}}
        except UnreadableImage as problem:
            raise InputError(f"{path or 'The image'} cannot be used: {problem}.") from None
        views, digest = (
            [np.array(one.view(opened[one.resize][0], 0, b"")[None]) for one in steps],
            opened[steps[0].resize][1],
        )
        with self._lock, torch.no_grad():
            device = self._model.head.device
            parts = [encoder.forward(pixels) for encoder, pixels in zip(self._encoders, views, strict=True)]
            features = torch.from_numpy(join(self._provenance, parts, [e.dimension for e in self._encoders])).to(device)
            label = torch.tensor([self._checked.get(digest, UNCHECKED)], device=device) if self._checked else None
            predictions = self._model.decide(self._model.head.score(features), label)
        (row,) = prediction_rows([path], [0], self._record, predictions)
        return dict(zip(COLUMNS, row, strict=True))


def _opened(given: OneImage, side: int) -> tuple[Image.Image, bytes]:
    """Upright RGB pixels, and the digest of the file if there is one."""
    if isinstance(given, str | Path):
        file = Path(given).expanduser()
        if not file.is_file() or file.stat().st_size > MAX_BYTES:
            raise UnreadableImage(f"it is not a file of at most {MAX_BYTES >> 20} MB; check the path")
        given = file.read_bytes()
    if isinstance(given, bytes | bytearray | memoryview):
        return decode_bytes(bytes(given), side), digest_of(bytes(given))
    if isinstance(given, np.ndarray | torch.Tensor):
        given = _from_array(given.detach().cpu().numpy() if isinstance(given, torch.Tensor) else given)
    if not isinstance(given, Image.Image):
        raise UnreadableImage(f"it is a {type(given).__name__}; give a PIL image, an array, bytes or a path")
    if not 0 < given.width * given.height <= MAX_PIXELS:
        raise UnreadableImage(f"it must have from 1 to {MAX_PIXELS:,} pixels")
    try:
        return upright_rgb(given.copy()), b""
    except OSError as error:
        raise UnreadableImage(f"cut off or damaged ({error})") from None


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    shaped = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4)))
    if not shaped or array.dtype.kind not in "buif" or not 0 <= array.min() <= array.max() <= 255:
        raise UnreadableImage(
            f"it is {array.dtype} of shape {array.shape}; give height × width × RGB, from 0 to 255 or as floats to 1"
        )
    if array.dtype.kind in "bf" and array.max() <= 1:
        array = array * 255.0
    array = array.round().astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
