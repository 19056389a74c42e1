"""The correctors of earlier run formats. They score as they did, and fit nothing.

An outcome is a class, or unknown, which comes last. The constants are those that each format was released with, and
its runs do not store them, so none may change.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from ...heads.core.metrics import UNKNOWN
from ...heads.core.scores import Scores

_BLOCK = 4096  # Images whose cosines to all answers are held at once.
_VOTE_INTERCEPT = 0.3  # The linear classifier's constant input, beside a row of unit length.

# Of format 5.
_HALF_WAY = 2.5  # The lead of unknown, in logits, that gives an unknown score of 0.75.
_SAME_IMAGE = 0.9999  # From this cosine on, an image is taken for an answered one.
_FADE = 0.0001  # That sets in over so much of the cosine,
_CERTAIN = 50  # and adds so much to the logit of its answer.

# Of formats up to 4.
_REACH = 0.3  # The cosine distance over which an answer's influence falls by a factor of e.
_LEAST_WEIGHT = 0.85  # Of the corrections, for an image that the head is sure of.
_DOUBT_WEIGHT = 0.8  # This is added for one that it is wholly in doubt about.
_VOTE_SHARE = 0.45  # The linear classifier's share of the result.
_SOFTNESS = 2  # How far from the threshold the head counts as fairly sure, in spreads of the unknown scores.


class _FifthConstants(NamedTuple):
    """The fitted constants that a run of format 5 stores as one tensor, in this order."""

    confidence_power: Tensor  # The prior is scaled by the head's confidence to this power.
    runner_up_weight: Tensor  # The second class gets this times its odds against the best.
    known_power: Tensor  # The classes fade with the chance of being known to this power.
    answer_reach: Tensor  # Answers within about this cosine distance take over the head's chance of unknown.
    unknown_weight: Tensor  # Unknown keeps as much of that chance as so many answers would take.
    peak_height: Tensor  # The kernel is the cosine, plus a peak of this height and width.
    peak_width: Tensor


@dataclass(frozen=True)
class FifthCorrector:
    """Format 5 has a Gaussian process with the head's view as its prior mean, and a linear classifier's votes."""

    centres: Tensor  # (answers, dimension): the embeddings of the answered images.
    labels: Tensor  # (answers,): their outcomes.
    scale: Tensor  # The head's threshold, and the spread of its unknown scores.
    constants: Tensor
    trust: Tensor  # The weight of the prior.
    bias: Tensor  # (outcomes,)
    weights: Tensor  # (answers, outcomes)
    votes: Tensor  # (dimension + 1, outcomes)
    temperature: Tensor

    def correct(self, scores: Scores) -> Scores:
        if len(scores.closest) > _BLOCK:
            return scores.in_blocks(self.correct, _BLOCK)
        logits = self._logits(scores)
        top, classes = logits[:, :UNKNOWN].topk(2)
        lead = logits[:, UNKNOWN] - top[:, 0]
        probabilities = logits[:, :UNKNOWN].softmax(1)
        return replace(
            scores,
            closest=classes[:, 0],
            runner_up=classes[:, 1],
            unknown_score=0.5 + lead / (lead.abs() + _HALF_WAY) / 2,
            confidence=probabilities.amax(1),
            probabilities=probabilities,
            unknown_chance=logits.softmax(1)[:, UNKNOWN],
        )

    def _logits(self, scores: Scores) -> Tensor:
        """(images, outcomes)."""
        constants = _FifthConstants(*self.constants)
        cosines = scores.embedding @ self.centres.T
        kernel = cosines + constants.peak_height * ((cosines - 1) / constants.peak_width).exp()
        from_answers = self.trust * self._prior(scores, cosines, constants) + kernel @ self.weights + self.bias
        logits = (from_answers + _votes(scores, self.votes)) / self.temperature

        cosine, nearest = cosines.max(1, keepdim=True)
        sameness = (1 + (cosine - _SAME_IMAGE) / _FADE).clamp(0, 1)
        return logits + torch.zeros_like(logits).scatter(1, self.labels[nearest], _CERTAIN * sameness)

    def _prior(self, scores: Scores, cosines: Tensor, constants: _FifthConstants) -> Tensor:
        """(images, outcomes): the head's view. What it gives to unknown is shared with the answers nearby."""
        outcomes = len(self.bias)
        unknown = scores.rough_unknown_chance(*self.scale.tolist())[:, None]
        confidence = scores.confidence[:, None].clamp_min(1e-6)

        known = unknown.new_zeros(len(unknown), outcomes - 1)
        if scores.runner_up is not None:
            odds = ((1 - confidence) / confidence).clamp(0, 1)
            known = known.scatter(1, scores.runner_up[:, None], constants.runner_up_weight * odds)
        known = known.scatter(1, scores.closest[:, None], 1.0)
        known = known * (2 - 2 * unknown).clamp_min(1e-6) ** constants.known_power

        nearness = ((cosines - 1) / constants.answer_reach).exp()
        answers_nearby = nearness @ one_hot(self.labels, outcomes).float()
        answers_nearby = answers_nearby + pad(constants.unknown_weight[None], (outcomes - 1, 0))
        shares_of_unknown = answers_nearby / answers_nearby.sum(1, keepdim=True)
        return confidence**constants.confidence_power * (pad(known, (0, 1)) + 2 * unknown * shares_of_unknown)


