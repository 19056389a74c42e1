"""Tells the user what became of each file in a folder or an archive. The counts add up to its files."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ..errors import counted, log, some
from ..images import ImageSet
from .kinds import LABELS, OTHERS, Kind, kind_of
from .tree import Parts, Tree

_WITHOUT_A_BOX = Kind(
    "image without a box", "images without a box", "Where there are boxes, only those are classified."
)
_MASKS = Kind("mask", "masks", "To classify such files too, give their own folder.")
_STORE_FILES = Kind("file of a Zarr store", "files of Zarr stores")
_MORE_LABEL_FILES = Kind("more label file", "more label files", "They have reasons like those above.")
_MOST_REASONS = 4  # Each takes a line, and every one of a thousand broken files has a reason of its own.


class _Line(NamedTuple):
    text: str
    is_warning: bool


@dataclass(frozen=True)
class Account:
    tree: Tree
    label_files: Collection[Parts] = ()  # Those that were used.
    passed_over: Mapping[Parts, str] = field(default_factory=dict)  # Why each other label file was not, or "".
    without_a_box: Collection[Parts] = ()  # The images that are left out because others have boxes.
    shards: Collection[Parts] = ()  # Those that were read.

    def report(self, images: ImageSet) -> ImageSet:
        """Log the account, unless there is nothing but images. Return `images` with it, for a run's summary."""
        if len(self.tree) == len(self.tree.images):
            return images
        lines = self._lines()
        for line in lines:
            if line.is_warning:
                log.warning("%s", line.text)
            else:
                log.info("%s", line.text)

        has_left_out = len(lines) > 1
        texts = [line.text for line in lines] if has_left_out else []
        return replace(images, origins=[replace(images.origin, account=texts)])

    def warnings(self) -> list[str]:
        return [line.text for line in self._lines() if line.is_warning]

    def left_out(self) -> dict[Kind, list[Parts]]:
        """The files that were not used, apart from hidden ones and those of stores."""
        files_by_kind = defaultdict[Kind, list[Parts]](list)
        used = {*self.label_files, *self.shards}
        for parts in self.tree.others:
            if parts not in used:
                files_by_kind[self._kind_of(parts)].append(parts)
        if self.tree.masks:
            files_by_kind[_MASKS] = self.tree.masks
        if self.without_a_box:
            files_by_kind[_WITHOUT_A_BOX] = list(self.without_a_box)
        return files_by_kind

    def _kind_of(self, parts: Parts) -> Kind:
        if parts in self.passed_over:
            reason = self.passed_over[parts]
            if reason and reason not in self._shown_reasons:
                return _MORE_LABEL_FILES
            return Kind("label file", "label files", reason)

        kind = kind_of(parts[-1])
        if kind == LABELS and self.label_files:  # The labels were found elsewhere, so there is nothing to advise.
            return OTHERS
        return kind

    @cached_property
    def _shown_reasons(self) -> list[str]:
        reasons = dict.fromkeys(reason for reason in self.passed_over.values() if reason)
        return list(reasons)[:_MOST_REASONS]

    def _lines(self) -> list[_Line]:
        """The first line has the counts, and each other names one kind of file that was left out."""
        files_by_kind = self.left_out()
        in_stores = sum(self.tree.stores.values())
        left_out = in_stores + sum(len(files) for files in files_by_kind.values())

        lines = [self._line_of_counts(left_out)]
        for kind, files in files_by_kind.items():
            lines.append(self._line_of_kind(kind, len(files), files))
        if in_stores:
            lines.append(self._line_of_kind(_STORE_FILES, in_stores, self.tree.stores))
        return lines

    def _line_of_counts(self, left_out: int) -> _Line:
        tree = self.tree
        groups = [
            (len(tree.images) - len(self.without_a_box), "image", "images"),
            (len(self.label_files), "label file", "label files"),
            (len(self.shards), "shard", "shards"),
            (tree.hidden, "hidden or system file", "hidden or system files"),
            (left_out, "that is left out", "that are left out"),
        ]
        counts = ", ".join(counted(number, noun, plural) for number, noun, plural in groups if number)
        return _Line(f"{tree.root} has {counted(len(tree), 'file')}: {counts}.", is_warning=False)

    def _line_of_kind(self, kind: Kind, count: int, paths: Collection[Parts]) -> _Line:
        names = some(["/".join(parts) for parts in paths])
        text = f"{self.tree.root}: left out {counted(count, kind.noun, kind.plural)}: {names}. {kind.advice}"
        return _Line(text.strip(), is_warning=bool(kind.advice))
