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
    """A stand-in for the backbone's top, and the two heads. The last `middle` features are from a middle layer."""

    def __init__(self, sample: Tensor, middle: int, width: int, classes: int) -> None:
        super().__init__()
        inputs = sample.shape[1]
        dimension = inputs - middle
        self.dimension = dimension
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
        final = features[:, : self.dimension]
        change = self.change(features * self.scales)
        return self.norm(final + change).relu()

    def accepts(self, features: Tensor) -> Tensor:
        """(images, classes): the probability that each class's open-set head accepts, kept away from 0 and 1."""
        logits = self.open(features).unflatten(1, (2, -1))
        return logits.softmax(1)[:, 1].clamp(1e-6, 1 - 1e-6)


def _views_of(features: Tensor, rows: Tensor) -> Tensor:
    """A random view of each row, moved by the difference between two views of another row of the batch."""
    views = torch.randint(features.shape[1], rows.shape)
    drawn = features[rows, views]
    next_view = features[rows, (views + 1) % features.shape[1]]
    return drawn + BORROWED * (next_view - drawn).roll(1, 0)


def _members(cosines: Tensor, settings: MLNetSettings) -> Tensor:
    """Each row's neighbourhood, as 0 and 1."""
    if settings.neighbours:
        return torch.zeros_like(cosines).scatter(1, cosines.topk(settings.neighbours).indices, 1.0)
    return (cosines > settings.epsilon * cosines.amax(1, keepdim=True)).float()


def _head_losses(network: _Network, source: Tensor, labels: Tensor, target: Tensor, settings: MLNetSettings) -> Tensor:
    """Every loss but NIL, with its weight."""
    is_own_class = functional.one_hot(labels, network.closed.out_features)
    on_source = network.accepts(source)
    on_target = network.accepts(target)
    own_class = (is_own_class * on_source.log()).sum(1)
    hardest_negative = ((1 - is_own_class) * (1 - on_source).log()).amin(1)
    one_vs_all = -own_class - hardest_negative
    entropy = -on_target * on_target.log() - (1 - on_target) * (1 - on_target).log()
    loss = functional.cross_entropy(network.closed(source), labels)
    loss = loss + settings.ova_weight * one_vs_all.mean() + settings.entropy_weight * entropy.mean()

    if settings.cmm_weight:
        within_the_source = settings.mixup == "source"
        partners = source.roll(1, 0) if within_the_source else target
        share = torch.distributions.Beta(2, 2).sample((len(labels), 1))
        blends = torch.lerp(partners, source, share)
        rejections = -(is_own_class * (1 - network.accepts(blends)).log()).sum(1)
        if within_the_source:  # A blend of two images of one class is still of that class.
            rejections = rejections[labels != labels.roll(1)]
        loss = loss + settings.cmm_weight * rejections.mean()
    if settings.cc_weight:
        loss = loss - settings.cc_weight * (network.closed(target).softmax(1) * on_target).mean()
    return loss


def _neighbourhood_loss(
    target: Tensor, rows: Tensor, bank: Tensor, jaccard: Tensor | None, settings: MLNetSettings
) -> Tensor:
    """NIL, for the target images in these `rows` of the bank. Without `jaccard`, all neighbours count alike."""
    cosines = (functional.normalize(target) @ bank.T).scatter(1, rows[:, None], -1.0)
    members = _members(cosines.detach(), settings)
    weights = members if jaccard is None else members * jaccard[rows]
    likelihood = (weights * (settings.temperature * cosines).log_softmax(1)).sum(1)
    return -(likelihood / members.sum(1).clamp_min(1)).mean()


def _optimiser(network: _Network, settings: MLNetSettings) -> torch.optim.SGD:
    heads = {"params": [network.closed.weight, network.open.weight]}
    stand_in = {
        "params": [*network.change.parameters(), *network.norm.parameters()],
        "lr": settings.learning_rate * settings.stand_in_rate,
    }
    return torch.optim.SGD([heads, stand_in], settings.learning_rate, momentum=0.9, weight_decay=5e-4, nesterov=True)


@torch.no_grad()
def _predict(network: _Network, features: Tensor) -> Tensor:
    features = network.eval()(features)
    closest = network.closed(features).argmax(1)
    acceptance = network.accepts(features).gather(1, closest[:, None])[:, 0]
    return closest.masked_fill(acceptance < 0.5, -1)


def plain_run(task: Task, settings: MLNetSettings) -> Tensor:
    """Train, and give each target image's class, or -1 for unknown."""
    torch.manual_seed(settings.seed)
    sources = task.source.reduce(torch.clone, task.source.views)
    targets = task.target.reduce(torch.clone, task.target.views)
    sample = torch.cat([sources[:, 0], targets[:, 0]])
    network = _Network(sample, task.source.middle, settings.stand_in_width, task.classes)
    optimiser = _optimiser(network, settings)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: (1 + 10 * step / settings.steps) ** -0.75)
    chances = balanced_weights(task.labels)
    bank = functional.normalize(targets[:, 0, : network.dimension])
    jaccard = None

    for step in range(settings.steps):
        source_rows = torch.multinomial(chances, settings.batch_size, replacement=True)
        target_rows = torch.randperm(len(targets))[: settings.batch_size]
        batch = torch.cat([_views_of(sources, source_rows), _views_of(targets, target_rows)])
        source, target = network(batch).chunk(2)
        loss = _head_losses(network, source, task.labels[source_rows], target, settings)

        bank[target_rows] = functional.normalize(target.detach())
        if settings.nil_weight and step >= settings.epoch_steps:
            if settings.confidence and step % settings.epoch_steps == 0:
                jaccard = jaccard_of(_members((bank @ bank.T).fill_diagonal_(-1), settings))
            loss = loss + settings.nil_weight * _neighbourhood_loss(target, target_rows, bank, jaccard, settings)

        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return _predict(network, targets[:, 0])
