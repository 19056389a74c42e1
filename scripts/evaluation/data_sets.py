"""The development sets, opened through unida's cache, for the accuracy scripts."""

import argparse
import itertools
import json
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unida.backbones.options import ImageOptions
from unida.domains.opening import find_domain, with_features
from unida.fitting.scores import evaluate
from unida.heads.core.training import Monitor
from unida.heads.model.fitting import fit_model
from unida.heads.model.model import Model, Predictions
from unida.methods.experiment import Experiment
from unida.tasks.attribute_tables import AttributeTable
from unida.tasks.features import features_of
from unida.tasks.pair import DomainPair, PairingRules
from unida.tasks.splits import Split, find_split
from unida.tasks.wording import with_words

from .field_tasks import FieldTask, Labelled

DOMAINS = {
    "office31": ("amazon/images", "dslr/images", "webcam/images"),
    "animals": ("thumb", "photo"),
    "aerial": ("rsscn7", "merced"),
}
POOR = 50  # A run that scores under this should carry a warning,
GOOD = 80  # and one that scores over this should carry none.
SCENARIOS = ("opda", "oda", "pda", "cda")
# For each set, the weights of `auto` from the fit without that set.
LEFT_OUT = Path(__file__).with_name("left_out.json")
LEFT_OUT_TEXT = Path(__file__).with_name("left_out_text.json")


def parser(
    description: str | None,
    data: str = "the folder that holds office31/, animals/, aerial/ and fields/",
    optional: bool = False,
) -> argparse.ArgumentParser:
    """The options that every accuracy script has. `data` is the help text of its folder, which may be `optional`."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, nargs="?" if optional else None, help=data)
    arguments.add_argument("--backbone", help="as for unida extract")
    arguments.add_argument("--precision", help="as for unida extract")
    arguments.add_argument("--preprocessing", help="as for unida extract")
    arguments.add_argument("--refine", action="store_true", help="as for unida extract")
    arguments.add_argument(
        "--shipped", action="store_true", help="score auto as shipped, and not with each set left out"
    )
    return arguments


def with_changes(arguments: argparse.Namespace, **changes: Any) -> argparse.Namespace:
    return argparse.Namespace(**(vars(arguments) | changes))


class DataSet:
    """A set of DOMAINS, or with `folder` any field that has a subfolder for each domain.

    `left_out` is the default head's settings and weights from the fit without this set, if it is in the shipped fit.
    `sizes` gives some backbones another size of image than their own.
    """

    def __init__(
        self,
        arguments: argparse.Namespace,
        name: str,
        folder: Path | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        self.name = name
        self.options = ImageOptions(
            backbone=arguments.backbone,
            precision=arguments.precision,
            refine=arguments.refine,
            preprocessing=arguments.preprocessing,
            usual_sizes=tuple((sizes or {}).items()),
        )
        paths = subfolders(folder) if folder else [arguments.data / name / domain for domain in DOMAINS[name]]
        self.domains = with_features([find_domain(path) for path in paths], self.options)
        self.has_preset = folder is None and name != "aerial"
        self.left_out = None if arguments.shipped else json.loads(LEFT_OUT.read_text()).get(name)
        provenance = self.domains[0].origin.provenance
        self.title = f"{name}, {provenance.title} in {provenance.precision}{', left out' if self.left_out else ''}"

    def pairs_of(self, split: Split, table: AttributeTable | None = None) -> list[DomainPair]:
        """Every ordered pair of the domains."""
        pairs = (PairingRules(split, table=table).pair(pair) for pair in itertools.permutations(self.domains, 2))
        return [with_words(pair, self.options.torch_device) for pair in pairs]

    def pairs(self, scenario: str) -> list[DomainPair]:
        """By the set's preset. Without one, the classes that all its domains have are the shared ones."""
        if self.has_preset:
            return self.pairs_of(find_split(f"{self.name}-{scenario}"))
        classes = [set(domain.labels) for domain in self.domains]
        shared = tuple(sorted(set.intersection(*classes)))
        source = None if scenario in ("opda", "pda") else shared  # None keeps the domain's private classes too.
        target = None if scenario in ("opda", "oda") else shared
        return self.pairs_of(Split(source=source, target=target))

    def distinct_pairs(self) -> list[DomainPair]:
        """The pairs of all four scenarios, each once. Where a domain has no class of its own, some are the same."""
        distinct = {}
        for scenario in SCENARIOS:
            for pair in self.pairs(scenario):
                distinct[pair.source.checksum, pair.target.checksum] = pair
        return list(distinct.values())

    def labelled(self) -> list[Labelled]:
        """Each whole domain, in the order of its images' digests."""
        selected = [images.by_content() for images in self.domains]
        device = self.options.torch_device
        return [Labelled.whole(features_of(images, 1, device, middle=True), images.labels) for images in selected]

    def field_task(self, pair: DomainPair) -> FieldTask:
        return FieldTask.of(pair, pair.cached_task(None, self.options.torch_device, middle=True))

    def field_tasks(self, scenario: str) -> list[FieldTask]:
        return [self.field_task(pair) for pair in self.pairs(scenario)]

    def head(self, method: str = "auto", recipe: str | None = None, **settings: Any) -> Any:
        """A head that is not yet fitted. `auto` has the weights that were fitted without this set."""
        left_out = self.left_out if method == "auto" else None
        if left_out:
            settings = left_out["settings"] | settings
        experiment = Experiment.build(method, settings, recipe, end_to_end=False)
        head: Any = experiment.head(self.options.torch_device)
        if left_out:
            head.weigh_by(left_out)
            head.slopes = json.loads(LEFT_OUT_TEXT.read_text()).get(self.name, head.slopes)
        return head

    def fit(
        self, given: DomainPair | FieldTask, method: str = "auto", recipe: str | None = None, **settings: Any
    ) -> tuple[Model, Predictions]:
        head = self.head(method, recipe, **settings)
        middle = head.reads_middle(head.settings)
        task = given.task_for(middle) if isinstance(given, FieldTask) else given.cached_task(None, head.device, middle)
        return fit_model(head, task, Monitor())

    def predictions(self, given: DomainPair | FieldTask) -> Predictions:
        """What `auto` predicts for the target."""
        _, predictions = self.fit(given)
        return predictions

    def scores(self, pair: DomainPair, method: str, settings: Mapping[str, Any], recipe: str | None = None) -> dict:
        _, predictions = self.fit(pair, method, recipe, **settings)
        return evaluate(pair, predictions)


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def pairs_in(arguments: argparse.Namespace, folder: Path) -> list[DataSet]:
    return [DataSet(arguments, pair.name, folder=pair) for pair in subfolders(folder)]


