"""Clustered features and photo-like images, of any size."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unida.extract.cores import usable_cores
from unida.extract.inputs.importing import write_features

_LATENT = 96  # The dimension in which the classes lie, whatever that of the features.
_MOST_CLASSES = 512
_MODES = 8  # Of each class, like the poses of an object.


def _latent(classes: np.ndarray, seed: int, shift: float) -> np.ndarray:
    """Classes overlap enough that the heads make mistakes, which an approximate search could add to."""
    world = np.random.default_rng(0)  # Every domain has the same classes.
    centres = world.normal(size=(_MOST_CLASSES, 1, _LATENT))
    modes = centres + world.normal(0, 0.8, (_MOST_CLASSES, _MODES, _LATENT))
    domain_shift = shift * centres[-1]

    random = np.random.default_rng([seed, len(classes)])
    mode_of_each_row = random.integers(_MODES, size=len(classes))
    rows = modes[classes, mode_of_each_row] + domain_shift
    return (rows + random.normal(0, 2.0, rows.shape)).astype(np.float32)


def unit_rows(count: int, classes: int = 12, dimension: int = 128) -> Tensor:
    """(count, dimension) features of unit length, whose classes take turns."""
    rows = torch.from_numpy(_latent(np.arange(count) % classes, seed=0, shift=0))
    padded = torch.nn.functional.pad(rows, (0, dimension - _LATENT))
    return torch.nn.functional.normalize(padded, dim=1)


class _Features:
    """(rows, 1, dimension) non-negative features, made when they are sliced, so that they never fill memory."""

    def __init__(self, latent: np.ndarray, dimension: int) -> None:
        self.latent = torch.from_numpy(latent)
        self.shape = (len(latent), 1, dimension)
        self.basis = torch.randn(_LATENT, dimension, generator=torch.Generator().manual_seed(0)) / _LATENT**0.5

    def __getitem__(self, rows: slice) -> np.ndarray:
        return (self.latent[rows] @ self.basis).relu_()[:, None].numpy()


def store(folder: Path, role: str, count: int, classes: int = 12, dimension: int = 2048) -> Path:
    """The source has the first three quarters of the classes. The target has the first half and the last quarter."""
    path = folder / f"{role}-{count}-{classes}-{dimension}.zarr"
    if path.exists():
        return path
    three_quarters = classes * 3 // 4
    if role == "source":
        labels = np.resize(np.arange(three_quarters), count)
        latent = _latent(labels, seed=1, shift=0.7)
    else:
        labels = np.resize([*range(classes // 2), *range(three_quarters, classes)], count)
        latent = _latent(labels, seed=0, shift=0)
    write_features(path, _Features(latent, dimension), [f"c{label}" for label in labels], None, Path("synthetic"))
    return path


def images(folder: Path, count: int, size: tuple[int, int] = (500, 375)) -> Path:
    """JPEG files of ImageNet's usual size, with detail at every scale."""
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(min(4, usable_cores())) as pool:  # A camera-sized image takes a thread over 1 GB.
        list(pool.map(lambda number: _write_image(folder, number, size), range(count)))
    return folder


def _write_image(folder: Path, number: int, size: tuple[int, int]) -> None:
    path = folder / f"{number:05}.jpg"
    if path.exists():
        return
    random = np.random.default_rng(number)
    layers = (Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)) for n in (3, 9, 27, 81, 243))
    enlarged = [np.asarray(layer.resize(size)) for layer in layers]
    pixels = np.average(enlarged, axis=0, weights=[5, 4, 3, 2, 1])
    if size[0] > 1000:  # A camera's files have grain.
        pixels += random.normal(0, 1.5, pixels.shape[:2])[..., None]
    with_more_contrast = (2 * pixels - 128).clip(0, 255)
    Image.fromarray(with_more_contrast.astype(np.uint8)).save(path, quality=90)
