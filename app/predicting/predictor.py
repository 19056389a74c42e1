"""Predicting for a few images at a time, as a server does."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..extract.backbones.preprocessing import Preprocessing, Squares
from ..extract.errors import InputError
from ..extract.extraction.extractor import Extractor
from ..extract.extraction.joining import join
from ..extract.files.decoding import UnreadableImage, digest_of
from ..extract.images import digest_array
from ..extract.inference.encoder import Encoder, Use
from ..extract.inference.views import views_of
from ..heads.model.model import Model, Predictions
from ..heads.model.recognition import Recogniser
from ..runs.predictions import Row, as_dictionary, prediction_rows
from ..runs.stored import StoredRun
from .checked_images import checked_images_of
from .pixels import OneImage, open_image


@dataclass(frozen=True)
class Prepared:
    """One image, decoded and cut for the backbones."""

    path: str | None
    views: list[Squares]  # One for each part of the features.
    digest: bytes  # Of its file, or zeros if it came as pixels.

    @property
    def whole(self) -> np.ndarray:
        """The square in which the first backbone sees all of it."""
        return self.views[0].pixels[0]


class BatchPredictor:
    """Predicts for a batch of `Prepared` images. Threads may share it.

    It is quickest for one image at a time if it is `alone`, and otherwise for many.
    """

    def __init__(self, run: StoredRun, model: Model, extractor: Extractor, alone: bool) -> None:
        self._run = run
        self._model = model
        self._extractor = extractor
        self._encoders: list[Encoder] = []
        self._preprocessings: list[Preprocessing] = []
        use: Use = "alone" if alone else "service"
        for part in extractor.each_part:
            preprocessing = part.provenance.preprocessing
            # A negative follows the part that has its network.
            encoder = self._encoders[-1] if preprocessing.negative else part.new_encoder(use)
            self._preprocessings.append(preprocessing)
            self._encoders.append(encoder)
        self._pool = None if alone else ThreadPoolExecutor(torch.get_num_threads())
        self._lock = threading.Lock()  # The network already uses every core, and a head need not be safe in threads.
        self._warm_up()

    def _warm_up(self) -> None:
        """Predict once, so that the first real call is as quick as the rest."""
        blank = self.prepare(Image.new("RGB", (8, 8)), "")
        self.rows([replace(blank, digest=digest_of(b""))])  # With a digest, it needs no recogniser to be fitted.

    @property
    def largest_side(self) -> int:
        return max(preprocessing.resize for preprocessing in self._preprocessings)

    def prepare(self, image: OneImage, name: str) -> Prepared:
        """`name` is what a refusal calls the image."""
        try:
            opened, digest = open_image(image, self.largest_side)
        except UnreadableImage as problem:
            raise InputError(f"{name} cannot be used: {problem}.") from None
        only_the_plain_view = [[0] for _ in self._preprocessings]
        views = [view for (view,) in views_of(opened, b"", self._preprocessings, only_the_plain_view)]
        path = str(image) if isinstance(image, str | Path) else None
        return Prepared(path, views, digest)

    def features(self, images: Sequence[Prepared]) -> Tensor:
        """(images, dimension), joined as a store's are."""
        parts = []
        for place, encoder in enumerate(self._encoders):
            views = [image.views[place] for image in images]
            map_function = self._pool.map if self._pool and encoder.compiled else map
            rows = torch.from_numpy(encoder.features(views, map_function))
            parts.append(rows if self._model.reads_middle else rows[:, : encoder.dimension])
        dimensions = [encoder.dimension for encoder in self._encoders]
        return join(self._extractor.provenance, parts, dimensions).to(self._model.head.device)

    def predictions(self, images: Sequence[Prepared]) -> Predictions:
        """A checked image is known again by its file's digest, or by its features if it came as pixels."""
        digests = digest_array(image.digest for image in images)
        with self._lock, torch.no_grad():
            features = self.features(images)
            labels = self._run.checked_labels(digests, features.device)
            has_a_file = torch.from_numpy(digests.any(1)).to(features.device)
            if labels is not None and not has_a_file.all() and self._recogniser:
                labels = torch.where(has_a_file, labels, self._recogniser(features))
            return self._model.predict_batch(features, labels)

    @cached_property
    def _recogniser(self) -> Recogniser | None:
        def features_of(image: Image.Image) -> Tensor:
            return self.features([self.prepare(image, "")])

        return checked_images_of(self._run, self._model, features_of).recogniser

    def rows(self, images: Sequence[Prepared], predictions: Predictions | None = None) -> list[Row]:
        """The images' rows of predictions.csv. Give their `predictions` if those are already made."""
        paths = [image.path for image in images]
        audited = self._run.audited(digest_array(image.digest for image in images))
        predictions = predictions or self.predictions(images)
        rows = prediction_rows(paths, np.arange(len(paths)), self._run.record, predictions, audited)
        return [as_dictionary(row) for row in rows]


class Predictor:
    """Call it with an image, or a list of them. It prints nothing, and threads may share it."""

    def __init__(self, predictor: BatchPredictor) -> None:
        self._batches = predictor

    @overload
    def __call__(self, images: OneImage) -> Row: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, images: Sequence[OneImage]) -> list[Row]: ...

    def __call__(self, images: Any) -> Row | list[Row]:
        is_stacked = isinstance(images, np.ndarray | torch.Tensor) and images.ndim == 4
        if isinstance(images, list | tuple) or is_stacked:
            return [self._row(image, f"Item {place} of the batch") for place, image in enumerate(images)]
        return self._row(images, "The image")

    def _row(self, image: OneImage, name: str) -> Row:
        if isinstance(image, str | Path):
            name = f"{name}, {image},"
        prepared = self._batches.prepare(image, name)
        (row,) = self._batches.rows([prepared])
        return row