def named_sets_in(arguments: argparse.Namespace, folder: Path) -> list[DataSet]:
    """The sets of DOMAINS, from another folder than `arguments.data`."""
    return [DataSet(with_changes(arguments, data=folder), name) for name in DOMAINS]


def every_field(arguments: argparse.Namespace, without: Collection[str] = ()) -> list[DataSet]:
    """The pairs under fields/ and those sets of DOMAINS that are there, except for any that `without` names."""
    pairs = [pair for pair in subfolders(arguments.data / "fields") if pair.name not in without]
    names = [name for name in DOMAINS if (arguments.data / name).is_dir() and name not in without]
    fields = [DataSet(arguments, pair.name, folder=pair) for pair in pairs]
    return [*fields, *(DataSet(arguments, name) for name in names)]


def mean_of(runs: Iterable[Mapping[str, Any]], metric: str) -> float:
    """A run that lacks the score, such as the NMI of no groups, counts as zero."""
    return statistics.fmean(run[metric] or 0 for run in runs)


def print_row(name: str, *values: float | str, width: int = 11) -> None:
    cells = (value if isinstance(value, str) else f"{value:.1f}" for value in values)
    print(f"{name:<28}" + "".join(f"{cell:>{width}}" for cell in cells), flush=True)


def print_table(rows: Mapping[str, Sequence[float]], *titles: str) -> None:
    """The rows under their titles, and last the mean of each column."""
    print()
    print_row(*titles, width=13)
    for name, values in rows.items():
        print_row(name, *values, width=13)
    print_row("mean", *np.nanmean(list(rows.values()), axis=0), width=13)
