"""A picture of what a run says of some images and why: the nearest source images, and Grad-CAM maps where it can."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

from ..backbones.options import ImageOptions
from ..domains.class_names import STRAYS
from ..extract.backbones.gradcam import grad_cam
from ..extract.backbones.layers import Normalise
from ..extract.errors import InputError, log
from ..extract.extraction.extractor import Extractor
from ..extract.files.decoding import UnreadableImage, decode, is_at_hand
from ..extract.files.writing import write_whole
from ..extract.images import Picture
from ..heads.core.errors import MethodError
from ..heads.core.head import Head
from ..heads.model.model import Model
from ..pages.thumbnails import from_data_uri, source_key
from ..pages.writing import ending, figure_style, rendered, short
from ..predicting.predictor import BatchPredictor, Prepared
from ..runs.predictions import Row
from ..runs.samples import Nearest
from ..runs.stored import Method, StoredRun

MAX_IMAGES = 32
_SIDE = 224
_INCHES = 1.9


@dataclass(frozen=True)
class _Cell:
    title: str
    pixels: np.ndarray | None
    heat: np.ndarray | None = None


def explain(run: StoredRun, names: Sequence[str | Path], out: Path, method: Method, options: ImageOptions) -> Path:
    """An image may also be named by its path in the run's target."""
    if not 1 <= len(names) <= MAX_IMAGES:
        raise InputError(f"One picture shows 1 to {MAX_IMAGES} images, not {len(names)}. Give fewer at a time.")
    if out.suffix.lower() != ".png" or out.exists():
        raise InputError(f"{out} must be a new file whose name ends in .png. Choose another `out=`.")
    extractor = run.extractor(options)
    model = run.model(options, method)
    predictor = BatchPredictor(run, model, extractor, alone=True)
    root = Path(run.record.target.root or "")
    paths = [path if is_at_hand(path := Path(image).expanduser()) else root / path for image in names]
    images = [predictor.prepare(path, str(name)) for path, name in zip(paths, names, strict=True)]
    predictions = predictor.predictions(images)
    rows = predictor.rows(images, predictions)
    nearest = _embedded(run.nearest(), model, predictor, rows)
    neighbours = nearest.to(predictions.scores).tolist() if len(nearest.images) else [[] for _ in images]
    kept = run.thumbnails()
    lines = []
    for name, image, row, numbers, heats in zip(
        names, images, rows, neighbours, _heats(model, extractor, images), strict=True
    ):
        sources = [(nearest.images.labels[number], nearest.images.picture(number)) for number in numbers if number >= 0]
        title = "source"
        reason = "The nearest source images are"
        if row["closest"] in run.record.new_classes:
            sources = [(row["closest"], picture) for picture in run.examples().get(row["closest"], [])]
            title = "your answer"
            reason = "Your answers about its class include"
        said = _in_words(row, run.record.cut)
        like = ", ".join(f"{file} ({label})" for label, (file, _) in sources)
        log.info("%s: %s.%s", name, "; ".join(said), like and f" {reason} {like}.")
        cells = [_Cell(ending(str(name), 28), image.whole)]
        cells += [_Cell(f"{kind} Grad-CAM", image.whole, heat) for kind, heat in heats.items()]
        cells += [_Cell(f"{title}: {short(label, 18)}", _pixels(picture, kept)) for label, picture in sources]
        lines.append((said, cells))
    with figure_style():
        write_whole(out, rendered(_drawn(lines), "png"))
    return out


def _in_words(row: Row, threshold: float | None) -> list[str]:
    group = {None: "", STRAYS: ", in no group"}.get(row["group"], f", group {row['group']}")
    said = [f"{row['prediction']}{group}" + (f" ({row['status']})" if row["status"] else "")]
    said.append(f"confidence {row['confidence']:.2f}")
    said.append(f"closest {row['closest']}")
    said += [f"runner-up {row['runner_up']}"] if row["runner_up"] else []
    said.append(f"unknown score {row['unknown_score']:.3g}")
    return said + ([] if threshold is None else [f"threshold {threshold:.3g}"])


def _embedded(nearest: Nearest, model: Model, predictor: BatchPredictor, rows: Sequence[Row]) -> Nearest:
    """Source images that have no embedding get one here, if they are at hand and of a likely class."""
    if nearest.embedding is not None:
        return nearest
    source = nearest.images
    likely = {row[key] for row in rows for key in ("closest", "runner_up")}
    usable = [label in likely and is_at_hand(source.file(image)) for image, label in enumerate(source.labels)]
    kept = np.flatnonzero(usable)
    nearest = Nearest(source.only(kept), nearest.classes[torch.from_numpy(kept)])
    if not len(kept):
        return nearest
    with torch.no_grad():
        features = predictor.features([predictor.prepare(path, path) for path in nearest.images.paths])
        return replace(nearest, embedding=model.head.embed_source(model.batch_for_the_head(features)))


def _heats(model: Model, extractor: Extractor, images: Sequence[Prepared]) -> list[dict[str, np.ndarray]]:
    """There are none without gradients, or without a single convolutional backbone."""
    if extractor.parts or type(model.head).decisions is Head.decisions:
        return [{} for _ in images]
    device = extractor.device
    steps = extractor.provenance.preprocessing
    network = extractor.backbone.build(model.reads_middle).to(device)
    normalise = Normalise(steps).to(device)

    def decisions(features: torch.Tensor) -> dict[str, torch.Tensor]:
        return model.head.decisions(model.batch_for_the_head(features))

    try:
        views = (normalise(torch.tensor(image.whole)[None].to(device)) for image in images)
        maps = [grad_cam(network, view, decisions) for view in views]
    except (InputError, MethodError) as error:
        log.info("There are no saliency maps. %s", error)
        return [{} for _ in images]
    return [{kind: heat.cpu().numpy() for kind, heat in heats.items()} for heats in maps]


def _pixels(picture: Picture, kept: dict[str, str]) -> np.ndarray | None:
    try:
        image: Image.Image | None = decode(picture[0], _SIDE, picture[1])
    except UnreadableImage:
        image = from_data_uri(kept[source_key(picture)]) if source_key(picture) in kept else None
    if image:
        image.thumbnail((_SIDE, _SIDE))
    return None if image is None else np.asarray(image)


def _drawn(lines: Sequence[tuple[list[str], list[_Cell]]]) -> Figure:
    """A row for each image: what was said of it, the image, its maps, and the source images."""
    columns = 1 + max(len(cells) for _, cells in lines)
    figure = Figure((_INCHES * (columns + 0.3), _INCHES * 1.12 * len(lines)))
    grid = figure.subplots(len(lines), columns, squeeze=False, width_ratios=[1.3] + [1] * (columns - 1))
    for axes, (said, cells) in zip(grid, lines, strict=True):
        for one in axes:
            one.set_axis_off()
        axes[0].text(0, 0.85, short(said[0], 26), weight="bold", fontsize=10)
        axes[0].text(0, 0.78, "\n".join(short(line, 34) for line in said[1:]), va="top", linespacing=1.6)
        for one, cell in zip(axes[1:], cells, strict=False):
            one.set_title(cell.title, fontsize=8)
            if cell.pixels is None:
                one.text(0.5, 0.5, "not at hand", ha="center")
            else:
                one.imshow(cell.pixels)
            if cell.heat is not None:
                one.imshow(cell.heat, cmap="turbo", alpha=0.5, vmin=0, vmax=1)
    return figure
