"""A run of the cached paper recipe as one would first write it: plain PyTorch in fp32, with dense neighbourhoods."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unida.heads.core.features import Task
from unida.heads.core.linear import balanced_weights
from unida.heads.gradient.batches import BORROWED
from unida.heads.mlnet.settings import MLNetSettings

from .retrieval import jaccard_of


class _Network(nn.Module):
    def __init__(self, sample: Tensor, middle: int, width: int, classes: int) -> None:
        super().__init__()
        inputs = sample.shape[1]
        dimension = self.dimension = inputs - middle
        self.scales = torch.ones(inputs)
        if middle:
            self.scales[dimension:] = sample[:, :dimension].std(0).norm() / sample[:, dimension:].std(0).norm()
        back = nn.Linear(width, dimension, bias=False)
        self.change = nn.Sequential(nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(), back)
        self.norm = nn.BatchNorm1d(dimension)
        self.closed = nn.Linear(dimension, classes, bias=False)
        self.open = nn.Linear(dimension, 2 * classes, bias=False)
        nn.init.zeros_(back.weight)
        self.norm.weight.data = sample[:, :dimension].std(0)
        self.norm.bias.data = sample[:, :dimension].mean(0)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(features[:, : self.dimension] + self.change(features * self.scales)).relu()

    def accepts(self, features: Tensor) -> Tensor:
        """p_o, kept away from 0 and 1."""
        return self.open(features).unflatten(1, (2, -1)).softmax(1)[:, 1].clamp(1e-6, 1 - 1e-6)


def _views_of(features: Tensor, rows: Tensor) -> Tensor:
    views = torch.randint(features.shape[1], rows.shape)
    drawn = features[rows, views]
    return drawn + BORROWED * (features[rows, (views + 1) % features.shape[1]] - drawn).roll(1, 0)


def _members(cosines: Tensor, settings: MLNetSettings) -> Tensor:
    if settings.neighbours:
        return torch.zeros_like(cosines).scatter(1, cosines.topk(settings.neighbours).indices, 1.0)
    return (cosines > settings.epsilon * cosines.amax(1, keepdim=True)).float()


def _head_losses(network: _Network, source: Tensor, labels: Tensor, target: Tensor, settings: MLNetSettings) -> Tensor:
    own = functional.one_hot(labels, network.closed.out_features)
    on_source = network.accepts(source)
    on_target = network.accepts(target)
    one_vs_all = -(own * on_source.log()).sum(1) - ((1 - own) * (1 - on_source).log()).amin(1)
    entropy = -on_target * on_target.log() - (1 - on_target) * (1 - on_target).log()
    loss = functional.cross_entropy(network.closed(source), labels)
    loss = loss + settings.ova_weight * one_vs_all.mean() + settings.entropy_weight * entropy.mean()
    if settings.cmm_weight:
        within = settings.mixup == "source"
        share = torch.distributions.Beta(2, 2).sample((len(labels), 1))
        blends = torch.lerp(source.roll(1, 0) if within else target, source, share)
        rejections = -(own * (1 - network.accepts(blends)).log()).sum(1)
        loss = loss + settings.cmm_weight * (rejections[labels != labels.roll(1)] if within else rejections).mean()
    if settings.cc_weight:
        loss = loss - settings.cc_weight * (network.closed(target).softmax(1) * on_target).mean()
    return loss


def plain_run(task: Task, settings: MLNetSettings) -> Tensor:
    """Each target image's class, or -1."""
    torch.manual_seed(settings.seed)
    sources, targets = (domain.reduce(torch.clone, domain.views) for domain in (task.source, task.target))
    sample = torch.cat([sources[:, 0], targets[:, 0]])
    network = _Network(sample, task.source.middle, settings.stand_in_width, task.classes)
    heads = {"params": [network.closed.weight, network.open.weight]}
    block = {"params": [*network.change.parameters(), *network.norm.parameters()]}
    block["lr"] = settings.learning_rate * settings.stand_in_rate
    optimiser = torch.optim.SGD([heads, block], settings.learning_rate, 0.9, weight_decay=5e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: (1 + 10 * step / settings.steps) ** -0.75)
    chances = balanced_weights(task.labels)
    bank = functional.normalize(targets[:, 0, : network.dimension])
    for step in range(settings.steps):
        source_rows = torch.multinomial(chances, settings.batch_size, replacement=True)
        rows = torch.randperm(len(targets))[: settings.batch_size]
        source, target = network(torch.cat([_views_of(sources, source_rows), _views_of(targets, rows)])).chunk(2)
        loss = _head_losses(network, source, task.labels[source_rows], target, settings)
        bank[rows] = functional.normalize(target.detach())
        if settings.nil_weight and step >= settings.epoch_steps:
            if settings.confidence and step % settings.epoch_steps == 0:
                jaccard = jaccard_of(_members((bank @ bank.T).fill_diagonal_(-1), settings))
            cosines = (functional.normalize(target) @ bank.T).scatter(1, rows[:, None], -1.0)
            members = _members(cosines.detach(), settings)
            weights = members * jaccard[rows] if settings.confidence else members
            likelihood = (weights * (settings.temperature * cosines).log_softmax(1)).sum(1)
            loss = loss - settings.nil_weight * (likelihood / members.sum(1).clamp_min(1)).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        features = network.eval()(targets[:, 0])
        closest = network.closed(features).argmax(1)
        return closest.masked_fill(network.accepts(features).gather(1, closest[:, None])[:, 0] < 0.5, -1)
