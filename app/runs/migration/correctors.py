"""The correctors of earlier run formats. They score as they did, and fit nothing."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from ...heads.core.metrics import UNKNOWN
from ...heads.core.scores import Scores

_BLOCK = 4096


@dataclass(frozen=True)
class FifthCorrector:
    """Of format 5: a Gaussian process with the head's view as its prior mean, and a linear classifier's votes."""

    centres: Tensor
    labels: Tensor
    scale: Tensor
    constants: Tensor
    trust: Tensor
    bias: Tensor
    weights: Tensor
    votes: Tensor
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
            unknown_score=0.5 + lead / (lead.abs() + 2.5) / 2,
            confidence=probabilities.amax(1),
            probabilities=probabilities,
            unknown_chance=logits.softmax(1)[:, UNKNOWN],
        )

    def _logits(self, scores: Scores) -> Tensor:
        peak, width = self.constants[5:]
        cosines = scores.embedding @ self.centres.T
        kernel = cosines + peak * ((cosines - 1) / width).exp()
        from_answers = self.trust * self._prior(scores, cosines) + kernel @ self.weights + self.bias
        logits = (from_answers + _votes(scores, self.votes)) / self.temperature
        nearest, centre = cosines.max(1, keepdim=True)
        same_sighting = (1 + (nearest - 0.9999) / 0.0001).clamp(0, 1)
        return logits + torch.zeros_like(logits).scatter(1, self.labels[centre], 50 * same_sighting)

    def _prior(self, scores: Scores, cosines: Tensor) -> Tensor:
        boldness, runner_up, known_power, reach, unclaimed = self.constants[:5]
        unknown = scores.rough_unknown_chance(*self.scale.tolist())[:, None]
        confidence = scores.confidence[:, None].clamp_min(1e-6)
        known = (1 - unknown).new_zeros(len(unknown), len(self.bias) - 1)
        if scores.runner_up is not None:
            known = known.scatter(1, scores.runner_up[:, None], runner_up * ((1 - confidence) / confidence).clamp(0, 1))
        known = known.scatter(1, scores.closest[:, None], 1.0)
        fading = (2 - 2 * unknown).clamp_min(1e-6) ** known_power
        claims = ((cosines - 1) / reach).exp() @ one_hot(self.labels, len(self.bias)).float()
        claims = claims + pad(unclaimed[None], (known.shape[1], 0))
        heirs = claims / claims.sum(1, keepdim=True)
        return confidence**boldness * (pad(known * fading, (0, 1)) + 2 * unknown * heirs)


@dataclass(frozen=True)
class FourthCorrector:
    """Of formats up to 4: kernel ridge regression on the head's errors, and a linear classifier's votes."""

    centres: Tensor
    weights: Tensor
    scale: Tensor
    votes: Tensor | None = None

    def correct(self, scores: Scores) -> Scores:
        known = 1 - scores.rough_unknown_chance(*self.scale.tolist())
        doubt = (2 * (1 - torch.maximum(1 - known, known * scores.confidence))).clamp_max(1)
        corrections = ((scores.embedding @ self.centres.T - 1) / 0.3).exp() @ self.weights
        table = self._prior(scores) + (0.85 + 0.8 * doubt[:, None]) * corrections
        if self.votes is not None:
            table = table.lerp(_votes(scores, self.votes), 0.45)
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
        threshold, spread = self.scale.tolist()
        unknown = ((scores.unknown_score - threshold) / (2 * spread)).sigmoid()
        table = unknown.new_zeros(len(unknown), self.weights.shape[1])
        if scores.runner_up is not None:
            odds = ((1 - scores.confidence) / scores.confidence.clamp_min(0.51)).clamp(0, 0.98).sqrt()
            table.scatter_(1, scores.runner_up[:, None], (odds * (1 - unknown))[:, None])
        table.scatter_(1, scores.closest[:, None], 1 - unknown[:, None])
        table[:, UNKNOWN] = unknown
        return table


def _votes(scores: Scores, weights: Tensor) -> Tensor:
    rows = scores.embedding if scores.unsmoothed is None else scores.unsmoothed.float()
    return pad(rows, (0, 1), value=0.3) @ weights
