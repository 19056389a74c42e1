"""The MLNet paper's figures, and which of its rows a run corresponds to."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from ..extract.stores.provenance import Provenance
from ..methods.experiment import Experiment, has_the_papers_crop, has_the_papers_weights
from ..tasks.splits import find_split

_INCIDENTAL = {"seed", "groups", "attribute_pull", "attribute_contrast", "search", "search_backend"}


@cache
def _paper(name: str = "published") -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath(f"{name}.toml").read_text())


def quoted_names(split: str) -> list[str]:
    return list(_paper("quoted").get(split, {}))


def _figures(split: str) -> dict[str, list[float]]:
    return _paper()["figures"].get(split, {}) | _paper("quoted").get(split, {})


def published_row(experiment: Experiment, split: str, provenance: Provenance | None) -> dict[str, Any] | None:
    """The paper's row with the same loss: its `name`, and what `differs` from its protocol."""
    ours = vars(experiment.settings)
    loss = [name for name in ours if name in ("reject", "temperature", "epsilon") or name.endswith("_weight")]
    loss += [name for name in ("neighbours", "confidence", "mixup", "consistency") if name in ours]
    for name in _figures(split):
        changes = dict(_paper()["variants"].get(name, {}))
        if changes.pop("method", None) != experiment.name:
            continue
        theirs = vars(Experiment.build(experiment.name, changes, "paper", True).for_split(find_split(split)).settings)
        if all(ours[key] == theirs[key] for key in loss):
            same_settings = all(ours[key] == theirs[key] for key in experiment.effective().keys() - _INCIDENTAL)
            same_input = provenance and has_the_papers_crop(provenance) and provenance.precision == "fp32"
            differs = [] if provenance and has_the_papers_weights(provenance) else ["weights"]
            if experiment.mode != "whole":
                differs += ["mode"] if experiment.recipe == "paper" else ["mode", "recipe"]
            elif not (same_settings and same_input):
                differs.append("recipe")
            return {"name": name, "differs": differs}
    return None


def published_figure(name: str, split: str, source: str, target: str) -> float | None:
    """One task's figure. Domains are recognised by their initials; a benchmark of one task has its mean."""
    figures = _figures(split)[name]
    tasks = _paper()["tasks"][split.split("-")[0]]
    if not tasks:
        return None if source.lower().startswith(("val", "real")) else figures[-1]
    task = (source[:1] + target[:1]).upper()
    return figures[tasks.index(task)] if task in tasks and len(figures) > 1 else None


def published_mean(name: str, split: str, tasks: int) -> float | None:
    """The benchmark's mean, which only stands beside a mean over as many tasks."""
    whole = tasks == max(1, len(_paper()["tasks"][split.split("-")[0]]))
    return _figures(split).get(name, [None])[-1] if whole else None
