"""A picture of what a run says of some images and why: the nearest source images, and Grad-CAM maps where it can."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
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

_MOST_IMAGES = 32  # Each takes a row, and a taller picture is of little use.
_SOURCE_SIDE = 224  # Pixels, which about fill a cell.
_CELL_INCHES = 1.9
_TEXT_WIDTH = 1.3  # In cells.
_ROW_HEIGHT = 1.12  # In cells, with room for a title.


@dataclass(frozen=True)
class _Cell:
    title: str
    pixels: np.ndarray | None  # None if the image is not at hand.
    saliency: np.ndarray | None = None


class _FigureRow(NamedTuple):
    facts: list[str]  # The prediction comes first.
    cells: list[_Cell]


class _LikeImages(NamedTuple):
    """Labelled images that show why an image got its class."""

    title: str  # In the picture.
    introduction: str  # In the log.
    pictures: list[tuple[str, Picture]]  # Each with its class.


def explain(run: StoredRun, names: Sequence[str | Path], out: Path, method: Method, options: ImageOptions) -> Path:
    """Write the picture, and log what it says. An image may also be named by its path in the run's target."""
    if not 1 <= len(names) <= _MOST_IMAGES:
        raise InputError(f"One picture shows 1 to {_MOST_IMAGES} images, not {len(names)}. Give fewer at a time.")
    if out.suffix.lower() != ".png" or out.exists():
        raise InputError(f"{out} must be a new file whose name ends in .png. Choose another `out=`.")
    extractor = run.extractor(options)
    model = run.model(options, method)
    predictor = BatchPredictor(run, model, extractor, alone=True)

    images = [predictor.prepare(_file_called(name, run), str(name)) for name in names]
    predictions = predictor.predictions(images)
    rows = predictor.rows(images, predictions)
    nearest = _with_embedding(run.nearest(), model, predictor, rows)
    neighbours = nearest.to(predictions.scores).tolist() if len(nearest.images) else [[] for _ in images]
    thumbnails = run.thumbnails()
    saliencies = _saliency_maps(model, extractor, images)

    figure_rows = []
    for name, image, row, numbers, maps in zip(names, images, rows, neighbours, saliencies, strict=True):
        facts = _facts(row, run.record.cut)
        like = _like_images(run, row["closest"], nearest, numbers)
        _say(name, facts, like)
        cells = [_Cell(ending(str(name), 28), image.whole)]
        for kind, saliency in maps.items():
            cells.append(_Cell(f"{kind} Grad-CAM", image.whole, saliency))
        for label, picture in like.pictures:
            cells.append(_Cell(f"{like.title}: {short(label, 18)}", _pixels(picture, thumbnails)))
        figure_rows.append(_FigureRow(facts, cells))
    with figure_style():
        write_whole(out, rendered(_figure(figure_rows), "png"))
    return out


def _file_called(name: str | Path, run: StoredRun) -> Path:
    path = Path(name).expanduser()
    return path if is_at_hand(path) else Path(run.record.target.root or "") / path


def _facts(row: Row, threshold: float | None) -> list[str]:
    prediction = row["prediction"]
    if row["group"] == STRAYS:
        prediction += ", in no group"
    elif row["group"] is not None:
        prediction += f", group {row['group']}"
    if row["status"]:
        prediction += f" ({row['status']})"

    facts = [prediction, f"confidence {row['confidence']:.2f}", f"closest {row['closest']}"]
    if row["runner_up"]:
        facts.append(f"runner-up {row['runner_up']}")
    facts.append(f"unknown score {row['unknown_score']:.3g}")
    if threshold is not None:
        facts.append(f"threshold {threshold:.3g}")
    return facts


def _like_images(run: StoredRun, closest: str, nearest: Nearest, numbers: Sequence[int]) -> _LikeImages:
    """The source images with these `numbers`. A class that answers made has none, and shows answered images."""
    if closest in run.record.new_classes:
        answered = [(closest, picture) for picture in run.examples().get(closest, [])]
        return _LikeImages("your answer", "Your answers about its class include", answered)
    source = nearest.images
    pictures = [(source.labels[number], source.picture(number)) for number in numbers if number >= 0]
    return _LikeImages("source", "The nearest source images are", pictures)


