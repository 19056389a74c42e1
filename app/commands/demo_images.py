"""The demo's images: flat icons as the source, and crayon drawings on tinted paper as the target.

The numbers here only shape the pictures. The tutorial quotes what a run on these very pictures prints.
"""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ..extract.errors import InputError
from ..extract.files.writing import write_whole

_SHARED_CLASSES = ("star", "heart", "face", "grid", "flower")
SOURCE_CLASSES = (*_SHARED_CLASSES, "house", "moon")
TARGET_CLASSES = (*_SHARED_CLASSES, "spiral", "zigzag", "wheel")
_SOURCE_FOLDER = "icons"
_TARGET_FOLDER = "drawings"
_IMAGES_A_CLASS = 20
_OVERSAMPLING = 2  # Pillow's lines are jagged, so a picture is painted this many times too large and then reduced.
_SIDE = 160 * _OVERSAMPLING
_FULL_TURN = np.linspace(0, 2 * np.pi, 120)

Stroke = np.ndarray  # (points, 2), as x and y. A stroke that ends where it starts can be filled.
Painter = Callable[[list[Stroke], np.random.Generator], Image.Image]


def draw_new_domains(folder: Path) -> tuple[Path, Path]:
    """As `draw_domains`, but never over a user's own folders."""
    if (folder / _SOURCE_FOLDER).exists() or (folder / _TARGET_FOLDER).exists():
        raise InputError(f"{folder} already holds icons or drawings, which would be lost. Choose another folder.")
    return draw_domains(folder)


def draw_domains(folder: Path) -> tuple[Path, Path]:
    """Write the source and the target under `folder`, one subfolder per class, and return their folders."""
    random = np.random.default_rng(0)
    source = folder / _SOURCE_FOLDER
    target = folder / _TARGET_FOLDER
    _draw_domain(source, SOURCE_CLASSES, _icon, random)
    _draw_domain(target, TARGET_CLASSES, _drawing, random)
    return source, target


def _draw_domain(folder: Path, classes: Sequence[str], paint: Painter, random: np.random.Generator) -> None:
    for name in classes:
        for number in range(_IMAGES_A_CLASS):
            strokes = _placed(_SHAPES[name], random)
            image = paint(strokes, random).reduce(_OVERSAMPLING)
            buffer = io.BytesIO()
            image.save(buffer, "PNG", compress_level=1)
            write_whole(folder / name / f"{number:02}.png", buffer.getvalue())


def _placed(strokes: list[Stroke], random: np.random.Generator) -> list[Stroke]:
    """A shape in pixels, turned, stretched and moved a little at random."""
    angle = random.normal(0, 0.2)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    size = random.uniform(0.31, 0.4, 2)
    centre = random.uniform(0.46, 0.54, 2)
    return [(stroke @ rotation * size + centre) * _SIDE for stroke in strokes]


