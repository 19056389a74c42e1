"""What has changed between a run and its parent, in plain words."""

import math

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import counted, some
from ..runs.record import Changes
from ..system.run_files import FLIPPED

_LEAST_NOTABLE = 0.03  # A class's share must move this far to be named, however many images there are.
_MOST_SHARES_NAMED = 6  # The report has a table of them all.


def change_lines(changes: Changes) -> list[str]:
    lines = _share_lines(changes)
    if changes.new_classes:
        lines.append(f"New classes: {some(changes.new_classes, 10)}.")
    if changes.new_groups:
        groups = some([f"group {number}" for number in changes.new_groups], 10)
        lines.append(f"{counted(len(changes.new_groups), 'new group')} of unknowns: {groups}.")
    else:
        lines.append("No group of unknowns is new.")
    lines.append(
        f"Of {counted(changes.earlier, 'earlier prediction')} that were remembered, {changes.flipped} would flip."
    )
    if changes.answers:
        lines.append(
            f"Of your {counted(changes.answers, 'earlier answer')}, {changes.contradicted} would flip if the model "
            "alone decided. They keep your label unless you have corrected it or a later class has taken its place."
        )
    if changes.relabelled:
        lines.append(f"{FLIPPED} lists the {counted(changes.relabelled, 'image')} whose label is now another.")
    return lines


def _share_lines(changes: Changes) -> list[str]:
    if changes.kept_by_serve:
        return ["These are the unknown and unsure images that `unida serve` kept, so their shares are not compared."]

    moves = {name: abs(now - then) for name, (then, now) in changes.shares.items() if name != UNKNOWN_NAME}
    notable = [
        f"{name} {_from_to(changes, name)}"
        for name in sorted(moves, key=lambda name: -moves[name])
        if moves[name] >= max(_LEAST_NOTABLE, _move_by_chance(changes, name))
    ]
    if notable:
        of_classes = f"Class shares: {some(notable, _MOST_SHARES_NAMED)}."
    elif max(moves.values()) >= _LEAST_NOTABLE:
        of_classes = "No class's share moved by more than chance explains."
    else:
        of_classes = f"No class's share moved by {100 * _LEAST_NOTABLE:g} points."
    return [f"The share of unknowns went {_from_to(changes, UNKNOWN_NAME)}.", of_classes]


def _move_by_chance(changes: Changes, name: str) -> float:
    """Two standard errors of the difference in a class's share between two samples of like images."""
    if changes.same_images:
        return 0
    samples = zip(changes.shares[name], changes.images, strict=False)  # A stored run may lack the sizes.
    variance = sum(share * (1 - share) / size for share, size in samples)
    return 2 * math.sqrt(variance)


def _from_to(changes: Changes, name: str) -> str:
    then, now = changes.shares[name]
    return f"from {then:.0%} to {now:.0%}"
