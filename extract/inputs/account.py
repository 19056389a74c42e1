"""What became of each file in a folder or an archive. The counts add up to its files."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..errors import counted, log, some
from ..images import ImageSet
from .kinds import LABELS, OTHERS, Kind, kind_of
from .tree import Parts, Tree

_WITHOUT_A_BOX = Kind(
    "image without a box", "images without a box", "Where there are boxes, only those are classified."
)
_MASKS = Kind("mask", "masks", "To classify such files too, give their own folder.")
_MOST_REASONS = 4
_OF_STORES = Kind("file of a Zarr store", "files of Zarr stores")


@dataclass(frozen=True)
class Account:
    """`label_files` and `shards` were used. `passed_over` has the reason why each other label file was not."""

    tree: Tree
    label_files: Collection[Parts] = ()
    passed_over: Mapping[Parts, str] = field(default_factory=dict)
    without_a_box: Collection[Parts] = ()
    shards: Collection[Parts] = ()

    def left_out(self) -> dict[Kind, list[Parts]]:
        groups = defaultdict[Kind, list[Parts]](list)
        used = {*self.label_files, *self.shards}
        for parts in self.tree.others:
            if parts not in used:
                groups[self._kind_of(parts)].append(parts)
        if self.tree.masks:
            groups[_MASKS] = self.tree.masks
        if self.without_a_box:
            groups[_WITHOUT_A_BOX] = list(self.without_a_box)
        return groups

    @cached_property
    def _first_reasons(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.passed_over.values())))[:_MOST_REASONS]

    def _kind_of(self, parts: Parts) -> Kind:
        if reason := self.passed_over.get(parts):
            if reason in self._first_reasons:
                return Kind("label file", "label files", reason)
            return Kind("more label file", "more label files", "They have reasons like those above.")
        if parts in self.passed_over:
            return Kind("label file", "label files")
        kind = kind_of(parts[-1])
        return OTHERS if kind == LABELS and self.label_files else kind

    def lines(self) -> dict[str, bool]:
        """Each with whether it is a warning. The first has the counts, and the others name what was left out."""
        tree = self.tree
        left_out = self.left_out()
        in_stores = sum(tree.stores.values())
        counts = [
            (len(tree.images) - len(self.without_a_box), "image", "images"),
            (len(self.label_files), "label file", "label files"),
            (len(self.shards), "shard", "shards"),
            (tree.litter, "hidden or system file", "hidden or system files"),
            (sum(map(len, left_out.values())) + in_stores, "that is left out", "that are left out"),
        ]
        said = ", ".join(counted(*count) for count in counts if count[0])
        lines = {f"{tree.root} has {counted(len(tree), 'file')}: {said}.": False}
        for kind, files in left_out.items():
            lines[self._line(kind, len(files), files)] = bool(kind.advice)
        if in_stores:
            lines[self._line(_OF_STORES, in_stores, tree.stores)] = False
        return lines

    def _line(self, kind: Kind, count: int, places: Collection[Parts]) -> str:
        names = some(["/".join(parts) for parts in places])
        return f"{self.tree.root}: left out {counted(count, kind.noun, kind.plural)}: {names}. {kind.advice}".strip()

    def warnings(self) -> list[str]:
        return [line for line, is_warning in self.lines().items() if is_warning]

    def told_with(self, images: ImageSet) -> ImageSet:
        """Say it, unless there is nothing but images. What was left out is also kept for a run's summary."""
        if len(self.tree) == len(self.tree.images):
            return images
        lines = self.lines()
        for line, is_warning in lines.items():
            (log.warning if is_warning else log.info)("%s", line)
        return replace(images, origins=[replace(images.origin, account=list(lines) if len(lines) > 1 else [])])
