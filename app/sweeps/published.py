"""The MLNet paper's figures, and which of its rows a run corresponds to."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from ..extract.stores.provenance import Provenance
from ..methods.experiment import Experiment, has_the_papers_crop, has_the_papers_weights
from ..tasks.splits import find_split

PUBLISHED_METRICS = ("h_score", "closed_set_accuracy")
# With the weights of the losses, these settings decide which row of the paper a run is.
_LOSS_SETTINGS = ("reject", "temperature", "epsilon", "neighbours", "confidence", "mixup", "consistency")
# A run still follows the paper's recipe if it differs in these.
_INCIDENTAL_SETTINGS = {"seed", "groups", "attribute_pull", "attribute_contrast", "search", "search_backend"}


@cache
def _read(file: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath(file).read_text())


def _published() -> dict[str, Any]:
    return _read("published.toml")


def _quoted_figures(split: str) -> dict[str, list[float]]:
    return _read("quoted.toml").get(split, {})


def _figures(split: str) -> dict[str, list[float]]:
    """For each of the paper's rows, a figure for each task and last their mean. Some rows have only the mean."""
    return _published()["figures"].get(split, {}) | _quoted_figures(split)


def _tasks(split: str) -> list[str]:
    """The initials of the benchmark's tasks, such as `AW`. A benchmark of one task has none."""
    benchmark = split.split("-")[0]
    return _published()["tasks"][benchmark]


def quoted_names(split: str) -> list[str]:
    """The other methods for which the paper has figures on this split."""
    return list(_quoted_figures(split))


def published_row(experiment: Experiment, split: str, provenance: Provenance | None) -> dict[str, Any] | None:
    """The paper's row with the same loss: its `name`, and what `differs` from its protocol."""
    ours = vars(experiment.settings)
    loss_settings = [name for name in ours if name in _LOSS_SETTINGS or name.endswith("_weight")]
    for name in _figures(split):
        changes = dict(_published()["variants"].get(name, {}))
        if changes.pop("method", None) != experiment.name:
            continue
        papers = Experiment.build(experiment.name, changes, "paper", end_to_end=True).for_split(find_split(split))
        theirs = vars(papers.settings)
        if all(ours[setting] == theirs[setting] for setting in loss_settings):
            return {"name": name, "differs": _differences(experiment, papers, provenance)}
    return None


def _differences(experiment: Experiment, papers: Experiment, provenance: Provenance | None) -> list[str]:
    """Which of `weights`, `mode`, `recipe` and `precision` are not the paper's."""
    same_weights = provenance is not None and has_the_papers_weights(provenance)
    same_precision = provenance is None or provenance.precision == "fp32"
    same_mode = experiment.mode == "whole"
    if same_mode:
        ours = vars(experiment.settings)
        theirs = vars(papers.settings)
        same_settings = all(ours[name] == theirs[name] for name in experiment.effective().keys() - _INCIDENTAL_SETTINGS)
        same_crop = provenance is not None and has_the_papers_crop(provenance)
        same_recipe = same_settings and same_crop
    else:  # Another mode has settings of its own, so only the recipe's name can be compared.
        same_recipe = experiment.recipe == "paper"

    is_the_same = {"weights": same_weights, "mode": same_mode, "recipe": same_recipe, "precision": same_precision}
    return [name for name, same in is_the_same.items() if not same]


def published_figure(name: str, split: str, source: str, target: str) -> float | None:
    """The figure of one row on one task. Domains are recognised by their initials."""
    figures = _figures(split)[name]
    tasks = _tasks(split)
    if not tasks:  # VisDA's one task goes from synthetic images to real ones.
        is_reversed = source.lower().startswith(("val", "real"))
        return None if is_reversed else figures[-1]

    task = (source[:1] + target[:1]).upper()
    has_only_the_mean = len(figures) == 1
    if has_only_the_mean or task not in tasks:
        return None
    return figures[tasks.index(task)]


def published_mean(name: str, split: str, tasks: int) -> float | None:
    """The mean of one row over the benchmark, which only stands beside a mean over as many tasks."""
    benchmark_tasks = max(1, len(_tasks(split)))
    figures = _figures(split).get(name)
    return figures[-1] if figures and tasks == benchmark_tasks else None
