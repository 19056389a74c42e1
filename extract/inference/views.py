"""From image files to their views. Nothing here imports torch, so that a process which only decodes starts quickly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from ..backbones.preprocessing import Preprocessing, Squares
from ..files.decoding import UnreadableImage, decode

Decoded = list[list[Squares]] | UnreadableImage  # For each part, its views.


@dataclass(frozen=True)
class Request:
    """One image, and for each part of the features the numbers of the views that are wanted."""

    path: Path
    digest: bytes | None
    views: Sequence[Sequence[int]]


def views_of(
    image: Image.Image, digest: bytes, parts: Sequence[Preprocessing], numbers: Sequence[Sequence[int]]
) -> list[list[Squares]]:
    """Each part's views with these `numbers`. A negative is made of the plain view, which is cut only once."""
    plain = [replace(steps, negative=False) for steps in parts]
    wanted = {(steps, number) for steps, some in zip(plain, numbers, strict=True) for number in some}
    cut = {(steps, number): steps.squares(image, number, digest) for steps, number in wanted}
    return [
        [cut[own, number].negative() if steps.negative else cut[own, number] for number in some]
        for steps, own, some in zip(parts, plain, numbers, strict=True)
    ]


def decode_views(requests: Sequence[Request], parts: Sequence[Preprocessing]) -> list[Decoded]:
    side = max(steps.resize for steps in parts)
    decoded: list[Decoded] = []
    for request in requests:
        try:
            image = decode(request.path, side, request.digest)
        except UnreadableImage as problem:
            decoded.append(problem)
        else:
            decoded.append(views_of(image, request.digest or b"", parts, request.views))
    return decoded
