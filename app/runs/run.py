"""A finished run as users see it."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.opening.cache import open_domains
from ..data.opening.domains import find_domain
from ..data.opening.image_options import ImageOptions, tuned_backbone
from ..data.tasks.cached_features import cached_features
from ..data.tasks.selection import SelectedImages
from ..extract.errors import InputError
from ..extract.files.tables import write_csv
from ..extract.files.vocabulary import read_names
from ..extract.locking import locked
from ..extract.networks.text import TEXT_BACKBONE, reads_text
from ..extract.stores.extractor import Extractor
from ..extract.stores.provenance import Provenance, require_compatible
from ..heads.core.features import UNCHECKED
from ..heads.core.head import Head
from ..heads.core.versions import version_of
from ..heads.fitted.model import Model, Predictions
from ..storage import files, run_format
from ..storage.run_record import GroupNote, read_record
from .actions.export import export
from .actions.naming import group_names, store_names
from .actions.outputs import outside, table_file
from .actions.predictor import Predictor
from .contents import integrity
from .contents.drift import drift_warning, score_quantiles
from .contents.predictions import COLUMNS, class_names, prediction_rows, read_predictions, write_attributes
from .contents.samples import review_sample
from .display.summary import run_summary
from .identity.finding_methods import stored_method

log = logging.getLogger("unida")


class Run:
    """`classes` are the source's class names. `metrics` is None unless the target had labels."""

    def __init__(self, path: Path) -> None:
        self.path, self._record = path, read_record(path)
        self.classes: list[str] = self._record.classes
        self.new_classes: list[str] = self._record.new_classes
        self.settings: dict[str, Any] = self._record.settings
        self.unknown_share: float = self._record.unknown_share
        self.unknown_range: list[float] | None = self._record.unknown_range
        self.absent_classes: list[str] = self._record.absent_classes
        self.groups: list[GroupNote] = self._record.groups
        self.warnings: list[str] = self._record.warnings
        scores = path / run_format.METRICS
        listed = self._record.files is None or scores.name in self._record.files
        scored = listed and scores.exists() and not integrity.damage(path, self._record, scores.name)
        self.metrics: dict[str, float | None] | None = files.read_json(scores) if scored else None

    @cached_property
    def predictions(self) -> list[dict[str, Any]]:
        """The rows of predictions.csv."""
        return read_predictions(self.path, self._record)

    def summary(self) -> str:
        return run_summary(self.path, self._record, self.metrics)

    def predict(
        self,
        domain: str | Path,
        out: str | Path | None = None,
        *,
        attributes_out: str | Path | None = None,
        method: str | type[Head] | None = None,
        weights: str | Path | None = None,
        root: str | Path | None = None,
        strict: bool = False,
        device: str | None = None,
    ) -> list[dict[str, Any]]:
        """Predict for new images, each on its own, with the columns of predictions.csv. As `unida predict`."""
        if attributes_out is not None and not self._record.attributes:
            raise InputError(f"{self.path} predicts no attributes. Adapt with `attributes=` first.")
        table, attribute_table = (table_file(self._record, file) if file else None for file in (out, attributes_out))
        named = [Path(file).expanduser().resolve() for file in (domain, out, attributes_out) if file]
        if len(set(named)) < len(named):
            raise InputError("The new images' list, `out=` and `attributes_out=` must be different files. Rename one.")
        options = ImageOptions(weights=weights, root=root, strict=strict, device=device)
        model = self._model(options, method)
        images, predictions = self._predictions(model, domain, options)
        rows = list(prediction_rows(images.paths, images.listed_order.tolist(), self._record, predictions))
        quantiles = self._record.unknown_score_quantiles
        if quantiles is None and not integrity.damage(self.path, self._record, run_format.PREDICTIONS):
            quantiles = score_quantiles(np.array([row["unknown_score"] for row in self.predictions]))
        if quantiles and (warning := drift_warning(quantiles, predictions.scores.unknown_score.cpu().numpy())):
            log.warning("%s", warning)
        if table:
            write_csv(table, COLUMNS, rows)
        if attribute_table:
            write_attributes(attribute_table, images, self._record.attributes or [], predictions)
        return [dict(zip(COLUMNS, row, strict=True)) for row in rows]

    def predictor(
        self, *, method: str | type[Head] | None = None, weights: str | Path | None = None, device: str | None = None
    ) -> Predictor:
        """Load everything once. The result takes a PIL image, an array, bytes or a path, and gives its row."""
        options = ImageOptions(weights=weights, device=device)
        extractor, model = self._extractor(options), self._model(options, method)
        return Predictor(self._record, model, extractor, integrity.checked_labels(self.path, self._record))

    def review(
        self,
        out: str | Path,
        *,
        count: int | None = None,
        random: int | None = None,
        group: int | None = None,
        label: str | None = None,
        seed: int = 0,
        root: str | Path | None = None,
        method: str | type[Head] | None = None,
    ) -> list[dict[str, Any]]:
        """Write a table of images to check, and beside it a page for checking them. As `unida review`."""
        from .actions.review import Review

        def sample() -> dict[str, torch.Tensor]:
            if run_format.SAMPLE in integrity.written(self._record):
                return files.read_tensors(integrity.require_whole(self.path, self._record, run_format.SAMPLE))
            options = ImageOptions(root=root or self._record.target.root)
            model, target = self._model(options, method), self._record.target.domains[0]
            paths = {row["path"] for row in self.predictions}
            images, predictions = self._predictions(model, target, options, paths)
            return review_sample(images.paths, model, predictions)

        review = Review(self.path, self._record, self.predictions, Path(out).expanduser(), root)
        return review.write(sample, count, random, group, label, seed)

    def name(
        self,
        *,
        vocabulary: str | Path | None = None,
        backbone: str | Path | None = None,
        root: str | Path | None = None,
        device: str | None = None,
    ) -> dict[int, list[str]]:
        """Name the groups with a backbone that reads text, and keep the names in the run. As `unida name`."""
        names, reader = (
            None if vocabulary is None else read_names(Path(vocabulary).expanduser()),
            backbone or TEXT_BACKBONE,
        )
        reader = TEXT_BACKBONE if ImageOptions(backbone=reader).automatic else reader
        if not reads_text(str(reader)):
            raise InputError(f"{reader} cannot read text. Use a SigLIP or CLIP model, such as {TEXT_BACKBONE}.")
        with locked(self.path):
            if integrity.damage(self.path, self._record, run_format.PREDICTIONS):
                raise InputError(
                    f"{self.path}'s predictions.csv has changed, and is not written over. Restore it first."
                )
            extractor = ImageOptions(backbone=reader, device=device).extractor().single("Naming")
            named = group_names(self.path, self._record, self.predictions, self._images(root), extractor, names)
            self._record = store_names(self.path, read_record(self.path), self.predictions, named)
            del self.predictions
            self.groups = self._record.groups
            if (self.path / run_format.REPORT).exists():
                self.report()
        return {group: note["words"] for group, note in named.items()}

    def export(self, out: str | Path, *, copy: bool = False, root: str | Path | None = None) -> dict[str, int]:
        """Lay the target out as a folder per class and per group; returns their sizes. As `unida export`."""
        images = self._images(root)
        digests = integrity.digests_of(self.path, self._record, [row["path"] for row in self.predictions])
        return export(self.predictions, digests, images, outside(self._record, out), copy)

    def report(self) -> Path:
        """Write report.html. As `unida report`."""
        from .display.page import write_run_report  # matplotlib and scikit-learn take seconds to import.

        return write_run_report(self.path, self._record, self.predictions, self.metrics)

    def figures(self, out: str | Path, *others: "Run") -> list[Path]:
        """Save the report's charts as PDF and PNG, or with other runs their curves together. As `unida figures`."""
        from ..report.pages import figure_style, save_for_print
        from .display.figures import RunFigures, compared

        runs, folder = [self, *others], outside(self._record, out)
        distinct = len({run.path.resolve().name for run in runs}) == len(runs)
        drawn = {
            run.path.resolve().name if distinct else str(run.path): RunFigures(
                run.path, run._record, run.predictions, run.metrics is not None
            )
            for run in runs
        }
        own = next(iter(drawn.values()))
        with figure_style():
            figures = compared(drawn) if others else own.plain() | own.against_labels()
            if not figures:
                raise InputError(
                    "These runs have no curves to compare. They need labelled unknowns, or training steps."
                )
            folder.mkdir(parents=True, exist_ok=True)
            return [
                file for name, figure in figures.items() for file in save_for_print(figure, folder / f"unida-{name}")
            ]

    def explain(
        self,
        images: str | Path | Sequence[str | Path],
        out: str | Path,
        *,
        method: str | type[Head] | None = None,
        device: str | None = None,
    ) -> Path:
        """Draw Grad-CAM maps of a few images into a PNG file. As `unida explain`."""
        from .display.saliency import draw_saliency

        options = ImageOptions(device=device)
        extractor = self._extractor(options).single("A saliency map")
        paths = [Path(image).expanduser() for image in ([images] if isinstance(images, str | Path) else images)]
        return draw_saliency(
            self._model(options, method), class_names(self._record), extractor, paths, outside(self._record, out)
        )

    def _predictions(
        self, model: Model, domain: str | Path, options: ImageOptions, only: Collection[str] | None = None
    ) -> tuple[SelectedImages, Predictions]:
        listed = find_domain(domain, options.root, labelled=False)
        middle = model.head.reads_middle(model.head.settings)
        (opened,) = open_domains([listed], options, 1, (str(self.path), self._provenance()), middle)
        kept = ["" if only is None or path in only else None for path in opened.index.paths]
        if "" not in kept:
            raise InputError(f"{domain} no longer holds the images of {self.path}. Adapt again.")
        images = SelectedImages.of([opened], [kept], by_label=False)
        features = cached_features(images, 1, options.torch_device, middle)
        if (dimension := features.dimension - features.middle) != model.dimension:
            raise InputError(
                f"{domain} holds features of dimension {dimension}, but {self.path} was trained on dimension "
                f"{model.dimension}. Make both with the same network."
            )
        labels = None
        if checked := integrity.checked_labels(self.path, self._record):
            found = [checked.get(bytes(digest), UNCHECKED) for digest in images.digests]
            labels = torch.tensor(found, device=features.device)
        return images, model.predict(features, labels)

    def _images(self, root: str | Path | None) -> Path:
        if (folder := root or self._record.target.root) is None:
            raise InputError(f"{self.path} was made from imported features. Give the images' folder with `root=`.")
        return Path(folder).expanduser().resolve()

    def _extractor(self, options: ImageOptions) -> Extractor:
        if (provenance := self._provenance()) is None:
            raise InputError(f"{self.path} was made from imported features, so it has no backbone. Adapt on images.")
        extractor = options.extractor(provenance)
        require_compatible(str(self.path), provenance, "the backbone on this machine", extractor.provenance)
        return extractor

    def _model(self, options: ImageOptions, given: str | type[Head] | None) -> Model:
        name = self._record.method
        method = stored_method(name, given, self.path)
        if "+" in (version := version_of(method)) and version != self._record.method_version:
            log.warning("The code of %s has changed since %s was made, so its predictions may too.", name, self.path)
        head = method(method.Settings.build(name, method.Settings.past() | self.settings), options.torch_device)
        return Model.from_state(
            head, files.read_tensors(integrity.require_whole(self.path, self._record, run_format.MODEL))
        )

    def _provenance(self) -> Provenance | None:
        provenance = self._record.features
        if provenance and self._record.end_to_end:
            integrity.require_whole(self.path, self._record, run_format.BACKBONE)
            tuned = tuned_backbone(self.path)
            return replace(provenance, backbone=tuned.name, weights=tuned.digest, weights_file=None)
        return provenance
