"""Learning from the few target images whose labels a user has checked, on top of any head.

The head's scores become probabilities over the classes and "unknown". Kernel ridge regression then carries what was
wrong with them at the checked images to the images near those. Last, a linear classifier learns the whole target's
corrected predictions and has its own vote, which settles the images that lie between clusters.
"""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from ..core.features import Checked
from ..core.linear import distinct, ridge, thinned
from ..core.metrics import UNKNOWN
from ..core.scores import Scores

_REACH = 0.3  # The cosine distance over which a checked image's influence falls by a factor of e.
PENALTY = 0.1  # The ridge penalty. A lone checked image moves its own probabilities 1 / (1 + PENALTY) of the way.
_SOFTNESS = 2  # How far from the threshold the head counts as fairly sure, in spreads of the unknown scores.
# Each image has a weight, with which it both gives and takes corrections: _LEAST_WEIGHT + _DOUBT_WEIGHT × its doubt.
# So an image that the head is unsure of is corrected more than one that it is sure of.
_LEAST_WEIGHT = 0.85
_DOUBT_WEIGHT = 0.8
_VOTE = 0.45  # The linear classifier's share of the result. From a half on, it would overrule a lone correction.
_VOTE_PENALTY = 4  # That classifier's ridge penalty.
_VOTE_CONSTANT = 0.3  # Its constant input, beside a row of unit length.
_PARENT_WEIGHT = 0.5  # In an update, the answers were chosen for the parent's errors, so its predictions count too.
_BALANCE = 0.25  # A class's votes are divided by its size to this power, or the largest would take every border.
# From the corrected table to logits. Its entries are smaller among many classes, and they deserve more trust where the
# answers predict each other well.
_SHARPNESS, _FOR_CLASSES, _FOR_AGREEMENT = 1.85, 0.15, 1.3
_UNSEEN_ANSWERS = 10  # That agreement starts as if half of so many answers had been predicted.
_MOST_CENTRES = 1500  # More checked images than this, as a named group gives, share a sample's kernels.
_BLOCK = 4096
THRESHOLD = 0.5  # On the corrected unknown score.


@dataclass(frozen=True)
class Corrector:
    """`weights` and `votes` have a column for each class, and unknown last.

    `scale` holds the head's threshold and the spread of its unknown scores.
    """

    centres: Tensor
    weights: Tensor
    scale: Tensor
    votes: Tensor | None = None
    sharpness: Tensor = field(default_factory=lambda: torch.ones(()))

    @classmethod
    def fit(cls, scores: Scores, threshold: float, checked: Checked) -> tuple["Corrector", Scores]:
        """The corrector, and the scores that each audited image would have had if it alone had been left out."""
        scale = torch.tensor([threshold, spread_of(scores)], dtype=torch.float64)
        start = cls(scores.embedding[:0], scores.embedding.new_zeros(0, checked.classes + 1), scale)
        answered = scores[checked.rows]
        nearby, left_out = start._regressed(answered, checked.labels[checked.rows])
        teacher, chosen = nearby, checked.rows[~checked.audited]
        if checked.audited.any():  # The votes cannot leave an image out again, so they learn from no audited one.
            teacher = start._regressed(scores[chosen], checked.labels[chosen])[0] if len(chosen) else start
        sightings = distinct(scores.embedding)[0]
        earlier = None if checked.earlier is None else checked.earlier[sightings]
        corrector = replace(nearby, votes=teacher._votes_from(scores[sightings], earlier))
        left_out = corrector._with_votes(left_out, answered)
        corrector = replace(corrector, sharpness=_sharpness(left_out, checked.labels[checked.rows]))
        return corrector, corrector.as_scores(left_out, answered)[checked.audited]

    def correct(self, scores: Scores) -> Scores:
        if len(scores.closest) > _BLOCK:
            parts = ((rows, self.correct(scores[rows])) for rows in _blocks(scores))
            return Scores.gather(parts, len(scores.closest))
        return self.as_scores(self._with_votes(self._corrected(scores), scores), scores)

    def as_scores(self, table: Tensor, before: Scores) -> Scores:
        """`table` is (images, classes + 1): about 1 for each image's right answer, and about 0 for the others."""
        top, classes = table[:, :UNKNOWN].topk(2)
        logits = float(self.sharpness) * table
        probabilities = logits[:, :UNKNOWN].softmax(1)
        return replace(
            before,
            closest=classes[:, 0],
            runner_up=classes[:, 1],
            unknown_score=(1 + table[:, UNKNOWN] - top[:, 0]) / 2,
            confidence=probabilities.amax(1),
            probabilities=probabilities,
            unknown_chance=logits.softmax(1)[:, UNKNOWN],
        )

    def _regressed(self, answered: Scores, labels: Tensor) -> tuple["Corrector", Tensor]:
        """With the kernel's weights for some checked images, and their probabilities with each left out in turn."""
        centres, before = thinned(answered.embedding, _MOST_CENTRES), self._probabilities(answered)
        wrong = one_hot(labels % before.shape[1], before.shape[1]) - before
        # Ridge regression on Nyström features, which is exact while every checked image is a centre.
        values, turns = torch.linalg.eigh(kernel(centres, centres).double())
        whiten = (turns[:, values > 1e-5] / values[values > 1e-5].sqrt()).float()
        blocks = [kernel(part, centres) @ whiten for part in answered.embedding.split(_BLOCK)]
        inputs = self._image_weights(answered) * torch.cat(blocks)
        gram = (inputs.T @ inputs).double() + PENALTY * torch.eye(whiten.shape[1], device=centres.device)
        inverse = torch.linalg.inv(gram).float()
        solution = inverse @ (inputs.T @ wrong)
        leverage = ((inputs @ inverse) * inputs).sum(1, keepdim=True)
        left_out = before + (inputs @ solution - leverage * wrong) / (1 - leverage)
        return replace(self, centres=centres, weights=whiten @ solution), left_out

    def _corrected(self, scores: Scores) -> Tensor:
        corrections = kernel(scores.embedding, self.centres) @ self.weights
        return self._probabilities(scores) + self._image_weights(scores) * corrections

    def _image_weights(self, scores: Scores) -> Tensor:
        return _LEAST_WEIGHT + _DOUBT_WEIGHT * doubt(scores, *self.scale.tolist())[:, None]

    def _votes_from(self, scores: Scores, earlier: Tensor | None) -> Tensor:
        def taught(rows: Tensor) -> Tensor:
            table = self._corrected(scores[rows])
            if earlier is not None:
                table += _PARENT_WEIGHT * one_hot(earlier[rows] % table.shape[1], table.shape[1])
            return table.argmax(1)

        predicted = torch.cat(list(map(taught, _blocks(scores))))
        inputs = _voters(scores)
        sizes = torch.bincount(predicted, minlength=self.weights.shape[1]).float()
        sums = inputs.new_zeros(len(sizes), inputs.shape[1]).index_add_(0, predicted, inputs)
        votes = ridge(inputs, torch.ones_like(inputs[:, 0]), sums.T, _VOTE_PENALTY)
        return votes / (sizes.clamp_min(5) / sizes.mean()) ** _BALANCE

    def _with_votes(self, table: Tensor, scores: Scores) -> Tensor:
        return table if self.votes is None else table.lerp(_voters(scores) @ self.votes, _VOTE)

    def _probabilities(self, scores: Scores) -> Tensor:
        """(images, classes + 1). The largest is the head's own prediction."""
        threshold, spread = self.scale.tolist()
        unknown = ((scores.unknown_score - threshold) / (_SOFTNESS * spread)).sigmoid()
        table = unknown.new_zeros(len(unknown), self.weights.shape[1])
        if scores.runner_up is not None:
            odds = ((1 - scores.confidence) / scores.confidence.clamp_min(0.51)).clamp(0, 0.98).sqrt()
            table.scatter_(1, scores.runner_up[:, None], (odds * (1 - unknown))[:, None])
        table.scatter_(1, scores.closest[:, None], 1 - unknown[:, None])
        table[:, UNKNOWN] = unknown
        return table


