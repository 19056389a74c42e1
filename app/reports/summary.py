"""What a run found, in plain words, for the terminal and the report."""

import math
from collections.abc import Mapping

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import counted, some
from ..heads.model.audit import INTERVAL, RISK, rows_needed
from ..heads.model.completing import WIDEST_RANGE
from ..runs import integrity
from ..runs.groups import group_line, is_described
from ..runs.record import Changes, CheckedRecord, RunRecord
from ..runs.score_names import SCORE_NAMES
from ..runs.stored import StoredRun
from ..system.notes import as_flags
from ..system.run_files import FLIPPED, PREDICTIONS, REPORT

NO_CLASS_MATCHES = "No target class has a source class's name. If its folders are not classes, add --unlabelled."
_GROUPS_SHOWN = 20
_SHARES_SHOWN = 6
_NOTABLE = 0.03  # A change in a class's share that the summary names.


def method_line(record: RunRecord) -> str:
    made = record.features
    features = made.title if made else "imported features"
    mode = "on frozen" if made and not made.refined else "on"
    if record.end_to_end:
        mode = "end to end from"
    recipe = " (paper recipe)" if record.recipe == "paper" else ""
    split = f", split {record.split}" if record.split else ""
    ran = f"Device: {record.device}. Search: {', '.join(record.search) or 'none'}."
    return f"{record.method}{recipe} {mode} {features}{split}, seed {record.settings['seed']}. {ran}"


def findings(record: RunRecord) -> list[str]:
    total = record.target.images
    unknown = record.unknown_images
    checked = record.checked
    new = checked.in_new_classes if checked else 0
    in_new = f", {new} to the new {some(record.new_classes, 10)}," if new else ""
    absent = record.absent_classes
    skipped = len(record.source.skipped) + len(record.target.skipped)
    return [
        f"The source's classes: {some(record.classes, 40)}.",
        f"Of {total} target images, {total - unknown - new} belong to the source's {len(record.classes)} classes"
        f"{in_new} and {unknown} are unknown{_grouped(record)}.",
        _share(record),
        f"Source classes that seem absent from the target: {some(absent, 25) or 'none'}.",
        *(_trust(checked, total) if checked else []),
        *([record.backbone_choice] if record.backbone_choice else []),
        *([f"{counted(skipped, 'file')} could not be used."] if skipped else []),
    ]


def _grouped(record: RunRecord) -> str:
    groups = counted(len(record.groups), "group")
    grouped = sum(note["images"] for note in record.groups)
    if strays := record.unknown_images - grouped:
        return f": {grouped} in {groups}, and {strays} in no group" if grouped else ", and form no group"
    return f", in {groups}" if grouped else ""


def _share(record: RunRecord) -> str:
    estimate = f"The estimated share of unknowns is {record.unknown_share:.0%}"
    if record.unknown_range is None or record.unknown_range[1] - record.unknown_range[0] > WIDEST_RANGE:
        return f"{estimate}. The true share may be far from that, and it takes an audit to narrow it down."
    return f"{estimate}, and the true share is likely to be {span(*record.unknown_range)}."


def span(low: float, high: float) -> str:
    return f"{math.floor(100 * low)}% to {math.ceil(100 * high)}%"


def _trust(checked: CheckedRecord, total: int) -> list[str]:
    others = total - checked.images
    audited = checked.audited
    precision = checked.precision
    earlier = f", and for {checked.remembered} of earlier targets" if checked.remembered else ""
    lines = [f"Checked labels were used for {counted(checked.images, 'image')}, which no score counts{earlier}."]
    if checked.corrected:
        lines.append(f"Later answers corrected {counted(checked.corrected, 'earlier one')}.")
    if checked.yielded:
        lines.append(
            f"{counted(checked.yielded, 'answer')} of unknown gave way to a class that came later. `unida label` and "
            "`unida review` ask again about those that are in this target."
        )
    if checked.interval:
        lines.append(
            f"By an audit of {counted(audited, 'random image')}, each predicted without its own label, "
            f"{checked.right / audited:.0%} of the other predictions are right "
            f"({INTERVAL:.0%} interval: {span(*checked.interval)})."
        )
    if checked.left_audit:
        lines.append(
            f"{counted(checked.left_audit, 'answer')} left the audit, along with the images like them that have been "
            "labelled since. They still count as labels."
        )
    if precision and not checked.covers:
        lines.append(
            f"No prediction is sure, because the audit was of an earlier target. {checked.sure} of the other {others} "
            "are as certain as its sure ones and are marked unaudited, which promises nothing."
        )
    elif checked.sure and precision:
        lines.append(
            f"{checked.sure} of the other {others} predictions are sure: with {1 - RISK:.0%} confidence, at least "
            f"{100 * precision:g}% of those are right."
        )
    elif precision and others:
        lines.append(
            f"No prediction is sure: the audit is too small, or has too many errors, to show {100 * precision:g}%. "
            f"With three errors that takes {rows_needed(precision, 3)} random images. Check more, or lower "
            "--min-precision."
        )
    return lines


