"""The pictures that int8 is calibrated on. They are never the user's, so that every domain meets the same network."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

# More pictures would cover more of the activations' range, and take longer. Any change here needs a new INT8_VERSION.
_DRAWN = 8
_CROPS = 24
_VARIANTS = ("plain", "thumbnail", "grey", "on a ground")


def calibration_pixels(size: int) -> np.ndarray:
    """All the pictures, as (images, size, size, 3) bytes."""
    random = np.random.default_rng(0)
    drawn = np.stack([_heap_of_shapes(size, number, random) for number in range(_DRAWN)])
    return np.concatenate([drawn, photographs(size, _CROPS)])


def _heap_of_shapes(size: int, number: int, random: np.random.Generator) -> np.ndarray:
    """Shapes of every size on top of each other, whose statistics are close to those of photographs.

    The picture's `number` decides how many shapes it has, how colourful they are, and whether it is blurred.
    """
    shapes = 40 * 2**number
    colour_spread = 10 + 30 * (number % 3)
    blur = number % 2

    side = 2 * size  # It is halved at the end, which smooths the edges.
    image = Image.new("RGB", (side, side), "white")
    pen = ImageDraw.Draw(image)
    radii = size / 60 / random.uniform(0.001, 1, shapes) ** 0.5
    for radius in np.sort(radii)[::-1]:
        grey = random.uniform(0, 255)
        colour = (grey + random.normal(0, colour_spread, 3)).clip(0, 255).astype(int)
        centre = random.uniform(0, side, 2)
        corners = centre + radius * random.normal(0, 1, (4, 2))
        pen.polygon(corners.ravel().tolist(), tuple(colour.tolist()))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(blur)).reduce(2))


def photographs(size: int, count: int) -> np.ndarray:
    """Crops of the two photographs that come with scikit-learn: as they are, as thumbnails, grey, and on a ground."""
    from sklearn.datasets import load_sample_images

    photos = load_sample_images().images
    random = np.random.default_rng(0)
    crops = []
    for number in range(count):
        photo = photos[number % len(photos)]
        height, width, _ = photo.shape
        side = int(random.uniform(0.28, 1) * min(height, width))
        top = random.integers(height - side + 1)
        left = random.integers(width - side + 1)
        crop = Image.fromarray(photo[top : top + side, left : left + side])

        cycle, variant = divmod(number // len(photos), len(_VARIANTS))
        match _VARIANTS[variant]:
            case "thumbnail":
                crop = crop.resize((32, 32))
            case "grey":
                crop = crop.convert("L").convert("RGB")
            case "on a ground":
                crop = ImageOps.expand(crop, side // 2, "black" if cycle % 2 else "white")
        crops.append(np.asarray(crop.resize((size, size))))
    return np.stack(crops)