def still_standing(checked: Checked, scores: Scores, threshold: float) -> Checked | None:
    """Unknown meant none of the classes of its day. Such a label yields if a later class is now the image's closest."""
    if checked.outdated is None or checked.open_to is None:
        return checked
    firm, answered = checked.without(checked.outdated), scores[checked.outdated]
    if len(firm.rows):
        corrector, _ = Corrector.fit(scores, threshold, replace(firm, audited=torch.zeros_like(firm.audited)))
        answered = corrector.correct(answered)
    standing = checked.without(checked.outdated[checked.open_to.gather(1, answered.closest[:, None])[:, 0]])
    return standing if len(standing.rows) else None


def _sharpness(left_out: Tensor, labels: Tensor) -> Tensor:
    """`left_out` is the checked images' table, each without its own label."""
    outcomes = left_out.shape[1]
    predicted = (left_out.argmax(1) == labels % outcomes).sum()
    agreement = (predicted + _UNSEEN_ANSWERS / 2) / (len(labels) + _UNSEEN_ANSWERS)
    return _SHARPNESS * outcomes**_FOR_CLASSES * (_FOR_AGREEMENT * agreement).exp()


def _blocks(scores: Scores) -> tuple[Tensor, ...]:
    return torch.arange(len(scores.closest), device=scores.closest.device).split(_BLOCK)


def _voters(scores: Scores) -> Tensor:
    rows = scores.embedding if scores.unsmoothed is None else scores.unsmoothed.float()
    return pad(rows, (0, 1), value=_VOTE_CONSTANT)


def spread_of(scores: Scores) -> float:
    return float(scores.unknown_score.std(correction=0).clamp_min(1e-6))


def rough_unknown_chance(scores: Scores, threshold: float, spread: float) -> Tensor:
    """For any method. It is a half at the threshold, and `spread` is that of the target's unknown scores."""
    return ((scores.unknown_score - threshold) / (0.5 * spread)).sigmoid()


def doubt(scores: Scores, threshold: float, spread: float | None = None) -> Tensor:
    """From 0 to 1: how near each image is to another prediction. `spread` is that of the target's unknown scores."""
    spread = spread or spread_of(scores)
    known = 1 - rough_unknown_chance(scores, threshold, spread)
    return (2 * (1 - torch.maximum(1 - known, known * scores.confidence))).clamp_max(1)


def kernel(first: Tensor, second: Tensor) -> Tensor:
    return ((first @ second.T - 1) / _REACH).exp()


def certainty(scores: Scores, threshold: float) -> Tensor:
    """How far the prediction from corrected scores leads the next likeliest, from 0 to 1."""
    lead = (2 * (threshold - scores.unknown_score)).clamp(-1, 1)
    return torch.where(lead < 0, -lead, lead * (2 * scores.confidence - 1).clamp_min(0))
