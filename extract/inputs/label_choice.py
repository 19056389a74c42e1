"""What the user says of a domain's labels, and the error that asks them where a domain can be read in two ways."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from ..errors import InputError, some
from ..files.tables import column_key, name_key

BOXES = "boxes"  # The `label_column=` that takes the boxes, where a folder or a file also labels whole images.
_MOST_OFFERS = 12  # Each takes a line, and a wide table has hundreds of columns.

Use = Literal["needed", "optional", "none"]  # A source needs labels, and a target is scored if it has some.


@dataclass(frozen=True)
class LabelChoice:
    """Whether a domain's labels are used, and where the user says that they are.

    `column` and `level` serve each domain that has them. Any other domain is read as if they were not given.
    """

    use: Use = "optional"
    column: str | None = None
    level: int | None = None
    boxes: bool = True  # Whether the label files in a folder may give boxes in place of its images.

    def __post_init__(self) -> None:
        if self.level == 0:
            raise InputError("`label_level=` cannot be 0. The first subfolders are 1, and an image's own folder is -1.")

    @property
    def wanted(self) -> bool:
        """Whether labels will be used. If not, nothing warns or asks about them."""
        return self.use != "none"

    @property
    def without_labels(self) -> "LabelChoice":
        """The same choice, with no labels wanted."""
        return replace(self, use="none")

    @property
    def asks_for_boxes(self) -> bool:
        return self.names_column(BOXES)

    def names_column(self, name: str) -> bool:
        if not self.column:
            return False
        return column_key(self.column) == column_key(name)


class Offer(NamedTuple):
    """One way to read a domain, and the `labels` that it would give."""

    choice: LabelChoice
    labels: Sequence[str]
    source: str = ""  # Where the labels are, if the option does not say enough.

    def __str__(self) -> str:
        if self.choice.column is None:
            option = f"`label_level={self.choice.level}`"
        else:
            option = f"`label_column='{self.choice.column}'`"
        counts = Counter(label for label in self.labels if label)
        commonest = [label[:40] for label, _ in counts.most_common()]
        source = f" (from {self.source})" if self.source else ""
        return f"{option} gives {some(commonest, 4)}{source}"


class UnsettledLabels(InputError):
    """A domain can be read in several ways. The message lists the option for each of the `offers`."""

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
    """The share of the images with both labels that the two group differently, whatever the groups' names.

    Classes are paired one to one, greedily by the number of images that they share.
    """
    pairs = zip(first, second, strict=True)
    overlaps = Counter((name_key(one), name_key(other)) for one, other in pairs if one and other)
    if not overlaps:
        return 0

    paired_in_first = set()
    paired_in_second = set()
    agreeing = 0
    for (one, other), count in overlaps.most_common():
        if one not in paired_in_first and other not in paired_in_second:
            paired_in_first.add(one)
            paired_in_second.add(other)
            agreeing += count
    return 1 - agreeing / overlaps.total()
