"""Learning from the few target images whose labels a user has checked, on top of any head.

The head's scores become probabilities over the classes and "unknown". Kernel ridge regression then carries what was
wrong with them at the checked images to the images near those.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .features import Checked
from .head import Scores
from .metrics import UNKNOWN

_REACH = 0.3  # The cosine distance over which a checked image's influence falls by a factor of e.
PENALTY = 0.1  # A lone checked image moves its own probabilities 1 / (1 + this) of the way.
_SOFTNESS = 2  # Of the unknown scores' spread: how far from the threshold the head counts as fairly sure.
_MOST_CENTRES = 1500  # More checked images than this, as a named group gives, share a sample's kernels.
_BLOCK = 4096
THRESHOLD = 0.5  # On the corrected unknown score.


@dataclass(frozen=True)
class Corrector:
    """`weights` is (centres, classes + 1), with unknown last. `scale` holds the head's threshold and its softness."""

    centres: Tensor
    weights: Tensor
    scale: Tensor

    @classmethod
    def fit(cls, scores: Scores, threshold: float, checked: Checked) -> tuple["Corrector", Scores]:
        """The corrector, and the scores that each checked image would have had if it alone had been left out."""
        spread = float(scores.unknown_score.std(correction=0).clamp_min(1e-6))
        own, step = scores[checked.rows], -(-len(checked.rows) // _MOST_CENTRES)
        centres = own.embedding[::step]
        scale = torch.tensor([threshold, _SOFTNESS * spread], dtype=torch.float64)
        start = cls(centres, centres.new_zeros(len(centres), checked.classes + 1), scale)
        before = start._probabilities(own)
        wrong = one_hot(checked.labels[checked.rows] % (checked.classes + 1), checked.classes + 1) - before
        # Ridge regression on Nyström features, which is exact while every checked image is a centre.
        values, turns = torch.linalg.eigh(kernel(centres, centres).double())
        whiten = (turns[:, values > 1e-5] / values[values > 1e-5].sqrt()).float()
        inputs = torch.cat([kernel(part, centres) @ whiten for part in own.embedding.split(_BLOCK)])
        gram = (inputs.T @ inputs).double() + PENALTY * torch.eye(whiten.shape[1], device=centres.device)
        inverse = torch.linalg.inv(gram).float()
        solution = inverse @ (inputs.T @ wrong)
        leverage = ((inputs @ inverse) * inputs).sum(1, keepdim=True)
        left_out = before + (inputs @ solution - leverage * wrong) / (1 - leverage)
        return replace(start, weights=whiten @ solution), _as_scores(left_out, own)

    def correct(self, scores: Scores) -> Scores:
        def corrected(part: Scores) -> Scores:
            return _as_scores(self._probabilities(part) + kernel(part.embedding, self.centres) @ self.weights, part)

        parts = torch.arange(len(scores.closest), device=scores.closest.device).split(_BLOCK)
        return Scores.gather(((rows, corrected(scores[rows])) for rows in parts), len(scores.closest))

    def _probabilities(self, scores: Scores) -> Tensor:
        """(images, classes + 1). The largest is the head's own prediction."""
        threshold, softness = self.scale.tolist()
        unknown = ((scores.unknown_score - threshold) / softness).sigmoid()
        table = unknown.new_zeros(len(unknown), self.weights.shape[1])
        if scores.runner_up is not None:
            odds = ((1 - scores.confidence) / scores.confidence.clamp_min(0.51)).clamp(0, 0.98)
            table.scatter_(1, scores.runner_up[:, None], (odds * (1 - unknown))[:, None])
        table.scatter_(1, scores.closest[:, None], 1 - unknown[:, None])
        table[:, UNKNOWN] = unknown
        return table


def kernel(first: Tensor, second: Tensor) -> Tensor:
    return ((first @ second.T - 1) / _REACH).exp()


def _as_scores(table: Tensor, before: Scores) -> Scores:
    known = table[:, :UNKNOWN]
    top, classes = known.topk(2)
    return replace(
        before,
        closest=classes[:, 0],
        runner_up=classes[:, 1],
        unknown_score=(1 + table[:, UNKNOWN] - top[:, 0]) / 2,
        confidence=top[:, 0].clamp_min(1e-6) / known.clamp_min(0).sum(1).clamp_min(1e-6),
    )


def certainty(scores: Scores, threshold: float) -> Tensor:
    """How far the prediction from corrected scores leads the next likeliest, from 0 to 1."""
    lead = (2 * (threshold - scores.unknown_score)).clamp(-1, 1)
    return torch.where(lead < 0, -lead, lead * (2 * scores.confidence - 1).clamp_min(0))
