"""What the user says of a domain's labels, and the stop that asks where a file can be read in two ways."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import InputError, some
from ..files.tables import column_key, name_key

BOXES = "boxes"  # As a column, where a folder or a file also labels whole images.
_MOST_OFFERS = 12

Use = Literal["needed", "optional", "none"]  # A source needs labels, and a target is scored if it has some.


@dataclass(frozen=True)
class LabelChoice:
    """`column` and `level` serve each domain that has them. Any other domain is read as if they were not given."""

    use: Use = "optional"
    column: str | None = None
    level: int | None = None
    boxes: bool = True  # Whether the label files in a folder may give boxes in place of its images.

    def __post_init__(self) -> None:
        if self.level == 0:
            raise InputError("`label_level=` cannot be 0. The first subfolders are 1, and an image's own folder is -1.")

    @property
    def wanted(self) -> bool:
        return self.use != "none"

    @property
    def asks_for_boxes(self) -> bool:
        return column_key(self.column or "") == BOXES

    @property
    def quietly(self) -> "LabelChoice":
        return replace(self, use="none")


class Offer(NamedTuple):
    """One way to read a domain, and the `labels` that it would give."""

    choice: LabelChoice
    labels: Sequence[str]
    where: str = ""

    def __str__(self) -> str:
        column = self.choice.column
        level = self.choice.level
        option = f"`label_level={level}`" if column is None else f"`label_column='{column}'`"
        values = [label[:40] for label, _ in Counter(filter(None, self.labels)).most_common()]
        return f"{option} gives {some(values, 4)}" + (f" (from {self.where})" if self.where else "")


class UnsettledLabels(InputError):
    def __init__(self, origin: Path, choice: LabelChoice, offers: Sequence[Offer]) -> None:
        self.origin = origin
        self.offers = offers
        lacking = f" has no column {choice.column}, and" if choice.column else ""
        lines = [f"{origin}{lacking} does not say where its classes are. Add the option that fits:"]
        lines += [f"  {offer}" for offer in offers[:_MOST_OFFERS]]
        if choice.use != "needed":
            lines.append("  `unlabelled=True` reads it without classes")
        super().__init__("\n".join(lines))


def disagreement(first: Iterable[str], second: Iterable[str]) -> float:
    """The share of the images with both labels that the two readings group differently, whatever the groups' names."""
    pairs = Counter((name_key(one), name_key(other)) for one, other in zip(first, second, strict=True) if one and other)
    paired = set[tuple[int, str]]()
    agreeing = 0
    for pair, count in pairs.most_common():
        if paired.isdisjoint(enumerate(pair)):
            paired.update(enumerate(pair))
            agreeing += count
    return 1 - agreeing / pairs.total() if pairs else 0
