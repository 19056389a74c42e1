"""The pictures that int8 is calibrated on. They are never the user's, so that every domain meets the same network."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

_DRAWN = 8
_CROPS = 24


def calibration_pixels(size: int) -> np.ndarray:
    """(images, size, size, 3) bytes."""
    return np.concatenate([_drawn(size), photographs(size, _CROPS)])


def _drawn(size: int) -> np.ndarray:
    """Heaps of shapes of every size, whose statistics are close to those of photographs."""
    random = np.random.default_rng(0)
    images = []
    for number in range(_DRAWN):
        image = Image.new("RGB", (2 * size, 2 * size), "white")
        pen = ImageDraw.Draw(image)
        for radius in np.sort(size / 60 / random.uniform(0.001, 1, 40 * 2**number) ** 0.5)[::-1]:
            shade = random.uniform(0, 255) + random.normal(0, 10 + 30 * (number % 3), 3)
            corners = random.uniform(0, 2 * size, 2) + radius * random.normal(0, 1, (4, 2))
            pen.polygon(corners.ravel().tolist(), tuple(shade.clip(0, 255).astype(int).tolist()))
        images.append(np.asarray(image.filter(ImageFilter.GaussianBlur(number % 2)).reduce(2)))
    return np.stack(images)


def photographs(size: int, count: int) -> np.ndarray:
    """Crops of the two photographs that come with scikit-learn: as they are, as thumbnails, grey, and on a ground."""
    from sklearn.datasets import load_sample_images

    photos = load_sample_images().images
    random = np.random.default_rng(0)
    crops = []
    for number in range(count):
        photo = photos[number % len(photos)]
        kind = number // len(photos) % 4
        side = int(random.uniform(0.28, 1) * min(photo.shape[:2]))
        top, left = (random.integers(length - side + 1) for length in photo.shape[:2])
        crop = Image.fromarray(photo[top : top + side, left : left + side])
        if kind == 1:
            crop = crop.resize((32, 32))
        elif kind == 2:
            crop = crop.convert("L").convert("RGB")
        elif kind == 3:
            crop = ImageOps.expand(crop, side // 2, "black" if number // 8 % 2 else "white")
        crops.append(np.asarray(crop.resize((size, size))))
    return np.stack(crops)
