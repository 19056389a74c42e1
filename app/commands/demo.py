"""The demo: flat icons as the source, and crayon drawings on tinted paper as the target. All are drawn here."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ..api.adapting import adapt
from ..extract.errors import InputError
from ..extract.files.writing import write_whole
from ..system.places import cache_folder

SHARED = ("star", "heart", "face", "grid", "flower")
SOURCE_ONLY = ("house", "moon")
TARGET_ONLY = ("spiral", "zigzag", "wheel")
_PER_CLASS = 20
_SIDE = 160
_FINER = 2
_TURN = np.linspace(0, 2 * np.pi, 120)


def _polar(radius: np.ndarray | float, angle: np.ndarray = _TURN) -> np.ndarray:
    return np.stack([radius * np.sin(angle), -radius * np.cos(angle)], axis=1)


def _closed(*corners: tuple[float, float]) -> np.ndarray:
    return np.array([*corners, corners[0]])


_LINES = np.linspace(-0.8, 0.8, 5)
_HEART = [
    16 * np.sin(_TURN) ** 3,
    -13 * np.cos(_TURN) + 5 * np.cos(2 * _TURN) + 2 * np.cos(3 * _TURN) + np.cos(4 * _TURN) - 2,
]
# Each shape is a list of strokes within the unit square. A stroke that ends where it starts can be filled.
_SHAPES: dict[str, list[np.ndarray]] = {
    "star": [_polar(np.resize([1, 0.4], 11), np.linspace(0, 2 * np.pi, 11))],
    "heart": [np.stack(_HEART, axis=1) / 17],
    "face": [_polar(1), *(_polar(0.12) + (side, -0.3) for side in (-0.35, 0.35)), _polar(0.6, 2 + _TURN * 0.36)],
    "grid": [np.array([(at, -0.8), (at, 0.8)])[:, ::way] for at in _LINES for way in (1, -1)],
    "flower": [_polar(0.35 + 0.65 * np.abs(np.sin(4 * _TURN)) ** 0.6), _polar(0.22)],
    "house": [
        _closed((-0.7, 0.9), (-0.7, 0), (-1, 0), (0, -0.9), (1, 0), (0.7, 0), (0.7, 0.9)),
        _closed((-0.2, 0.9), (-0.2, 0.3), (0.2, 0.3), (0.2, 0.9)),
    ],
    "moon": [np.concatenate([_polar(1, -_TURN / 2), _polar(1, -_TURN[::-1] / 2) * (0.4, 1)]) + (0.4, 0)],
    "spiral": [_polar(np.linspace(0.03, 1, 300), np.linspace(0, 9 * np.pi, 300))],
    "zigzag": [np.stack([np.linspace(-1, 1, 11), np.resize([-0.2, 0.2], 11) + at], axis=1) for at in (-0.55, 0, 0.55)],
    "wheel": [_polar(0.95), _polar(0.8), *(_polar(0.8, np.array([0, np.pi]) + at * np.pi / 6) for at in range(6))],
}
Painter = Callable[[list[np.ndarray], np.random.Generator], Image.Image]


def _placed(strokes: list[np.ndarray], random: np.random.Generator) -> list[np.ndarray]:
    angle = random.normal(0, 0.2)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    size = random.uniform(0.31, 0.4, 2)
    middle = random.uniform(0.46, 0.54, 2)
    return [(stroke @ turn * size + middle) * _SIDE * _FINER for stroke in strokes]


def _colour(random: np.random.Generator, least: int, most: int) -> tuple[int, ...]:
    return tuple(random.integers(least, most, 3).tolist())


def _icon(strokes: list[np.ndarray], random: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", (_SIDE * _FINER,) * 2, "white")
    pen = ImageDraw.Draw(image)
    ink = _colour(random, 0, 90)
    for stroke in strokes:
        if np.allclose(stroke[0], stroke[-1]):
            pen.polygon(stroke.ravel().tolist(), _colour(random, 110, 256))
        pen.line(stroke.ravel().tolist(), ink, 7, "curve")
    return image


def _drawing(strokes: list[np.ndarray], random: np.random.Generator) -> Image.Image:
    grain = random.normal(0, 5, (_SIDE * _FINER, _SIDE * _FINER, 1))
    image = Image.fromarray((np.array(_colour(random, 205, 245)) + grain).clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    ink = _colour(random, 0, 120)
    width = int(random.integers(4, 9))
    phase = random.uniform(0, 2 * np.pi, 2)
    for stroke in strokes:
        along = np.linspace(0, len(stroke) - 1, 12 * min(len(stroke), 25) + 1)
        points = np.stack([np.interp(along, range(len(stroke)), axis) for axis in stroke.T], axis=1)
        shaky = (points + 2.5 * np.sin(points[:, ::-1] / 17 + phase)).ravel().tolist()
        if np.allclose(stroke[0], stroke[-1]):
            shading = Image.new("L", image.size)
            ImageDraw.Draw(shading).polygon(shaky, 1)
            crayon = np.asarray(shading) * random.integers(60, 200, image.size, np.uint8)
            image.paste(_colour(random, 80, 256), mask=Image.fromarray(crayon))
        pen.line(shaky, ink, width, "curve")
    return image.filter(ImageFilter.GaussianBlur(0.8))


def draw_domains(folder: Path, per_class: int = _PER_CLASS) -> tuple[Path, Path]:
    """Write the source and the target under `folder`, one subfolder per class."""
    domains: dict[str, tuple[Painter, tuple[str, ...]]] = {
        "icons": (_icon, SHARED + SOURCE_ONLY),
        "drawings": (_drawing, SHARED + TARGET_ONLY),
    }
    random = np.random.default_rng(0)
    for domain, (paint, classes) in domains.items():
        for name in classes:
            for number in range(per_class):
                buffer = io.BytesIO()
                paint(_placed(_SHAPES[name], random), random).reduce(_FINER).save(buffer, "PNG", compress_level=1)
                write_whole(folder / domain / name / f"{number:02}.png", buffer.getvalue())
    return folder / "icons", folder / "drawings"


def draw_only(out: str | Path) -> str:
    folder = Path(out).expanduser()
    if any((folder / domain).exists() for domain in ("icons", "drawings")):
        raise InputError(f"{folder} already holds icons or drawings, which would be lost. Choose another folder.")
    source, target = draw_domains(folder)
    return f"Source: {source}\nTarget: {target}"


def run_demo(out: str | Path) -> str:
    source, target = draw_domains(cache_folder() / "demo")
    run = adapt(source, target, out)
    return (
        f"Source: icons of {', '.join(SHARED + SOURCE_ONLY)}, in {source}\n"
        f"Target: drawings of {', '.join(SHARED + TARGET_ONLY)}, in {target}\n{run.summary()}"
    )
