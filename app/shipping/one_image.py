"""All that a run does to one image's views, as a single module that can be traced."""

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
_GREY = (19595, 38470, 7471)  # Pillow's weights of red, green and blue, in 65,536ths.


class OneImageFeatures(nn.Module):
    """From one image's `inputs` to (1, dimension) features, joined as a store's are."""

    def __init__(self, extractor: Extractor, middle: bool) -> None:
        super().__init__()
        parts = [part for part in extractor.parts or [extractor] if not part.provenance.preprocessing.negative]
        self.provenance = extractor.provenance
        self.steps = [part.provenance.preprocessing for part in parts]
        self.normalisers = nn.ModuleList(map(Normalise, self.steps))
        self.networks = nn.ModuleList(part.backbone.build(middle) for part in parts)
        for steps, normalise, network in zip(self.steps, self.normalisers, self.networks, strict=True):
            rebuild(network, normalise(torch.linspace(0, 255, 3 * steps.size**2).view(1, steps.size, steps.size, 3)))

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = []
        dimensions = []
        given = iter(inputs)
        for steps, normalise, network in zip(self.steps, self.normalisers, self.networks, strict=True):
            versions = [next(given)]
            shares = next(given) if steps.tiles else None
            if self.provenance.refined:
                grey = (((versions[0] * versions[0].new_tensor(_GREY)).sum(3, keepdim=True) + 32768) / 65536).floor()
                versions.append(255 - grey.expand_as(versions[0]))
            for pixels in versions:
                features = network(normalise(pixels).contiguous())
                dimensions.append(features.shape[1] - getattr(network, "middle", 0))
                parts.append(features if shares is None else pool_squares(features, shares, dimensions[-1]))
        return join(self.provenance, parts, dimensions)

    def inputs(self, image: Image.Image) -> tuple[Tensor, ...]:
        """For each backbone: the pixels of its squares, and their shares if it takes tiles."""
        arrays = []
        for steps in self.steps:
            squares = steps.squares(image, 0, b"")
            arrays += [squares.pixels.astype(np.float32), *[squares.shares] * steps.tiles]
        return tuple(map(torch.tensor, arrays))

    @torch.no_grad()
    def of(self, image: Image.Image) -> Tensor:
        return self(*self.inputs(image))


def outputs(model: Model, recogniser: Recogniser | None, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From one image's features to the file's label, unknown score and group, all as floats."""
    predictions = model.predict_batch(features, recogniser(features) if recogniser else None)
    group = torch.where(predictions.prediction == UNKNOWN, predictions.group + 1, KNOWN)
    return predictions.prediction.float()[0], predictions.scores.unknown_score.float()[0], group.float()[0]
