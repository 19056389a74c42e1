"""The development sets, opened through unida's cache, for the accuracy scripts."""

import argparse
import itertools
import statistics
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from unida.attribute_tables import AttributeTable
from unida.backbone_choice import ImageOptions
from unida.domains import find_domain, open_domains
from unida.evaluation import evaluate
from unida.experiments import Experiment
from unida.heads.features import Task
from unida.heads.model import Answers, Model, fit_model
from unida.heads.training import Monitor
from unida.pairing import Pairing
from unida.selection import select_source, select_target
from unida.splits import Split
from unida.stored_features import stored_features

DOMAINS = {"office31": ("amazon/images", "dslr/images", "webcam/images"), "animals": ("thumb", "photo")}


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the folder that holds office31/ and animals/")
    arguments.add_argument("--backbone", help="as for unida extract")
    arguments.add_argument("--precision", help="as for unida extract")
    return arguments


class ImageSet:
    def __init__(self, arguments: argparse.Namespace, name: str, views: int = 1) -> None:
        self.options = ImageOptions(backbone=arguments.backbone, precision=arguments.precision)
        found = [find_domain(arguments.data / name / domain) for domain in DOMAINS[name]]
        self.domains = open_domains(found, self.options, views)
        recipe = self.domains[0].store.recipe
        self.title = f"{name}, {recipe.backbone} in {recipe.precision}"

    def pairings(self, split: Split, table: AttributeTable | None = None) -> list[Pairing]:
        """Every ordered pair of the domains."""
        pairs = itertools.permutations(self.domains, 2)
        return [
            Pairing(select_source([source], split), select_target(target, split), table) for source, target in pairs
        ]

    def task(self, pairing: Pairing) -> Task:
        return pairing.task(lambda images: stored_features(images, None, self.options.torch_device))

    def scores(self, pairing: Pairing, method: str, settings: Mapping[str, Any], recipe: str | None = None) -> dict:
        return evaluate(pairing, fit(self.task(pairing), method, settings, recipe)[1])


def fit(task: Task, method: str, settings: Mapping[str, Any], recipe: str | None = None) -> tuple[Model, Answers]:
    return fit_model(Experiment.build(method, settings, recipe, False).head(task.source.device), task, Monitor())


def mean_of(runs: Iterable[Mapping[str, Any]], metric: str) -> float:
    """A run that lacks the score, such as the NMI of no groups, counts as zero."""
    return statistics.fmean(run[metric] or 0 for run in runs)


def print_row(name: str, *values: float | str) -> None:
    cells = (value if isinstance(value, str) else f"{value:.1f}" for value in values)
    print(f"{name:<28}" + "".join(f"{cell:>11}" for cell in cells), flush=True)
