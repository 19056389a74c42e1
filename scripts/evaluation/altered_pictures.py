"""The field conditions that need new pictures: a burst, subjects that are off centre, and empty frames.

The pictures are made once, in unida's cache, and are extracted as any other folder is.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from unida.domains.opening import find_domain, with_features
from unida.extract.files.decoding import decode
from unida.extract.files.writing import new_folder
from unida.heads.core.linear import place_in_class
from unida.system.places import cache_folder
from unida.tasks.features import features_of
from unida.tasks.pair import DomainPair

from .data_sets import DataSet
from .field_tasks import FieldTask, Labelled

FRAMES = 50  # In a burst.
BURSTS = 3  # Each is of another image.
MOVED_A_CLASS = 4  # The images of each class that are put off centre.
EMPTY_FRAMES = 700
BIG_SHARE = 0.7  # How much of the target a big new class is.
_SIDE = 224  # Pixels, as the backbones take them.
_GRAIN = {3: 22, 9: 14, 28: 9, 112: 6}  # Blobs along a side, and their contrast in levels of 255.
Pictures = Iterable[Image.Image]


def frame(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """The image as one frame of a burst: with a camera's shake of up to 1%, its flicker and its noise."""
    left, top, right, bottom = random.uniform(0, 0.01, 4) * (*image.size, *image.size)
    shaken = image.resize(image.size, box=(left, top, image.width - right, image.height - bottom))
    flicker = random.uniform(0.98, 1.02)
    noise = random.normal(0, 2, (image.height, image.width, 3))
    pixels = np.asarray(shaken) * flicker + noise
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


def ground(random: np.random.Generator, length: int = 1) -> Image.Image:
    """A mottled surface that is `length` times as wide as it is high."""
    shade = np.zeros((_SIDE, length * _SIDE, 1))
    for blobs, contrast in _GRAIN.items():
        coarse = Image.fromarray(random.normal(0, contrast, (blobs, length * blobs)).astype(np.float32))
        shade[..., 0] += coarse.resize((length * _SIDE, _SIDE), Image.Resampling.BICUBIC)
    colour = 0.4 * random.uniform(70, 180, 3) + 0.6 * random.uniform(70, 180)
    return Image.fromarray((colour + shade).clip(0, 255).astype(np.uint8))


def off_centre(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """The image at one end of a picture that is three times as wide as it is high."""
    picture = ground(random, 3)
    subject = ImageOps.contain(image, (_SIDE, _SIDE))
    on_the_right = random.integers(2) == 1
    left = picture.width - subject.width if on_the_right else 0
    top = (_SIDE - subject.height) // 2
    picture.paste(subject, (left, top))
    return picture


@dataclass(frozen=True)
class Altered:
    """A pair's task, and the same with altered pictures."""

    data_set: DataSet
    pair: DomainPair
    task: FieldTask

    @classmethod
    def of(cls, data_set: DataSet, pair: DomainPair) -> "Altered":
        return cls(data_set, pair, data_set.field_task(pair))

    def with_a_burst(self, draw: int) -> tuple[FieldTask, int]:
        """FRAMES of one known image follow the target's own images. Returns that image's row too."""
        known_rows = np.flatnonzero(self.task.truth() >= 0)
        row = int(known_rows[draw % BURSTS])
        random = np.random.default_rng(draw % BURSTS)
        frames = self._features("burst", [row] * FRAMES, lambda image: frame(image, random))
        return replace(self.task, target=self.task.target + frames), row

    def with_subjects_off_centre(self) -> tuple[FieldTask, np.ndarray]:
        """A few images of each class are moved. Returns their rows too."""
        target = self.task.target
        random = np.random.default_rng(0)
        _, numbers = np.unique(target.labels, return_inverse=True)
        classes, order = torch.from_numpy(numbers).sort(stable=True)
        first_of_each_class = order[place_in_class(classes) < MOVED_A_CLASS]
        rows = np.sort(first_of_each_class.numpy())
        features = target.features.clone()
        features[rows] = self._features("off-centre", rows, lambda image: off_centre(image, random)).features
        return replace(self.task, target=replace(target, features=features)), rows

    def empty_frames(self) -> Labelled:
        random = np.random.default_rng(0)
        return self._extracted("empty", (ground(random) for _ in range(EMPTY_FRAMES)), [""] * EMPTY_FRAMES)

    def with_a_big_new_class(self, new: Labelled) -> FieldTask:
        """The known images and the `new` ones, of which either are cut so that the new are BIG_SHARE of the target."""
        odds = BIG_SHARE / (1 - BIG_SHARE)
        most_known = max(1, round(len(new.labels) / odds))
        known = self.task.target[self.task.truth() >= 0][:most_known]
        most_new = round(len(known.labels) * odds)
        new = replace(new, labels=np.full(len(new.labels), "(new)"))[:most_new]

        target = known + new
        order = np.random.default_rng(0).permutation(len(target.labels))
        return replace(self.task, target=target[order])

    def _features(self, kind: str, rows: Iterable[int], alter: Callable[[Image.Image], Image.Image]) -> Labelled:
        originals = self.pair.target.only(np.array(rows))
        pictures = (alter(decode(file, _SIDE, digest)) for file, digest in originals.pictures())
        return self._extracted(f"{kind}-{originals.checksum[:16]}", pictures, originals.labels)

    def _extracted(self, name: str, pictures: Pictures, labels: list[str]) -> Labelled:
        folder = cache_folder() / "altered" / name
        if not folder.exists():
            with new_folder(folder) as staged:
                for number, picture in enumerate(pictures):
                    picture.save(Path(staged, f"{number:04}.jpg"), quality=92)
        options = self.data_set.options
        (images,) = with_features([find_domain(folder)], options)
        in_order = images.named(sorted(images.paths))
        return Labelled.whole(features_of(in_order, 1, options.torch_device, middle=True), labels)