def _icon(strokes: list[Stroke], random: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", (_SIDE, _SIDE), "white")
    pen = ImageDraw.Draw(image)
    ink = _colour(random, 0, 90)
    for stroke in strokes:
        points = stroke.ravel().tolist()
        if _is_closed(stroke):
            pen.polygon(points, fill=_colour(random, 110, 256))
        pen.line(points, fill=ink, width=7, joint="curve")
    return image


def _drawing(strokes: list[Stroke], random: np.random.Generator) -> Image.Image:
    grain = random.normal(0, 5, (_SIDE, _SIDE, 1))
    paper = np.array(_colour(random, 205, 245)) + grain
    image = Image.fromarray(paper.clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    ink = _colour(random, 0, 120)
    width = int(random.integers(4, 9))
    phase = random.uniform(0, 2 * np.pi, 2)
    for stroke in strokes:
        points = _shaky(stroke, phase).ravel().tolist()
        if _is_closed(stroke):
            inside = Image.new("L", image.size)
            ImageDraw.Draw(inside).polygon(points, fill=1)
            pressure = np.asarray(inside) * random.integers(60, 200, image.size, np.uint8)
            image.paste(_colour(random, 80, 256), mask=Image.fromarray(pressure))
        pen.line(points, fill=ink, width=width, joint="curve")
    return image.filter(ImageFilter.GaussianBlur(0.8))


def _shaky(stroke: Stroke, phase: np.ndarray) -> Stroke:
    """The stroke as a hand would draw it: through more points, each moved by a slow wave."""
    along = np.linspace(0, len(stroke) - 1, 12 * min(len(stroke), 25) + 1)
    points = np.stack([np.interp(along, range(len(stroke)), axis) for axis in stroke.T], axis=1)
    return points + 2.5 * np.sin(points[:, ::-1] / 17 + phase)


def _is_closed(stroke: Stroke) -> bool:
    return np.allclose(stroke[0], stroke[-1])


def _colour(random: np.random.Generator, least: int, most: int) -> tuple[int, ...]:
    return tuple(random.integers(least, most, 3).tolist())


def _polar(radius: np.ndarray | float, angle: np.ndarray = _FULL_TURN) -> Stroke:
    """Angles run clockwise from the top. One radius gives a circle."""
    return np.stack([radius * np.sin(angle), -radius * np.cos(angle)], axis=1)


def _polygon(*corners: tuple[float, float]) -> Stroke:
    return np.array([*corners, corners[0]])


def _heart() -> list[Stroke]:
    angle = _FULL_TURN
    x = 16 * np.sin(angle) ** 3
    y = -13 * np.cos(angle) + 5 * np.cos(2 * angle) + 2 * np.cos(3 * angle) + np.cos(4 * angle) - 2
    return [np.stack([x, y], axis=1) / 17]


def _face() -> list[Stroke]:
    eyes = [_polar(0.12) + (x, -0.3) for x in (-0.35, 0.35)]
    mouth = _polar(0.6, 2 + _FULL_TURN * 0.36)
    return [_polar(1), *eyes, mouth]


def _grid() -> list[Stroke]:
    strokes = []
    for offset in np.linspace(-0.8, 0.8, 5):
        strokes.append(np.array([(offset, -0.8), (offset, 0.8)]))
        strokes.append(np.array([(-0.8, offset), (0.8, offset)]))
    return strokes


def _moon() -> list[Stroke]:
    outer = _polar(1, -_FULL_TURN / 2)
    inner = _polar(1, -_FULL_TURN[::-1] / 2) * (0.4, 1)
    return [np.concatenate([outer, inner]) + (0.4, 0)]


def _zigzag() -> list[Stroke]:
    x = np.linspace(-1, 1, 11)
    y = np.resize([-0.2, 0.2], 11)
    return [np.stack([x, y + offset], axis=1) for offset in (-0.55, 0, 0.55)]


def _wheel() -> list[Stroke]:
    spokes = [_polar(0.8, np.array([0, np.pi]) + number * np.pi / 6) for number in range(6)]
    return [_polar(0.95), _polar(0.8), *spokes]


# Each shape reaches from about -1 to 1 along both axes.
_SHAPES: dict[str, list[Stroke]] = {
    "star": [_polar(np.resize([1, 0.4], 11), np.linspace(0, 2 * np.pi, 11))],
    "heart": _heart(),
    "face": _face(),
    "grid": _grid(),
    "flower": [_polar(0.35 + 0.65 * np.abs(np.sin(4 * _FULL_TURN)) ** 0.6), _polar(0.22)],
    "house": [
        _polygon((-0.7, 0.9), (-0.7, 0), (-1, 0), (0, -0.9), (1, 0), (0.7, 0), (0.7, 0.9)),
        _polygon((-0.2, 0.9), (-0.2, 0.3), (0.2, 0.3), (0.2, 0.9)),
    ],
    "moon": _moon(),
    "spiral": [_polar(np.linspace(0.03, 1, 300), np.linspace(0, 9 * np.pi, 300))],
    "zigzag": _zigzag(),
    "wheel": _wheel(),
}
