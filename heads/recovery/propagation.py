"""Semantic propagation: an image's attributes borrow from those of similar images (eq. 4)."""

import torch
from torch import Tensor

_LEAST_LOG_AFFINITY = -30  # Smaller affinities are raised to this, so that none underflows.


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """d² between each row of one table and each row of the other. Rounding can make it slightly negative."""
    return first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * first @ second.T


def _distances(first: Tensor, second: Tensor, kind: str) -> Tensor:
    """d² or d, as the setting `affinity` says."""
    squared = squared_distances(first, second).clamp_min(0)
    return squared if kind == "squared" else squared.sqrt()


def bandwidth(embeddings: Tensor, kind: str) -> Tensor:
    """Over pairs of different rows: the variance of d² (`squared`), or the standard deviation of d (`distance`)."""
    count = len(embeddings)
    if count < 3:  # One pair has no variance.
        return embeddings.new_ones(())
    first, second = torch.triu_indices(count, count, 1, device=embeddings.device)
    variance = _distances(embeddings, embeddings, kind)[first, second].var(correction=0)
    scale = variance if kind == "squared" else variance.sqrt()
    return scale.clamp_min(1e-6)


def propagate(attributes: Tensor, embeddings: Tensor, alpha: float, kind: str) -> Tensor:
    """(I - αL)⁻¹ â within one batch, with its rows scaled to sum to one so that â stays within 0 and 1."""
    if not alpha or len(embeddings) < 2:
        return attributes
    embeddings = embeddings.detach()
    identity = torch.eye(len(embeddings), device=embeddings.device)

    # L = D^-1/2 A D^-1/2, in logarithms: an outlier's affinities would all underflow.
    log_affinity = -_distances(embeddings, embeddings, kind) / bandwidth(embeddings, kind)
    log_affinity.fill_diagonal_(-torch.inf)
    log_degree = log_affinity.logsumexp(1)
    log_laplacian = log_affinity - (log_degree[:, None] + log_degree) / 2
    laplacian = log_laplacian.clamp_min(_LEAST_LOG_AFFINITY).exp() * (1 - identity)

    propagator = torch.linalg.inv_ex(identity - alpha * laplacian).inverse.clamp_min(0)
    return (propagator / propagator.sum(1, keepdim=True)) @ attributes


def anchor_weights(embeddings: Tensor, anchors: Tensor, anchors_bandwidth: Tensor, kind: str) -> Tensor:
    """(images, anchors) affinities that sum to one. At inference the anchors stand in for an image's batch."""
    log_affinity = -_distances(embeddings, anchors, kind) / anchors_bandwidth
    relative = log_affinity - log_affinity.amax(1, keepdim=True)
    return relative.clamp_min(_LEAST_LOG_AFFINITY).softmax(1)
