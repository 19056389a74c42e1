"""What a run found, in plain words, for the terminal and the report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..extract.errors import counted, some
from ..storage.run_format import PREDICTIONS, REPORT
from . import integrity
from .group_notes import group_line

SCORE_NAMES = {
    "h_score": "H-score",
    "known_accuracy": "known accuracy",
    "unknown_accuracy": "unknown accuracy",
    "closed_set_accuracy": "closed-set accuracy",
    "closed_set_image_accuracy": "closed-set accuracy over images",
    "auroc": "AUROC",
    "ucr": "UCR",
    "group_nmi": "NMI of the groups",
    "os_star": "OS*",
    "os_diamond": "OS◇",
    "os": "OS",
    "recovery_s": "recovery S",
    "recovery_u": "recovery U",
    "recovery_h": "recovery H",
    "recovery_h_ungated": "recovery H, ungated",
}
_GROUPS_SHOWN = 20


def method_line(record: Mapping[str, Any]) -> str:
    features = record["features"]["backbone"] if record["features"] else "imported features"
    mode = "end to end from" if record["end_to_end"] else "on frozen" if record["features"] else "on"
    recipe = " (paper recipe)" if record["recipe"] == "paper" else ""
    split = f", split {record['split']}" if record["split"] else ""
    ran = f"Device: {record['device']}. Search: {', '.join(record['search']) or 'none'}."
    return f"{record['method']}{recipe} {mode} {features}{split}, seed {record['settings']['seed']}. {ran}"


def findings(record: Mapping[str, Any]) -> list[str]:
    total, unknown, groups = record["target"]["images"], record["unknown_images"], len(record["groups"])
    grouped = f", in {counted(groups, 'group')}" if groups else ""
    absent, skipped = record["absent_classes"], len(record["source"]["skipped"]) + len(record["target"]["skipped"])
    return [
        f"The source's classes: {some(record['classes'], 40)}.",
        f"Of {total} target images, {total - unknown} belong to the source's {len(record['classes'])} classes "
        f"and {unknown} are unknown{grouped}.",
        f"The estimated share of unknowns is {record['unknown_share']:.0%}.",
        f"Source classes that seem absent from the target: {some(absent, 25) or 'none'}.",
        *([f"{counted(skipped, 'file')} could not be used."] if skipped else []),
    ]


def named_scores(metrics: Mapping[str, float | None] | None) -> list[tuple[str, float]]:
    return [(name, value) for key, name in SCORE_NAMES.items() if (value := (metrics or {}).get(key)) is not None]


def run_summary(path: Path, record: Mapping[str, Any], metrics: Mapping[str, float | None] | None) -> str:
    lines = [method_line(record), *findings(record)]
    if record["attributes"]:
        lines += [f"  {group_line(note)}" for note in record["groups"][:_GROUPS_SHOWN]]
    lines += [f"Warning: {warning}" for warning in record["warnings"]]
    if damage := integrity.damage(path, record):
        lines.append(
            f"Warning: this run is damaged: {integrity.damage_in_words(damage)}. Restore that, or adapt again."
        )
    if metrics is not None:
        lines.append("Against the target's labels, in percent:")
        lines += [f"  {name:<32}{value:5.1f}" for name, value in named_scores(metrics)]
        if metrics["known_accuracy"] is None:
            lines.append("No target class has a source class's name. If its folders are not classes, add --unlabelled.")
    lines.append(f"Predictions: {path / PREDICTIONS}")
    return "\n".join(lines + ([f"Report: {path / REPORT}"] if (path / REPORT).exists() else []))
