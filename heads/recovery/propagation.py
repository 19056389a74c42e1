"""Semantic propagation: an image's attributes borrow from those of similar images (eq. 4)."""

import torch
from torch import Tensor


def _distances(first: Tensor, second: Tensor, kind: str) -> Tensor:
    squared = first.square().sum(1, keepdim=True) + second.square().sum(1) - 2 * first @ second.T
    return squared.clamp_min(0) if kind == "squared" else squared.clamp_min(0).sqrt()


def bandwidth(embeddings: Tensor, kind: str) -> Tensor:
    """Over pairs of different rows: the variance of d² (`squared`), or the standard deviation of d (`distance`)."""
    if len(embeddings) < 3:
        return embeddings.new_ones(())
    down, across = torch.triu_indices(len(embeddings), len(embeddings), 1, device=embeddings.device)
    variance = _distances(embeddings, embeddings, kind)[down, across].var(correction=0)
    return (variance if kind == "squared" else variance.sqrt()).clamp_min(1e-6)


def propagate(attributes: Tensor, embeddings: Tensor, alpha: float, kind: str) -> Tensor:
    """(I - αL)⁻¹ â within one batch, with its rows scaled to sum to one so that â stays within 0 and 1."""
    if not alpha or len(embeddings) < 2:
        return attributes
    embeddings, identity = embeddings.detach(), torch.eye(len(embeddings), device=embeddings.device)
    # L = D^-1/2 A D^-1/2, in logarithms: an outlier's affinities would all underflow.
    affinity = (-_distances(embeddings, embeddings, kind) / bandwidth(embeddings, kind)).fill_diagonal_(-torch.inf)
    degree = affinity.logsumexp(1)
    laplacian = (affinity - (degree[:, None] + degree) / 2).clamp_min(-30).exp() * (1 - identity)
    spread = torch.linalg.inv_ex(identity - alpha * laplacian).inverse.clamp_min(0)
    return (spread / spread.sum(1, keepdim=True)) @ attributes


def anchor_weights(embeddings: Tensor, anchors: Tensor, dimension: Tensor, kind: str) -> Tensor:
    """(images, anchors) affinities that sum to one. At inference they stand in for an image's batch."""
    logits = -_distances(embeddings, anchors, kind) / dimension
    return (logits - logits.amax(1, keepdim=True)).clamp_min(-30).softmax(1)
