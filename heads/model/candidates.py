"""Five plain classifiers of the target, each of which sees the source and the answers in its own way.

Every outcome weighs the same in them, however many answers it has, so a common class does not drown out a rare one,
and a class without an answer keeps what the source taught. The five are the head's own prediction, the
nearest class mean, two ridge regressions and a Gaussian process.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from ...retrieval.sums import sums_by
from ..core.linear import ridge
from ..core.scores import Scores
from .answered import find_again, varied
from .prior import Prior

# The weights of the opinions on the class, and on whether an image is unknown, until the answers say otherwise.
USUAL_FOR_CLASSES = {"head": 1.0, "means": 4.0, "ridge": 8.0, "self-trained": 6.0, "nearby": 1.0}
USUAL_FOR_UNKNOWN = {"head rejects": 4.0, "head accepts": 4.0, "nearby": 8.0, "as a class": 0.5}
HEAD = 0  # The place of the head's own opinion in both.

# Stored runs score by USUAL_FOR_CLASSES and by these three, so a change needs a new format.
SOURCE_WORTH = 3  # The source's mean of a class counts as so many answers.
REACH = 0.2  # The Gaussian process's kernel falls by a factor of e over this cosine distance.
_SOME_CLASSES = 20  # Among more, the head's choice counts more, since some class fits the others by chance.

NOISE = 0.3  # The variance of an answer in the Gaussian process, whose kernel is at most 1.
PENALTY = 0.1  # Of a ridge regression in which each outcome weighs 1.
_NO_SHIFT_WEIGHT = 0.2  # In the domains' common shift, each source class also counts this much for no shift at all.
_MOST_CENTRES = 512  # Answers in the Gaussian process, whose cost grows with their cube.


class Opinions(NamedTuple):
    """What the candidates say of some images. Weighted and summed over the last axis, these are logits."""

    on_classes: Tensor  # (images, outcomes, 5), in the order of USUAL_FOR_CLASSES.
    on_unknown: Tensor  # (images, 4), in the order of USUAL_FOR_UNKNOWN.


@dataclass(frozen=True)
class Candidates:
    scale: Tensor  # The prior's threshold and spread.
    counts: Tensor  # (outcomes,): the number of answers.
    barred: Tensor  # (outcomes,): true where neither the source nor an answer shows it.

    # Linear classifiers of (dimension + 1, outcomes), whose last row is the intercept.
    means: Tensor
    ridge: Tensor
    self_trained: Tensor

    guessed: Tensor  # (guesses, dimension): the images without an answer that `self_trained` learnt from,
    left_out: Tensor  # (guesses, outcomes): and what it would say of each if it had not.

    # A Gaussian process.
    centres: Tensor  # (centres, dimension): the embeddings of some answered images.
    nearby: Tensor  # (centres, outcomes): their weights for the ridge regression's errors,
    nearby_unknown: Tensor  # (centres,): and for the head's wrong rejections.

    @classmethod
    def fit(cls, prior: Prior, answered: Scores, labels: Tensor, outcomes: int, others: Scores) -> "Candidates":
        """From the `answered` images with their outcomes, and some `others` of the target."""
        source = pad(prior.means, (0, 0, 0, outcomes - len(prior.means)))
        counts = torch.bincount(labels, minlength=outcomes).float()
        centres = varied(labels, answered.closest, _MOST_CENTRES)
        ridge_weights = _fit_ridge(source, answered.own_rows(), labels)

        # The last two candidates learn from the first three, so they start as zeros.
        first_three = cls(
            scale=torch.tensor([prior.threshold, prior.spread], dtype=torch.float64),
            counts=counts,
            barred=~source.any(1) & (counts == 0),
            means=_fit_nearest_mean(source, answered.embedding, labels),
            ridge=ridge_weights,
            self_trained=torch.zeros_like(ridge_weights),
            guessed=others.embedding,
            left_out=counts.new_zeros(len(others.closest), outcomes),
            centres=answered.embedding[centres],
            nearby=counts.new_zeros(len(centres), outcomes),
            nearby_unknown=counts.new_zeros(len(centres)),
        )
        nearby, nearby_unknown = first_three._regress_errors(answered[centres], labels[centres])
        self_trained, left_out = first_three._self_train(answered, labels, others)
        return replace(
            first_three, self_trained=self_trained, left_out=left_out, nearby=nearby, nearby_unknown=nearby_unknown
        )

    @property
    def outcomes(self) -> int:
        return len(self.counts)

    def opinions(self, scores: Scores) -> Opinions:
        nearby, nearby_unknown = self._nearby_opinions(scores)
        self_trained = self._self_trained_opinion(scores)
        on_classes = torch.stack([*self._first_three_opinions(scores), self_trained, nearby], 2)

        logits = self._usual_logits(on_classes)
        unknown_answers = self.counts[-1]
        support = unknown_answers / (unknown_answers + SOURCE_WORTH)  # Zero until an answer says unknown.
        as_a_class = support * (logits[:, -1] - logits[:, :-1].amax(1))
        rejection = self._heads_rejection(scores)
        on_unknown = torch.stack([rejection, rejection - 1, nearby_unknown, as_a_class], 1)
        return Opinions(on_classes, on_unknown)

    def for_other_images(self) -> "Candidates":
        """A quicker copy, for where few or none of the images to come were self-trained on."""
        return replace(self, guessed=self.guessed[:0], left_out=self.left_out[:0])

    def reordered(self, order: Tensor) -> "Candidates":
        """A copy in which outcome i is what `order[i]` was."""
        return replace(
            self,
            counts=self.counts[order],
            barred=self.barred[order],
            means=self.means[:, order],
            ridge=self.ridge[:, order],
            self_trained=self.self_trained[:, order],
            left_out=self.left_out[:, order],
            nearby=self.nearby[:, order],
        )

    def _first_three_opinions(self, scores: Scores) -> list[Tensor]:
        """The (images, outcomes) opinions of the head, the means and the ridge regression."""
        classes = self.outcomes - 1
        rejection = self._heads_rejection(scores)[:, None]
        vote = (1 - rejection) * max(1, classes / _SOME_CLASSES) ** 0.5
        votes = torch.zeros_like(rejection).expand(-1, classes).scatter(1, scores.closest[:, None], vote)
        of_the_head = torch.cat([votes, rejection], 1)
        of_the_means = _with_intercept(scores.embedding) @ self.means
        of_the_ridge = _with_intercept(scores.own_rows()) @ self.ridge
        return [of_the_head, of_the_means, of_the_ridge]

    def _self_trained_opinion(self, scores: Scores) -> Tensor:
        opinion = _with_intercept(scores.own_rows()) @ self.self_trained
        if not len(self.guessed):
            return opinion
        place, sameness = find_again(scores, self.guessed)
        return opinion.lerp(self.left_out[place], sameness)  # An image's own guess would only confirm itself.

    def _nearby_opinions(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """The Gaussian process's (images, outcomes) opinion on the class, and its (images,) one on being unknown."""
        if not len(self.centres):  # Some runtimes refuse an ONNX file with an empty product.
            nothing = torch.zeros_like(scores.confidence)
            return nothing[:, None].expand(-1, self.outcomes), nothing
        kernel = self._kernel(scores)
        return kernel @ self.nearby, kernel @ self.nearby_unknown

    def _usual_logits(self, opinions: Tensor) -> Tensor:
        """(images, outcomes), from the first few opinions on the class, or from all, at their usual weights."""
        usual = opinions.new_tensor(list(USUAL_FOR_CLASSES.values()))[: opinions.shape[2]]
        return bar((opinions * usual).sum(2), self.barred)

    def _heads_rejection(self, scores: Scores) -> Tensor:
        """From 0 to 1, and a half at the head's threshold."""
        threshold, spread = self.scale.tolist()
        return scores.rough_unknown_chance(threshold, spread)

    def _kernel(self, scores: Scores) -> Tensor:
        """(images, centres)."""
        return (scores.embedding @ self.centres.T).sub_(1).div_(REACH).exp_()

    def _regress_errors(self, centres: Scores, labels: Tensor) -> tuple[Tensor, Tensor]:
        """A Gaussian process on what the ridge regression still gets wrong, and on the head's wrong rejections."""
        wanted = one_hot(labels, self.outcomes).float()
        of_the_ridge = wanted - _with_intercept(centres.own_rows()) @ self.ridge
        of_the_head = 2 * (wanted[:, -1] - self._heads_rejection(centres))
        errors = torch.cat([of_the_ridge, of_the_head[:, None]], 1)
        covariance = self._kernel(centres) + NOISE * torch.eye(len(labels), device=labels.device)
        weights = torch.cholesky_solve(errors, torch.linalg.cholesky(covariance))
        return weights[:, :-1], weights[:, -1]

    def _self_train(self, answered: Scores, labels: Tensor, others: Scores) -> tuple[Tensor, Tensor]:
        """A ridge regression on the answers, and on what the first three candidates guess for the `others`.

        Also returns what it says of each of those when that one is left out, which follows from its leverage.
        """
        opinions = torch.stack(self._first_three_opinions(others), 2)
        guesses = self._usual_logits(opinions).softmax(1)
        memberships = torch.cat([one_hot(labels, self.outcomes).float(), guesses])
        shares = normalize(memberships, p=1, dim=0)
        inputs = _with_intercept(torch.cat([answered.own_rows(), others.own_rows()]))
        inverse = ridge(inputs, shares.sum(1), torch.eye(inputs.shape[1], device=inputs.device), PENALTY)
        weights = inverse @ (inputs.T @ shares)

        guessed_inputs = inputs[len(labels) :]
        guessed_shares = shares[len(labels) :]
        leverage = ((guessed_inputs @ inverse) * guessed_inputs).sum(1, keepdim=True) * guessed_shares
        left_out = (guessed_inputs @ weights - leverage) / (1 - leverage.sum(1, keepdim=True))
        return weights, left_out