def change_lines(changes: Changes) -> list[str]:
    def moved(name: str) -> str:
        return "from {:.0%} to {:.0%}".format(*changes.shares[name])

    def is_notable(name: str) -> bool:
        """Two sets of like images differ by up to two standard errors."""
        shares = zip(changes.shares[name], [] if changes.same_images else changes.images, strict=False)
        return gaps[name] >= max(_NOTABLE, 2 * math.sqrt(sum(share * (1 - share) / count for share, count in shares)))

    gaps = {name: abs(now - then) for name, (then, now) in changes.shares.items() if name != UNKNOWN_NAME}
    notable = [f"{name} {moved(name)}" for name in sorted(gaps, key=lambda name: -gaps[name]) if is_notable(name)]
    lines = [f"The share of unknowns went {moved(UNKNOWN_NAME)}."]
    if changes.kept_by_serve:
        lines = ["These are the unknown and unsure images that `unida serve` kept, so their shares are not compared."]
    elif notable:
        lines.append(f"Class shares: {some(notable, _SHARES_SHOWN)}.")
    elif max(gaps.values()) >= _NOTABLE:
        lines.append("No class's share moved by more than chance explains.")
    else:
        lines.append(f"No class's share moved by {100 * _NOTABLE:g} points.")
    lines += [f"New classes: {some(changes.new_classes, 10)}."] if changes.new_classes else []
    groups = some([f"group {number}" for number in changes.new_groups], 10)
    new_groups = f"{counted(len(changes.new_groups), 'new group')} of unknowns: {groups}."
    lines.append(new_groups if groups else "No group of unknowns is new.")
    lines.append(
        f"Of {counted(changes.earlier, 'earlier prediction')} that were remembered, {changes.flipped} would flip."
    )
    if changes.answers:
        lines.append(
            f"Of your {counted(changes.answers, 'earlier answer')}, {changes.contradicted} would flip if the model "
            "alone decided. They keep your label unless it has yielded or been corrected."
        )
    if changes.relabelled:
        lines.append(f"{FLIPPED} lists the {counted(changes.relabelled, 'image')} whose label is now another.")
    return lines


def named_scores(metrics: Mapping[str, float | None] | None) -> list[tuple[str, float]]:
    return [(name, value) for key, name in SCORE_NAMES.items() if (value := (metrics or {}).get(key)) is not None]


def run_summary(run: StoredRun) -> str:
    path = run.path
    record = run.record
    metrics = run.metrics()
    classes, counts, *others = findings(record)
    groups = [f"  {group_line(note)}" for note in record.groups if is_described(note)]
    lines = [method_line(record), classes, counts, *groups[:_GROUPS_SHOWN], *others]
    if record.changes:
        lines += [f"Since {record.changes.parent}:", *(f"  {line}" for line in change_lines(record.changes))]
    lines += map(as_flags, [*record.source.account, *record.target.account])
    lines += [f"Warning: {warning}" for warning in record.warnings]
    if damage := run.damage():
        lines.append(
            f"Warning: this run is damaged: {integrity.damage_in_words(damage)}. Restore that, or adapt again."
        )
    if metrics is not None:
        lines.append("Against the target's labels, in percent:")
        lines += [f"  {name:<32}{value:5.1f}" for name, value in named_scores(metrics)]
        if metrics["known_accuracy"] is None:
            lines.append(NO_CLASS_MATCHES)
    if record.oracle_curve:
        best = max(record.oracle_curve, key=lambda point: point["score"])
        lines.append(
            f"Oracle: by the target's labels, training was best at step {best['step']}, with {best['score']:.1f}. "
            "The run is the last step."
        )
    lines.append(f"Predictions: {path / PREDICTIONS}")
    return "\n".join(lines + ([f"Report: {path / REPORT}"] if (path / REPORT).exists() else []))
