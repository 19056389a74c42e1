"""The development sets, opened through unida's cache, for the accuracy scripts."""

import argparse
import itertools
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from field_tasks import Labelled

from unida.data.attribute_tables import AttributeTable
from unida.data.cache import open_domains
from unida.data.cached_features import cached_features
from unida.data.domains import find_domain
from unida.data.image_options import ImageOptions
from unida.data.pairing import DomainPair, PairingRules
from unida.data.selection import select_target
from unida.data.splits import Split, find_split
from unida.data.wording import with_words
from unida.heads.features import Task
from unida.heads.model import Model, Predictions, fit_model
from unida.heads.training import Monitor
from unida.runs.evaluation import evaluate
from unida.runs.experiment import Experiment

DOMAINS = {
    "office31": ("amazon/images", "dslr/images", "webcam/images"),
    "animals": ("thumb", "photo"),
    "aerial": ("rsscn7", "merced"),
}


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the folder that holds office31/, animals/ and aerial/")
    arguments.add_argument("--backbone", help="as for unida extract")
    arguments.add_argument("--precision", help="as for unida extract")
    return arguments


class ImageSet:
    def __init__(self, arguments: argparse.Namespace, name: str, views: int = 1) -> None:
        self.name, self.options = name, ImageOptions(backbone=arguments.backbone, precision=arguments.precision)
        found = [find_domain(arguments.data / name / domain) for domain in DOMAINS[name]]
        self.domains = open_domains(found, self.options, views)
        provenance = self.domains[0].store.provenance
        self.title = f"{name}, {provenance.backbone} in {provenance.precision}"

    def pairs_of(self, split: Split, table: AttributeTable | None = None) -> list[DomainPair]:
        """Every ordered pair of the domains."""
        pairs = (PairingRules(split, table=table).pair(pair) for pair in itertools.permutations(self.domains, 2))
        return [with_words(pair, self.options.torch_device) for pair in pairs]

    def pairs(self, scenario: str) -> list[DomainPair]:
        """By the set's preset. The aerial pair has none: the classes in both of its folders are the shared ones."""
        if self.name != "aerial":
            return self.pairs_of(find_split(f"{self.name}-{scenario}"))
        shared = tuple(sorted(set.intersection(*({*domain.index.labels} for domain in self.domains))))
        return self.pairs_of(
            Split(None, *(None if scenario in own else shared for own in (("opda", "pda"), ("opda", "oda"))))
        )

    def labelled(self) -> list[Labelled]:
        """Each whole domain, in the order of its images' digests."""
        selected = [select_target(domain) for domain in self.domains]
        features = [cached_features(images, 1, self.options.torch_device) for images in selected]
        return [
            Labelled(part.take_views(torch.arange(part.rows), 1), np.array(images.labels))
            for part, images in zip(features, selected, strict=True)
        ]

    def task(self, pair: DomainPair) -> Task:
        return pair.task(lambda images: cached_features(images, None, self.options.torch_device))

    def scores(self, pair: DomainPair, method: str, settings: Mapping[str, Any], recipe: str | None = None) -> dict:
        return evaluate(pair, fit(self.task(pair), method, settings, recipe)[1])


def fit(task: Task, method: str, settings: Mapping[str, Any], recipe: str | None = None) -> tuple[Model, Predictions]:
    return fit_model(Experiment.build(method, settings, recipe, False).head(task.source.device), task, Monitor())


def mean_of(runs: Iterable[Mapping[str, Any]], metric: str) -> float:
    """A run that lacks the score, such as the NMI of no groups, counts as zero."""
    return statistics.fmean(run[metric] or 0 for run in runs)


def print_row(name: str, *values: float | str, width: int = 11) -> None:
    cells = (value if isinstance(value, str) else f"{value:.1f}" for value in values)
    print(f"{name:<28}" + "".join(f"{cell:>{width}}" for cell in cells), flush=True)
