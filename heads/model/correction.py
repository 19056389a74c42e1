"""Learning from the target images whose labels a user has checked, on top of any head.

A Gaussian process regresses the answers, with the head's view as its prior mean. The answers themselves say how much
that prior counts. Then a linear classifier learns the whole target's predictions, and its votes are added to them, a
few times over, so that the borders between classes settle in the target's own gaps.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from ..core.features import UNCHECKED, Checked, evenly
from ..core.linear import distinct, place_in_class, thinned
from ..core.metrics import UNKNOWN
from ..core.scores import Scores
from .choosing import doubt
from .tuning import TUNING, Tuning

THRESHOLD = 0.5  # On the corrected unknown score.
SAME = 0.9999  # From this cosine on, an image is the same sighting as an answered one, and takes its label.
_FADE, _CERTAIN = 0.0001, 50  # That sets in over so much of the cosine, and adds so much to the logit.
_FAR = -9.0  # In place of a cosine, so that an answer claims nothing.
_FEW_ANSWERS, _MANY_ANSWERS = 100, 300
_HIGH_PEAK, _NARROW_PEAK = 8.0, 0.6
_ROUNDS = 3
_FULL_CLASS = 60  # A class with more images weighs no more in the votes, or a large target would lose its rare ones.
_VOTE_CONSTANT = 0.3  # The linear classifier's constant input, beside a row of unit length.
_PARENT_WEIGHT = 0.5  # In an update, the answers were chosen for the parent's errors, so its predictions count too.
_HALF_WAY = 2.5  # The lead of unknown, in logits, that gives an unknown score of 0.75. A sigmoid would round to ties.
_MOST_CENTRES, _MOST_VOTERS = 1500, 20_000
_MOST_TRUST = 1.5  # The temperature was fitted on no more.
_BLOCK = 4096


@dataclass(frozen=True)
class Corrector:
    """The outcomes are the classes, and unknown last. `centres` are answered images, and `labels` their outcomes.

    It holds the constants that it scores by, so that a stored run keeps its predictions when they are fitted again.
    """

    centres: Tensor
    labels: Tensor
    scale: Tensor  # The head's threshold, and the spread of its unknown scores.
    constants: Tensor
    trust: Tensor
    bias: Tensor  # (outcomes,)
    weights: Tensor  # (centres, outcomes)
    votes: Tensor  # (dimension + 1, outcomes)
    temperature: Tensor

    @classmethod
    def fit(
        cls, scores: Scores, threshold: float, checked: Checked, tuning: Tuning = TUNING, most: int = _MOST_CENTRES
    ) -> tuple["Corrector", Tensor]:
        """The corrector, and the logits that each of `checked.rows` would have, roughly, without its own answer.

        The regression takes the `most` varied answers. The others only teach the votes.
        """
        others = thinned(distinct(scores.embedding)[0], _MOST_VOTERS)
        others = others[checked.labels[others] == UNCHECKED]
        images = scores[torch.cat([checked.rows, others])]
        labels = checked.labels[checked.rows] % (checked.classes + 1)
        centres = varied(labels, images.closest[: len(labels)], most)
        coverage, evenness = _spread(images.embedding, centres, len(labels), tuning.reach)

        outcomes = checked.classes + 1
        says_unknown = (labels == checked.classes).any()
        bias = pad(tuning.unknown_bonus * coverage * evenness * says_unknown[None], (checked.classes, 0))
        start = cls(
            centres=images.embedding[centres],
            labels=labels[centres],
            scale=torch.tensor([threshold, spread_of(scores)], dtype=torch.float64),
            constants=_constants(tuning, len(centres)).to(labels.device),
            trust=bias.sum(),
            bias=bias,
            weights=bias[:0],
            votes=bias[:0],
            temperature=bias.sum(),
        )
        corrector, left_out = start._regressed(images[centres], coverage, evenness, tuning)
        logits = corrector._from_answers(images, images.embedding @ corrector.centres.T)
        logits = logits.index_copy(0, centres, left_out)
        if checked.earlier is not None:
            earlier = checked.earlier[torch.cat([checked.rows, others])] % outcomes
            logits = logits + _PARENT_WEIGHT * tuning.sharpness * one_hot(earlier, outcomes)

        strength = tuning.votes * coverage**tuning.votes_coverage * evenness**tuning.votes_evenness
        votes, logits = _self_trained(_voters(images), logits, labels, strength, tuning)
        temperature = corrector._temperature(images, coverage, tuning)
        return replace(corrector, votes=votes, temperature=temperature), logits[: len(labels)] / temperature

    def correct(self, scores: Scores) -> Scores:
        if len(scores.closest) > _BLOCK:
            blocks = torch.arange(len(scores.closest), device=scores.closest.device).split(_BLOCK)
            return Scores.gather(((rows, self.correct(scores[rows])) for rows in blocks), len(scores.closest))
        logits = self.logits(scores)
        top, classes = logits[:, :UNKNOWN].topk(2)
        lead = logits[:, UNKNOWN] - top[:, 0]
        probabilities = logits[:, :UNKNOWN].softmax(1)
        return replace(
            scores,
            closest=classes[:, 0],
            runner_up=classes[:, 1],
            unknown_score=THRESHOLD + lead / (lead.abs() + _HALF_WAY) / 2,
            confidence=probabilities.amax(1),
            probabilities=probabilities,
            unknown_chance=logits.softmax(1)[:, UNKNOWN],
        )

    def logits(self, scores: Scores) -> Tensor:
        """(images, outcomes)."""
        cosines = scores.embedding @ self.centres.T
        logits = (self._from_answers(scores, cosines) + _voters(scores) @ self.votes) / self.temperature
        nearest, centre = cosines.max(1, keepdim=True)
        same = (1 + (nearest - SAME) / _FADE).clamp(0, 1)
        return logits + torch.zeros_like(logits).scatter(1, self.labels[centre], _CERTAIN * same)

    def _from_answers(self, scores: Scores, cosines: Tensor) -> Tensor:
        return self.trust * self._prior(scores, cosines) + self._kernel(cosines) @ self.weights + self.bias

    def _kernel(self, cosines: Tensor) -> Tensor:
        peak, width = self.constants[5:]
        return cosines + peak * ((cosines - 1) / width).exp()

    def _prior(self, scores: Scores, cosines: Tensor) -> Tensor:
        """(images, outcomes): the head's view. What it gives to unknown passes to the answers nearby, if there are any.

        A head that calls a new class unknown is right, so it must not stand against that class's name.
        """
        boldness, runner_up, known_power, reach, unclaimed = self.constants[:5]
        unknown = rough_unknown_chance(scores, *self.scale.tolist())[:, None]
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

    def _temperature(self, images: Scores, coverage: Tensor, tuning: Tuning) -> Tensor:
        """The votes make the learner sure of itself even where the head is in doubt and no answer is near."""
        if images.unknown_chance is None:
            images = replace(images, unknown_chance=rough_unknown_chance(images, *self.scale.tolist()))
        unchecked_doubt = doubt(images).mean() * (1 - coverage)
        trust = (self.trust / tuning.sharpness).clamp(0, _MOST_TRUST)
        warmth = (tuning.for_doubt * unchecked_doubt + tuning.for_trust * trust).exp()
        return tuning.temperature * warmth / len(self.bias) ** tuning.for_outcomes

    def _regressed(
        self, answered: Scores, coverage: Tensor, evenness: Tensor, tuning: Tuning
    ) -> tuple["Corrector", Tensor]:
        """With the trust and the kernel's weights, and the centres' logits with each left out in turn."""
        cosines, wanted = self.centres @ self.centres.T, one_hot(self.labels, len(self.bias)).float()
        neighbours = ((cosines - 1) / tuning.repeats_reach).exp().sum(1) - 1
        noise = tuning.noise * (1 + tuning.repeats * (1 - coverage) ** 2 * neighbours.clamp_min(0))
        covariance = self._kernel(cosines) + noise.diag()
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance))

        # Generalised least squares of the answers on the prior, drawn towards the usual trust.
        in_classes = self._prior(answered, torch.full_like(cosines, _FAR))[:, :UNKNOWN]
        whitened = inverse @ in_classes
        matched, claimed = (whitened * wanted[:, :UNKNOWN]).sum(), (whitened * in_classes).sum()
        heeded = evenness**tuning.lopsided_firmness  # Lopsided answers say little about the head.
        trust = (tuning.firmness * tuning.trust + heeded * matched) / (tuning.firmness + heeded * claimed)

        prior = self._prior(answered, cosines.clone().fill_diagonal_(_FAR))
        weights = inverse @ (wanted - trust * prior)
        left_out = tuning.sharpness * (wanted - weights / inverse.diagonal()[:, None]) + self.bias
        return replace(self, trust=tuning.sharpness * trust, weights=tuning.sharpness * weights), left_out


def _constants(tuning: Tuning, answers: int) -> Tensor:
    """Among many answers a nearly linear kernel has no room for a rare class, so its peak grows high and narrow."""
    many = min(1, max(0, (answers - _FEW_ANSWERS) / (_MANY_ANSWERS - _FEW_ANSWERS)))
    peak = (1 - many) * tuning.peak + many * _HIGH_PEAK
    peak_width = (1 - many) * tuning.peak_width + many * _NARROW_PEAK
    of_the_prior = tuning.boldness, tuning.runner_up, tuning.known_power, tuning.heir_reach, tuning.unclaimed
    return torch.stack([torch.as_tensor(value) for value in (*of_the_prior, peak, peak_width)])


def varied(labels: Tensor, closest: Tensor, most: int) -> Tensor:
    """The places of at most so many answers. Those of a rare class, or that correct a rare error, are kept first."""
    kinds, order = (labels * 2**32 + closest).unique(return_inverse=True)[1].sort(stable=True)
    return order[place_in_class(kinds).argsort(stable=True)[:most]].sort().values


def _spread(embedding: Tensor, centres: Tensor, answers: int, reach: float) -> tuple[Tensor, Tensor]:
    """How well the answers cover the target, and how evenly, both from 0 to 1. The first rows are the `answers`.

    Answers are uneven if they lie closer to each other than the other images lie to them, as a named group's do.
    """

    def nearness(rows: Tensor) -> Tensor:
        cosines = (embedding[rows] @ embedding[centres].T).masked_fill(rows[:, None] == centres, -1)
        return ((cosines.amax(1) - 1) / reach).exp().mean()

    first = answers if answers < len(embedding) else 0
    coverage = nearness(first + evenly(len(embedding) - first, _BLOCK // 4).to(centres.device))
    return coverage.clamp_max(1), (coverage / nearness(centres)).clamp_max(1)


def _self_trained(
    inputs: Tensor, logits: Tensor, labels: Tensor, strength: Tensor, tuning: Tuning
) -> tuple[Tensor, Tensor]:
    """The linear classifier's weights, and the `logits` with its votes. The first rows have the `labels`.

    Each image gets the votes of a ridge regression that leaves it out, or it would only confirm itself.
    """
    first_guess = torch.cat([labels, logits[len(labels) :].argmax(1)])
    weights = (_FULL_CLASS / torch.bincount(first_guess)[first_guess]).clamp_max(1)[:, None]
    gram = inputs.T @ (weights * inputs) + tuning.penalty * torch.eye(inputs.shape[1], device=inputs.device)
    solved = torch.linalg.solve(gram, (weights * inputs).T)
    leverage = (inputs * solved.T).sum(1, keepdim=True)
    answers, voted = one_hot(labels, logits.shape[1]).float(), logits
    for _ in range(_ROUNDS):
        beliefs = torch.cat([answers, voted[len(labels) :].softmax(1)])
        sizes = (weights * beliefs).sum(0)
        relative = sizes / (sizes @ sizes / sizes.sum())
        beliefs = strength * beliefs * ((1 + tuning.least_size) / (relative + tuning.least_size)) ** tuning.balance
        votes = solved @ beliefs
        voted = logits + (inputs @ votes - leverage * beliefs) / (1 - leverage)
    return votes, voted


def _voters(scores: Scores) -> Tensor:
    rows = scores.embedding if scores.unsmoothed is None else scores.unsmoothed.float()
    return pad(rows, (0, 1), value=_VOTE_CONSTANT)


def spread_of(scores: Scores) -> float:
    return float(scores.unknown_score.std(correction=0).clamp_min(1e-6))


def rough_unknown_chance(scores: Scores, threshold: float, spread: float) -> Tensor:
    """For any method. It is a half at the threshold, and `spread` is that of the target's unknown scores."""
    return ((scores.unknown_score - threshold) / (0.5 * spread)).sigmoid()
