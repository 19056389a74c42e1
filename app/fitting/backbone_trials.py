"""Trials that spare a run some extraction, under `--backbone auto` and `--refine`. No target label takes part."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ..backbones.options import ImageOptions
from ..domains.opening import with_digests, with_features
from ..extract.backbones.backbones import backbone_names
from ..extract.backbones.text import reads_text
from ..extract.images import ImageSet
from ..extract.inference.negatives import Negatives
from ..heads.auto.head import NEAR, Auto
from ..heads.auto.settings import AutoSettings
from ..heads.core.features import Task
from ..heads.core.linear import place_in_class
from ..heads.core.training import Monitor
from ..methods.experiment import Experiment
from ..tasks.pair import PairingRules
from ..tasks.wording import with_words

LARGE_TARGET = 5000  # Below this, a trial on a sample would save little.
SAMPLE = 1000  # Images of each domain.
_LEAST_A_CLASS = 5  # Source images in the sample, however many classes there are.
_AGREEING = 0.97  # One backbone will do if it gives this share of the sample the answers that both give.


def worth_running(
    experiment: Experiment, listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions
) -> tuple[Sequence[str], str]:
    """Which of the options' backbones to run, and the reason in words.

    Joined backbones are more accurate than any one on average, so only a large target is worth trying fewer.
    """
    names = backbone_names(str(options.backbone))
    if len(names) == 1:
        return names, "it is the only one that can be had here"
    if len(listed[-1]) <= LARGE_TARGET:
        return names, "together they are usually more accurate than either"
    sample = _sample(listed, rules)
    device = options.torch_device

    def predictions_with(backbone: str) -> torch.Tensor:
        images = with_features(sample, replace(options, backbone=backbone), options.views or 1, announce=False)
        vocabulary = rules.vocabulary if reads_text(backbone) else None
        pair = with_words(PairingRules().pair(images), device, vocabulary)
        head = Auto(Auto.Settings(text=experiment.settings.text), device)
        scores = head.fit(pair.cached_task(1, device, middle=True), Monitor())
        return scores.prediction(head.threshold)

    has_bare_attributes = rules.table and not rules.table.classes
    needs_text = experiment.method.needs_words or rules.vocabulary or has_bare_attributes
    together = predictions_with(str(options.backbone))
    tried = f"on a sample of {len(together):,} target images"
    best = 0.0
    for name in names:
        if needs_text and not reads_text(name):
            continue
        agreement = float((predictions_with(name) == together).float().mean())
        if agreement >= _AGREEING:
            return [name], f"{tried}, it gave {agreement:.0%} of the answers of both together, and it is quicker"
        best = max(best, agreement)
    return names, f"{tried}, either alone gave at most {best:.0%} of the same answers"


def refining_is_needless(
    listed: Sequence[ImageSet], rules: PairingRules, options: ImageOptions, negatives: Negatives
) -> bool:
    """This is the first pass, whose features the second one uses too. Large domains are judged by a sample."""
    rules = PairingRules(rules.split, rules.unlabelled)
    if sum(map(len, listed)) > LARGE_TARGET:
        listed = _sample(listed, rules)
        rules = PairingRules()
    plain = replace(options, refine=False)
    images = with_features(listed, plain, options.views or 1, announce=False, negatives=negatives)
    task = rules.pair(images).cached_task(1, options.torch_device, middle=True)
    return already_near(task)


def already_near(task: Task) -> bool:
    """Whether the target's good matches are close to the source's classes, as `auto` measures them."""
    head = Auto(AutoSettings(text=False), task.source.device)
    head.fit_evidence(task)
    return head.matches.clear_level >= NEAR


def _sample(listed: Sequence[ImageSet], rules: PairingRules) -> list[ImageSet]:
    """The images are in the order of their digests, so the first are a fair sample. The target's lose their labels."""
    pair = rules.pair([with_digests(images) for images in listed])
    _, classes = np.unique(pair.source.labels, return_inverse=True)
    places = place_in_class(torch.from_numpy(classes)).numpy()
    of_each_class = max(_LEAST_A_CLASS, SAMPLE // len(pair.classes))
    source = pair.source.only(np.flatnonzero(places < of_each_class))
    target = pair.target.only(np.arange(min(SAMPLE, len(pair.target))))
    unlabelled = target.relabelled([""] * len(target))
    return [source.as_sample(), unlabelled.as_sample()]
