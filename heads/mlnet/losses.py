"""The terms of MLNet's loss. Each is a mean over the batch; leading dimensions are the runs of a stack.

`closed` is the closed-set logits and `margins` the open-set head's positive less its negative logit, both
(..., batch, classes). So p_c = softmax(closed) and p_o = sigmoid(margins).
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, logsigmoid, softplus


def _of(values: Tensor, labels: Tensor) -> Tensor:
    return values.gather(-1, labels[..., None])[..., 0]


def closed_set_loss(closed: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy on the source."""
    return -_of(closed.log_softmax(-1), labels).mean(-1)


def one_vs_all_loss(margins: Tensor, labels: Tensor) -> Tensor:
    """An image's own class accepts it, and the hardest other class rejects it (eq. 1)."""
    hardest = margins.scatter(-1, labels[..., None], -torch.inf).amax(-1)
    return -(logsigmoid(_of(margins, labels)) + logsigmoid(-hardest)).mean(-1)


def open_set_entropy(margins: Tensor) -> Tensor:
    """The binary entropy of p_o on the target, averaged over classes (eq. 2)."""
    return (softplus(margins) - margins * margins.sigmoid()).mean((-2, -1))


def neighbourhood_invariance_loss(logits: Tensor, members: Tensor, confidence: Tensor | float) -> Tensor:
    """Make an image's neighbours likely under a softmax over the bank (eq. 6 and 9).

    All are (..., batch, bank rows): τ times the cosines, 1 for a neighbour, and the Jaccard weights.
    An image without neighbours adds nothing.
    """
    per_image = (members * confidence * logits.log_softmax(-1)).sum(-1) / members.sum(-1).clamp_min(1)
    return -per_image.mean(-1)


def mixup_loss(blend_margins: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    """A class rejects blends of its images with others (eq. 11). `counted` is 1 for the blends to use."""
    return -(logsigmoid(-_of(blend_margins, labels)) * counted).sum(-1) / counted.sum(-1).clamp_min(1)


def consistency_loss(closed: Tensor, margins: Tensor, kind: str) -> Tensor:
    """Make the two heads agree on the target: eq. 12 (`product`), or one of Table 4's alternatives."""
    if kind == "product":
        return -(closed.softmax(-1) * margins.sigmoid()).mean((-2, -1))
    if kind == "cosine":
        return 1 - cosine_similarity(closed.softmax(-1), margins.sigmoid(), dim=-1).mean(-1)
    log_closed = closed.log_softmax(-1)
    log_open = margins.sigmoid().log_softmax(-1)
    if kind == "js":
        middle = torch.logaddexp(log_closed, log_open) - math.log(2)
        return (_divergence(log_closed, middle) + _divergence(log_open, middle)) / 2
    return _divergence(log_closed, log_open) if kind == "kl-closed" else _divergence(log_open, log_closed)


def _divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p‖q) over the number of classes, as eq. 12 is. The paper gives no scale, and a sum ruins the closed head."""
    return (log_p.exp() * (log_p - log_q)).mean((-2, -1))
