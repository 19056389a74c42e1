"""A finished run as users see it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..backbones.options import ImageOptions
from ..extract.backbones.backbones import TEXT_BACKBONE
from ..extract.backbones.text import reads_text
from ..extract.errors import InputError, counted, from_extra
from ..extract.files.vocabulary import read_names
from ..extract.files.writing import locked
from ..fitting.parent import Parent
from ..fitting.renaming import Renaming
from ..fitting.update import update
from ..predicting.domain import predict_domain
from ..predicting.predictor import BatchPredictor, Predictor
from ..reports.summary import named_scores, run_summary
from ..runs.folder import RunFolder
from ..runs.naming import group_names, store_names
from ..runs.outputs import outside
from ..runs.predictions import as_dictionary, each_prediction
from ..runs.record import GroupNote
from ..runs.stored import Method, open_run
from ..shipping.class_folders import export
from ..system import run_files
from ..system.notes import noting_warnings

Paths = str | Path | Sequence[str | Path]


def as_list(paths: Paths | None) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths or ())


class Run:
    """`classes` are the source's class names. `metrics` is None unless the target had labels.

    `stored` reads the run's folder. It is for the rest of unida, and not part of the public API.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stored = open_run(path)
        record = self.stored.record
        self.classes: list[str] = record.classes
        self.new_classes: list[str] = record.new_classes
        self.settings: dict[str, Any] = record.settings
        self.unknown_share: float = record.unknown_share
        self.unknown_range: list[float] | None = record.unknown_range
        self.absent_classes: list[str] = record.absent_classes
        self.groups: list[GroupNote] = record.groups
        self.warnings: list[str] = record.warnings
        self.metrics: dict[str, float | None] | None = self.stored.metrics()

    @cached_property
    def predictions(self) -> list[dict[str, Any]]:
        """The rows of predictions.csv."""
        return list(each_prediction(self.stored))

    @cached_property
    def embeddings(self) -> np.ndarray:
        """(images, dimension): the target in the space where groups are found, in the order of `predictions`."""
        return self.stored.embeddings()

    def __repr__(self) -> str:
        record = self.stored.record
        facts = [record.method, counted(record.target.images, "image"), f"{record.unknown_images} unknown"]
        facts += [f"{name} {value:.1f}" for name, value in named_scores(self.metrics)[:1]]
        return f"<Run {self.path}: {', '.join(facts)}>"

    def __str__(self) -> str:
        return self.summary()

    def summary(self) -> str:
        return run_summary(self.stored)

    def predict(
        self,
        domain: str | Path,
        out: str | Path | None = None,
        *,
        top: int | None = None,
        attributes_out: str | Path | None = None,
        method: Method = None,
        backbone: str | Path | None = None,
        weights: str | Path | None = None,
        root: str | Path | None = None,
        label_column: str | None = None,
        label_level: int | None = None,
        strict: bool = False,
        device: str | None = None,
    ) -> list[dict[str, Any]]:
        """Predict for new images, each on its own, with the columns of predictions.csv. As `unida predict`."""
        options = ImageOptions(
            backbone=backbone,
            weights=weights,
            root=root,
            label_column=label_column,
            label_level=label_level,
            strict=strict,
            device=device,
        )
        predicted = predict_domain(self.stored, domain, out, attributes_out, method, options, top)
        return list(map(as_dictionary, predicted.rows()))

    def predictor(
        self,
        *,
        method: Method = None,
        backbone: str | Path | None = None,
        weights: str | Path | None = None,
        device: str | None = None,
    ) -> Predictor:
        """Load everything once. The result takes a PIL image, an array, bytes or a path, and gives its row."""
        return Predictor(self._batches(method, backbone=backbone, weights=weights, device=device))

    @noting_warnings()
    def update(
        self,
        images: str | Path | None = None,
        out: str | Path | None = None,
        *,
        checked: Paths = (),
        add_source: Paths = (),
        rename: Mapping[str, str] | None = None,
        min_precision: float | None = None,
        unlabelled: bool = False,
        with_weights: bool = False,
        report: bool = True,
        overwrite: bool = False,
        method: Method = None,
        backbone: str | Path | None = None,
        weights: str | Path | None = None,
        root: str | Path | None = None,
        label_column: str | None = None,
        label_level: int | None = None,
        strict: bool = False,
        device: str | None = None,
    ) -> "Run":
        """Make the run `out` from this one, with new images, answers or classes. As `unida update`."""
        if out is None:
            raise InputError("An update is a new run. Give its folder as `out=`.")
        options = ImageOptions(
            backbone=backbone,
            weights=weights,
            root=root,
            label_column=label_column,
            label_level=label_level,
            strict=strict,
            device=device,
        )
        renamed = Renaming.of(rename or {}, self.stored.record.class_names)
        stored = open_run(self.path)
        if images is None and not add_source:  # Then `root` can only be where its own target has moved to.
            stored = stored.moved_to(root)
        parent = Parent(stored, options, method, images is not None, renamed)
        folder = RunFolder(Path(out).expanduser(), overwrite)
        update(parent, images, as_list(add_source), as_list(checked), min_precision, unlabelled, folder, with_weights)
        run = Run(folder.path)
        if report and not (folder.path / run_files.REPORT).exists():
            run.report()
        return run

    def label(
        self,
        out: str | Path,
        *,
        port: int | None = None,
        browser: bool = True,
        method: Method = None,
        backbone: str | Path | None = None,
        weights: str | Path | None = None,
        root: str | Path | None = None,
        device: str | None = None,
    ) -> "Run":
        """Answer on a page, and give the new run when you finish, or this one if you took no step. As `unida label`."""
        from ..labelling.label import label

        out = Path(out).expanduser()
        options = ImageOptions(backbone=backbone, weights=weights, root=root, device=device)
        parent = Parent(open_run(self.path).moved_to(root), options, method, new_images=False)
        if not label(parent, out, port, browser):
            return self
        run = Run(out)
        run.report()
        return run

    def review(
        self,
        out: str | Path,
        *,
        count: int | None = None,
        random: int | None = None,
        group: int | None = None,
        label: str | None = None,
        seed: int | None = None,
        format: str = "csv",
        root: str | Path | None = None,
        method: Method = None,
    ) -> list[dict[str, Any]]:
        """Write a table of images to check, with a page beside it, or tasks for Label Studio. As `unida review`."""
        from ..reviews.review import Review

        review = Review(self.stored, self.predictions, Path(out).expanduser(), root, format)
        return review.write(count, random, group, label, seed, method)

    def name(
        self,
        *,
        vocabulary: str | Path | None = None,
        backbone: str | Path | None = None,
        root: str | Path | None = None,
        device: str | None = None,
    ) -> dict[int, list[str]]:
        """Name the groups with a backbone that reads text, and keep the names in the run. As `unida name`."""
        names = None if vocabulary is None else read_names(Path(vocabulary).expanduser())
        options = ImageOptions(backbone=backbone, device=device)
        if options.automatic or not backbone:
            options = replace(options, backbone=TEXT_BACKBONE)
        reader = options.backbone
        if not reads_text(str(reader)):
            raise InputError(f"{reader} cannot read text. Use a SigLIP or CLIP model, such as {TEXT_BACKBONE}.")
        with locked(self.path):
            if not self.stored.is_whole(run_files.PREDICTIONS):
                raise InputError(
                    f"{self.path}'s predictions.csv has changed, and is not written over. Restore it first."
                )
            extractor = options.extractor().single("Naming")
            named = group_names(self.stored, self.predictions, self.stored.root(root), extractor, names)
            store_names(self.stored, self.predictions, named)
            del self.predictions
            self.stored = open_run(self.path)
            self.groups = self.stored.record.groups
            if (self.path / run_files.REPORT).exists():
                self.report()
        return {group: note["words"] for group, note in named.items()}

    def export(self, out: str | Path, *, copy: bool = False, root: str | Path | None = None) -> dict[str, int]:
        """Lay the target out as a folder per class and per group; returns their sizes. As `unida export`."""
        images = self.stored.images([row["path"] for row in self.predictions], root)
        return export(self.predictions, images, self.stored.root(root), outside(self.stored.record, out), copy)

    def to_onnx(
        self,
        out: str | Path,
        *,
        method: Method = None,
        backbone: str | Path | None = None,
        weights: str | Path | None = None,
        root: str | Path | None = None,
    ) -> Path:
        """Write one file that predicts under onnxruntime alone. As `unida export --onnx`."""
        from_extra("onnx", "An ONNX file", "onnx", "onnxruntime", "onnxscript")
        from ..shipping.onnx_file import write_onnx

        options = ImageOptions(backbone=backbone, weights=weights, device="cpu")
        extractor = self.stored.extractor(options)
        model = self.stored.model(options, method)
        return write_onnx(self.stored, model, extractor, Path(out).expanduser(), root)

    def serve(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        keep: str | Path | None = None,
        allow_host: str | Sequence[str] = (),
        method: Method = None,
        backbone: str | Path | None = None,
        weights: str | Path | None = None,
        device: str | None = None,
    ) -> None:
        """Answer over HTTP until the process is stopped. As `unida serve`."""
        from_extra("serve", "Serving", "python-multipart", "prometheus-client")
        from ..pages.serving import listening
        from ..shipping.service import run_service, service_for

        folder = outside(self.stored.record, keep) if keep else None
        allowed = [allow_host] if isinstance(allow_host, str) else allow_host
        with listening(host, port) as listener:
            predictor = self._batches(method, alone=False, backbone=backbone, weights=weights, device=device)
            run_service(service_for(predictor, self.path, self.stored.record, folder, host, allowed), listener)

    def to_fiftyone(self, name: str | None = None, *, root: str | Path | None = None) -> Any:
        """The target as a FiftyOne data set, with the predictions, scores, groups and the map."""
        from ..shipping.fiftyone_dataset import as_dataset

        return as_dataset(self.stored, self.predictions, self.stored.root(root), name)

    def report(self, *, root: str | Path | None = None) -> Path:
        """Write report.html. As `unida report`."""
        from ..reports.page import write_run_report  # matplotlib and scikit-learn take seconds to import.

        return write_run_report(self.stored, root)

    def figures(self, out: str | Path, *others: "Run") -> list[Path]:
        """Save the report's charts as PDF and PNG, or with other runs their curves together. As `unida figures`."""
        from ..reports.figures import save_figures

        return save_figures([run.stored for run in (self, *others)], outside(self.stored.record, out))

    def explain(
        self,
        images: Paths,
        out: str | Path,
        *,
        method: Method = None,
        backbone: str | Path | None = None,
        weights: str | Path | None = None,
        device: str | None = None,
    ) -> Path:
        """Draw a few images with their predictions, nearest source images and saliency maps. As `unida explain`."""
        from ..reports.explanation import explain

        options = ImageOptions(backbone=backbone, weights=weights, device=device)
        return explain(self.stored, as_list(images), outside(self.stored.record, out), method, options)

    def _batches(self, method: Method, alone: bool = True, **arguments: Any) -> BatchPredictor:
        options = ImageOptions(**arguments)
        extractor = self.stored.extractor(options)
        return BatchPredictor(self.stored, self.stored.model(options, method), extractor, alone)
