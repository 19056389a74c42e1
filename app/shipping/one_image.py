"""All that a run does to one image's views, as a single module that can be traced."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..extract.backbones.layers import Normalise, pool_squares
from ..extract.extraction.extractor import Extractor
from ..extract.extraction.joining import join
from ..extract.inference.plain_blocks import rebuild
from ..heads.core.metrics import UNKNOWN
from ..heads.model.model import Model
from ..heads.model.recognition import Recogniser

KNOWN = -1  # The group of an image that is not unknown.
_GREY_WEIGHTS = (19595, 38470, 7471)  # Pillow's weights of red, green and blue, in 65,536ths.


class OneImageFeatures(nn.Module):
    """From one image's `inputs` to (1, dimension) features, joined as a store's are."""

    def __init__(self, extractor: Extractor, middle: bool) -> None:
        super().__init__()
        parts = extractor.each_part
        parts = [part for part in parts if not part.provenance.preprocessing.negative]  # `forward` makes the negatives.
        self.provenance = extractor.provenance
        self.steps = [part.provenance.preprocessing for part in parts]
        self.normalisers = nn.ModuleList(map(Normalise, self.steps))
        self.networks = nn.ModuleList(part.backbone.build(middle) for part in parts)
        for steps, normalise, network in zip(self.steps, self.normalisers, self.networks, strict=True):
            example = torch.linspace(0, 255, 3 * steps.size**2).view(1, steps.size, steps.size, 3)
            rebuild(network, normalise(example))

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = []
        dimensions = []
        remaining = iter(inputs)
        for steps, normalise, network in zip(self.steps, self.normalisers, self.networks, strict=True):
            squares = next(remaining)
            shares = next(remaining) if steps.tiles else None
            versions = [squares, _grey_negative(squares)] if self.provenance.refined else [squares]
            for pixels in versions:
                features = network(normalise(pixels).contiguous())
                dimension = features.shape[1] - getattr(network, "middle", 0)
                if shares is not None:
                    features = pool_squares(features, shares, dimension)
                parts.append(features)
                dimensions.append(dimension)
        return join(self.provenance, parts, dimensions)

    def inputs(self, image: Image.Image) -> tuple[Tensor, ...]:
        """For each backbone: its (squares, size, size, 3) pixels, and then the squares' shares if it takes tiles."""
        arrays = []
        for steps in self.steps:
            squares = steps.squares(image, 0, b"")
            arrays.append(squares.pixels.astype(np.float32))
            if steps.tiles:
                arrays.append(squares.shares)
        return tuple(map(torch.tensor, arrays))

    @torch.no_grad()
    def of(self, image: Image.Image) -> Tensor:
        return self(*self.inputs(image))


def _grey_negative(pixels: Tensor) -> Tensor:
    """The negative of (squares, size, size, 3) pixels from 0 to 255, in grey that is rounded as Pillow's is."""
    weighted = (pixels * pixels.new_tensor(_GREY_WEIGHTS)).sum(3, keepdim=True)
    grey = ((weighted + 32768) / 65536).floor()
    return 255 - grey.expand_as(pixels)


class Outputs(NamedTuple):
    """What the ONNX file says of one image. Each is a single float."""

    label: Tensor
    unknown_score: Tensor
    group: Tensor


def outputs(model: Model, recogniser: Recogniser | None, features: Tensor) -> Outputs:
    """Decide on one image's (1, dimension) features."""
    checked_labels = recogniser(features) if recogniser else None
    predictions = model.predict_batch(features, checked_labels)
    group = torch.where(predictions.prediction == UNKNOWN, predictions.group + 1, KNOWN)
    return Outputs(
        label=predictions.prediction.float()[0],
        unknown_score=predictions.scores.unknown_score.float()[0],
        group=group.float()[0],
    )