def bar(logits: Tensor, barred: Tensor) -> Tensor:
    """Lower the logits of the `barred` outcomes out of reach. They stay finite, so they may be multiplied by zero."""
    return logits - 1e4 * barred


def _fit_nearest_mean(source: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """The classifier by the nearest mean. Each mean starts at the source's, and moves with its answers."""
    points, shares = _training_points(source, rows, labels)
    means = points.T @ shares
    intercepts = -means.square().sum(0, keepdim=True) / 2
    return torch.cat([means, intercepts])


def _fit_ridge(source: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    points, shares = _training_points(source, rows, labels)
    inputs = _with_intercept(points)
    return ridge(inputs, shares.sum(1), inputs.T @ shares, PENALTY)


def _training_points(source: Tensor, rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The `source`'s means followed by the answered `rows`, and each point's (points, outcomes) share of each outcome.

    The means first move by the shift that the answered classes have in common. It is large where one class fills the
    target, since a head centres each domain by itself.
    """
    outcomes = len(source)
    in_the_source = source.any(1)
    counts = torch.bincount(labels, minlength=outcomes)
    weights = in_the_source / (counts + SOURCE_WORTH)
    offsets = sums_by(labels, rows, outcomes) - counts[:, None] * source
    total_weight = weights @ counts.float() + _NO_SHIFT_WEIGHT * in_the_source.sum()
    shift = weights @ offsets / total_weight

    memberships = torch.cat([SOURCE_WORTH * in_the_source.float().diag(), one_hot(labels, outcomes)])
    return torch.cat([source + shift, rows]), normalize(memberships, p=1, dim=0)


def _with_intercept(rows: Tensor) -> Tensor:
    return pad(rows, (0, 1), value=1.0)
