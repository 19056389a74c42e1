"""From image files to their views. Nothing here imports torch, so that a process which only decodes starts quickly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from ..backbones.preprocessing import Preprocessing, Squares
from ..files.decoding import UnreadableImage, decode

Views = list[list[Squares]]  # For each part of the features, its views of one image.
Decoded = Views | UnreadableImage


@dataclass(frozen=True)
class Request:
    """One image, and for each part of the features the numbers of the views that are wanted."""

    path: Path
    digest: bytes | None
    views: Sequence[Sequence[int]]


def views_of(
    image: Image.Image, digest: bytes, parts: Sequence[Preprocessing], numbers: Sequence[Sequence[int]]
) -> Views:
    """Each part's views with these `numbers`. Parts share what they can: a negative is made of the plain view."""
    already_cut: dict[tuple[Preprocessing, int], Squares] = {}

    def view(preprocessing: Preprocessing, number: int) -> Squares:
        plain = replace(preprocessing, negative=False)
        if (plain, number) not in already_cut:
            already_cut[plain, number] = plain.squares(image, number, digest)
        squares = already_cut[plain, number]
        return squares.negative() if preprocessing.negative else squares

    views = []
    for preprocessing, wanted in zip(parts, numbers, strict=True):
        views.append([view(preprocessing, number) for number in wanted])
    return views


def decode_views(requests: Sequence[Request], parts: Sequence[Preprocessing]) -> list[Decoded]:
    """For each request, the views of its image or the reason why there are none."""
    side = max(preprocessing.resize for preprocessing in parts)
    decoded: list[Decoded] = []
    for request in requests:
        try:
            image = decode(request.path, side, request.digest)
        except UnreadableImage as problem:
            decoded.append(problem)
        else:
            decoded.append(views_of(image, request.digest or b"", parts, request.views))
    return decoded