@dataclass(frozen=True)
class FourthCorrector:
    """Formats up to 4 have a kernel ridge regression on the head's errors, and a linear classifier's votes."""

    centres: Tensor  # (answers, dimension): the embeddings of the answered images.
    weights: Tensor  # (answers, outcomes)
    scale: Tensor  # The head's threshold, and the spread of its unknown scores.
    votes: Tensor | None = None  # (dimension + 1, outcomes)

    def correct(self, scores: Scores) -> Scores:
        known = 1 - scores.rough_unknown_chance(*self.scale.tolist())
        likeliest = torch.maximum(1 - known, known * scores.confidence)
        doubt = (2 * (1 - likeliest)).clamp_max(1)
        kernel = ((scores.embedding @ self.centres.T - 1) / _REACH).exp()
        corrections = kernel @ self.weights
        table = self._prior(scores) + (_LEAST_WEIGHT + _DOUBT_WEIGHT * doubt[:, None]) * corrections
        if self.votes is not None:
            table = table.lerp(_votes(scores, self.votes), _VOTE_SHARE)

        top, classes = table[:, :UNKNOWN].topk(2)
        probabilities = normalize(table[:, :UNKNOWN].clamp_min(1e-12), p=1, dim=1)
        return replace(
            scores,
            closest=classes[:, 0],
            runner_up=classes[:, 1],
            unknown_score=(1 + table[:, UNKNOWN] - top[:, 0]) / 2,
            confidence=probabilities.amax(1),
            probabilities=probabilities,
            unknown_chance=table.softmax(1)[:, UNKNOWN],
        )

    def _prior(self, scores: Scores) -> Tensor:
        """(images, outcomes): the head's view."""
        threshold, spread = self.scale.tolist()
        unknown = ((scores.unknown_score - threshold) / (_SOFTNESS * spread)).sigmoid()
        table = unknown.new_zeros(len(unknown), self.weights.shape[1])
        if scores.runner_up is not None:
            # The bounds keep the runner-up below the closest class.
            odds = ((1 - scores.confidence) / scores.confidence.clamp_min(0.51)).clamp(0, 0.98).sqrt()
            table.scatter_(1, scores.runner_up[:, None], (odds * (1 - unknown))[:, None])
        table.scatter_(1, scores.closest[:, None], 1 - unknown[:, None])
        table[:, UNKNOWN] = unknown
        return table


def _votes(scores: Scores, weights: Tensor) -> Tensor:
    """The linear classifier's (images, outcomes) scores."""
    rows = scores.embedding if scores.unsmoothed is None else scores.unsmoothed.float()
    return pad(rows, (0, 1), value=_VOTE_INTERCEPT) @ weights
