"""What a reader of a sweep's table must be told: how its runs were made, and where they do not compare."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from ..extract.errors import counted, some
from .criteria import SOURCE_ACCURACY
from .rows import H_OR_ACCURACY, UNLABELLED_METRIC, RunRow, by_configuration, grouped, score_of, task_of

QUOTED = "Quoted rows are from Lu et al. (2024), with ResNet-50 trained end to end. They were not run here."
_ORACLE = (
    "These scores use the target's labels, so a setting picked from them is an oracle choice, not a label-free one."
)
_DIFFERS = "† The paper trains torchvision's V1 ResNet-50 end to end; these runs differ from it in: {}."
_OTHER_HEADS = (
    "The default heads are not the paper's, and hide most of what its losses do. For an ablation that follows the "
    "paper's, add --recipe paper."
)
MEANINGS = {
    H_OR_ACCURACY: (
        "A task without a new class counts with its known accuracy, and one without a shared class with its unknown "
        "accuracy. Rejection stays on."
    ),
    "h3_score": "H³ is the harmonic mean of the known accuracy, the unknown accuracy and the groups' NMI.",
}
_LEAST_REJECTED = 1  # In percent. The note shows whole numbers.
_MOST_NAMED = 8  # The notes are also a table's caption, which must stay short.


def table_notes(runs: Sequence[RunRow], metric: str | None = None) -> list[str]:
    """The notes for a table that shows every configuration of these runs."""
    notes = [MEANINGS[metric]] if metric in MEANINGS else []
    if metric == "closed_set_accuracy":
        notes += hidden_rejections(runs)
    notes += protocol(runs)

    published = [run["published"] for run in runs if run["published"]]
    differences = sorted({difference for row in published for difference in row["differs"]})
    if differences:
        notes.append(_DIFFERS.format(", ".join(differences)))
    if any(map(_is_an_ablation_on_other_heads, published)):
        notes.append(_OTHER_HEADS)
    if metric != UNLABELLED_METRIC and len(by_configuration(runs)) > 1:
        notes.append(_ORACLE)
    return notes


def published_label(published: Mapping[str, Any]) -> str:
    """The name of a row of published figures. Its dagger points to the note on what differs."""
    dagger = " †" if published["differs"] else ""
    return f"published {published['name']}{dagger}"


def _is_an_ablation_on_other_heads(published: Mapping[str, Any]) -> bool:
    is_an_ablation = published["name"].startswith(("w/", "CC"))  # As the paper names them.
    has_other_heads = {"mode", "recipe"} <= set(published["differs"])
    return is_an_ablation and has_other_heads


def protocol(runs: Sequence[RunRow]) -> list[str]:
    """Notes on how the runs were made."""
    modes = dict.fromkeys(map(_mode_in_words, runs))
    seeds = len({run["seed"] for run in runs})
    spread = " A figure after ± is the standard deviation over the seeds." if seeds > 1 else ""
    notes = [f"Run on {'; '.join(modes)}. Last step, {counted(seeds, 'seed')}.{spread}"]

    overrides = []
    departures = []
    for run in runs:
        overrides += [f"{name}={value}" for name, value in run["set"].items()]
        for name, (ours, theirs) in run["against_recipe"].items():
            departures.append(f"{run['variant']} has {name}={ours} (paper: {theirs})")
    if overrides:
        notes.append(f"Set for every variant that has it: {', '.join(dict.fromkeys(overrides))}.")
    if departures:
        named = some(list(dict.fromkeys(departures)), _MOST_NAMED)
        notes.append(f"These runs depart from the paper's recipe: {named}.")

    if runs[0]["selection"] == SOURCE_ACCURACY:
        notes.append("A fifth of the source was held out of training.")
    return notes + identical_predictions(runs)


def _mode_in_words(run: RunRow) -> str:
    sizes = " and ".join(map(str, dict.fromkeys(run["image_sizes"])))
    pixels = f" at {sizes} pixels" if sizes else ""
    mode = "end to end" if run["end_to_end"] else "cached"
    return f"{run['backbone']}{pixels}, {mode}"


def identical_predictions(runs: Sequence[RunRow]) -> list[str]:
    """A note for each set of configurations that gave the same predictions in every run."""
    notes = []
    for *others, last in _identical_configurations(runs):
        named = some([f"'{name}'" for name in others], _MOST_NAMED)
        notes.append(f"{named} and '{last}' gave identical predictions, so what differs between them did nothing.")
    left_out = len(notes) - _MOST_NAMED
    if left_out > 0:
        return [*notes[:_MOST_NAMED], f"So did {counted(left_out, 'more set')} of rows."]
    return notes


def _identical_configurations(runs: Sequence[RunRow]) -> list[list[str]]:
    results = {}
    for name, its_runs in by_configuration(runs).items():
        if all(run["predictions"] for run in its_runs):  # A stored run may lack the digest.
            results[name] = frozenset(map(_result, its_runs))
    alike = grouped(results, lambda name: results[name])
    return [sorted(names) for names in alike.values() if len(names) > 1]


def _result(run: RunRow) -> tuple[Any, ...]:
    """Which run of its configuration this is, and what it predicted."""
    return run["split"], task_of(run), run["seed"], run["predictions"], score_of(run, "recovery_h")


def hidden_rejections(runs: Sequence[RunRow]) -> list[str]:
    """Closed-set accuracy does not show what a variant rejects in the tasks that have no unknowns, so a note does."""
    closed_set = [run for run in runs if _has_only_known_classes(run) and "rejected_share" in run["scores"]]
    shares = {
        name: statistics.fmean(run["scores"]["rejected_share"] for run in its_runs)
        for name, its_runs in by_configuration(closed_set).items()
    }
    worst_first = sorted(shares, key=lambda name: shares[name], reverse=True)
    notable = [f"{name} rejects {shares[name]:.0f}%" for name in worst_first if shares[name] >= _LEAST_REJECTED]

    note = "Closed-set accuracy switches rejection off."
    if notable:
        note += f" With it on, {some(notable, _MOST_NAMED)} of the images, though none is unknown."
    return [note]


def _has_only_known_classes(run: RunRow) -> bool:
    return score_of(run, "known_accuracy") is not None and score_of(run, "unknown_accuracy") is None