def _say(name: str | Path, facts: list[str], like: _LikeImages) -> None:
    message = f"{name}: {'; '.join(facts)}."
    if like.pictures:
        files = ", ".join(f"{file} ({label})" for label, (file, _) in like.pictures)
        message += f" {like.introduction} {files}."
    log.info("%s", message)


def _with_embedding(nearest: Nearest, model: Model, predictor: BatchPredictor, rows: Sequence[Row]) -> Nearest:
    """Source images that have no embedding get one here, if they are at hand and of a likely class."""
    if nearest.embedding is not None:
        return nearest
    source = nearest.images
    likely = {row["closest"] for row in rows} | {row["runner_up"] for row in rows}
    usable = [label in likely and is_at_hand(source.file(image)) for image, label in enumerate(source.labels)]
    kept = np.flatnonzero(usable)
    nearest = Nearest(source.only(kept), nearest.classes[torch.from_numpy(kept)])
    if not len(kept):
        return nearest
    with torch.no_grad():
        features = predictor.features([predictor.prepare(path, path) for path in nearest.images.paths])
        embedding = model.head.embed_source(model.batch_for_the_head(features))
    return replace(nearest, embedding=embedding)


def _saliency_maps(model: Model, extractor: Extractor, images: Sequence[Prepared]) -> list[dict[str, np.ndarray]]:
    """For each image, a Grad-CAM map of each of the head's decisions. That takes a single convolutional backbone."""
    no_maps: list[dict[str, np.ndarray]] = [{} for _ in images]
    has_decisions = type(model.head).decisions is not Head.decisions
    if extractor.parts or not has_decisions:
        return no_maps
    device = extractor.device
    network = extractor.backbone.build(model.reads_middle).to(device)
    normalise = Normalise(extractor.provenance.preprocessing).to(device)

    def decisions(features: torch.Tensor) -> dict[str, torch.Tensor]:
        return model.head.decisions(model.batch_for_the_head(features))

    def maps_of(image: Prepared) -> dict[str, np.ndarray]:
        view = normalise(torch.tensor(image.whole)[None].to(device))
        return {kind: saliency.cpu().numpy() for kind, saliency in grad_cam(network, view, decisions).items()}

    try:
        return [maps_of(image) for image in images]
    except (InputError, MethodError) as error:
        log.info("There are no saliency maps. %s", error)
        return no_maps


def _pixels(picture: Picture, thumbnails: dict[str, str]) -> np.ndarray | None:
    """The picture from its file, or else from the run's thumbnail of it. None if there is neither."""
    try:
        image: Image.Image | None = decode(picture.file, _SOURCE_SIDE, picture.digest)
    except UnreadableImage:
        key = source_key(picture)
        image = from_data_uri(thumbnails[key]) if key in thumbnails else None
    if image is None:
        return None
    image.thumbnail((_SOURCE_SIDE, _SOURCE_SIDE))
    return np.asarray(image)


def _figure(rows: Sequence[_FigureRow]) -> Figure:
    """A row for each image: what was said of it, the image, its maps, and the images that are like it."""
    most_cells = max(len(row.cells) for row in rows)
    widths = [_TEXT_WIDTH] + [1] * most_cells
    figure = Figure((_CELL_INCHES * (_TEXT_WIDTH + most_cells), _CELL_INCHES * _ROW_HEIGHT * len(rows)))
    grid = figure.subplots(len(rows), len(widths), squeeze=False, width_ratios=widths)
    for axes in grid.flat:
        axes.set_axis_off()
    for (text_axes, *cell_axes), row in zip(grid, rows, strict=True):
        _draw_facts(text_axes, row.facts)
        for axes, cell in zip(cell_axes, row.cells, strict=False):
            _draw_cell(axes, cell)
    return figure


def _draw_facts(axes: Axes, facts: list[str]) -> None:
    prediction, *details = facts
    axes.text(0, 0.85, short(prediction, 26), weight="bold", fontsize=10)
    axes.text(0, 0.78, "\n".join(short(line, 34) for line in details), va="top", linespacing=1.6)


def _draw_cell(axes: Axes, cell: _Cell) -> None:
    axes.set_title(cell.title, fontsize=8)
    if cell.pixels is None:
        axes.text(0.5, 0.5, "not at hand", ha="center")
    else:
        axes.imshow(cell.pixels)
    if cell.saliency is not None:
        axes.imshow(cell.saliency, cmap="turbo", alpha=0.5, vmin=0, vmax=1)
