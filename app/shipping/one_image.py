"""All that a run does to one image's views, as a single module that can be traced."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..extract.backbones.preprocessing import Normalise
from ..extract.extraction.extractor import Extractor
from ..extract.inference.plain_blocks import rebuild
from ..heads.core.metrics import UNKNOWN
from ..heads.model.grouping import group_of
from ..heads.model.model import Model

KNOWN = -1  # The group of an image that is not unknown.
_GREY = (19595, 38470, 7471)  # Pillow's weights of red, green and blue, in 65,536ths.
_SAME = {"fp32": 0.9999}  # The cosine from which features are those of a checked image,
_SAME_IF_ROUNDED = 0.999  # and that for features in another precision.


class Features(nn.Module):
    """From one (size, size, 3) view for each backbone to (1, dimension) features, joined as a store's are."""

    def __init__(self, extractor: Extractor, middle: bool) -> None:
        super().__init__()
        parts = [part for part in extractor.parts or [extractor] if not part.provenance.preprocessing.negative]
        self.refined, self.joined = extractor.provenance.refined, bool(extractor.parts)
        self.steps = [part.provenance.preprocessing for part in parts]
        self.normalisers = nn.ModuleList(map(Normalise, self.steps))
        self.networks = nn.ModuleList(part.backbone.build(middle) for part in parts)
        for steps, normalise, network in zip(self.steps, self.normalisers, self.networks, strict=True):
            rebuild(network, normalise(torch.linspace(0, 255, 3 * steps.size**2).view(1, steps.size, steps.size, 3)))

    def forward(self, *views: Tensor) -> Tensor:
        finals, middles = [], []
        for view, normalise, network in zip(views, self.normalisers, self.networks, strict=True):
            pixels = view.float()[None]
            if self.refined:
                grey = (((pixels * pixels.new_tensor(_GREY)).sum(3, keepdim=True) + 32768) / 65536).floor()
                pixels = torch.cat([pixels, 255 - grey.expand_as(pixels)])
            features = network(normalise(pixels).contiguous()).sum(0, keepdim=True)
            width = features.shape[1] - getattr(network, "middle", 0)
            finals.append(features[:, :width])
            middles += [features[:, width:]] if hasattr(network, "middle") else []
        return torch.cat([normalize(piece, dim=1) if self.joined else piece for piece in finals + middles], 1)


class Decision:
    """From one image's features to its label, unknown score and group, with no branch that depends on them.

    A file's digest is not known here, so a checked image is recognised by its features.
    """

    def __init__(self, model: Model, checked: Tensor | None, labels: Sequence[int], precision: str) -> None:
        self.model, self.labels, self.same = model, torch.tensor(labels), _SAME.get(precision, _SAME_IF_ROUNDED)
        self.checked = None if checked is None else normalize(checked, dim=1).T.contiguous()

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model = self.model
        scores = model.head.score(features)
        scores = model.corrector.correct_block(scores) if model.corrector else scores
        score = scores.unknown_score
        label = torch.where(score > model.threshold, UNKNOWN, scores.closest)
        if self.checked is not None:
            cosine, nearest = (normalize(features, dim=1) @ self.checked).max(1)
            label = torch.where(cosine > self.same, self.labels[nearest], label)
            score = torch.where(cosine > self.same, (label == UNKNOWN).float(), score)
        group = torch.where(label == UNKNOWN, group_of(scores.embedding, model.centres, model.head.settings) + 1, KNOWN)
        return label[0], score.float()[0], group[0]
