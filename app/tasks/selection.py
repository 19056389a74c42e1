"""Which images of the domains take part, and in what order. Target labels stop here."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..domains.class_names import UNKNOWN_NAME, Names, is_group_name
from ..domains.opening import OpenDomain
from ..extract.errors import InputError, counted, some
from ..extract.files.spelling import name_key
from .splits import Split

log = logging.getLogger("unida")
_MOST_MISSING = 0.05  # Of a preset's classes. Published lists have gaps: DomainNet has no painting of a t-shirt.


@dataclass(frozen=True)
class SelectedImages:
    """Image i is row `rows[i]` of `domains[parts[i]]`. The order follows the images' content, not their names."""

    domains: Sequence[OpenDomain]
    parts: np.ndarray
    rows: np.ndarray
    labels: list[str]

    @classmethod
    def of(
        cls, domains: Sequence[OpenDomain], labels: Sequence[Sequence[str | None]], by_label: bool
    ) -> "SelectedImages":
        """Keep the images whose label is not None, sorted by digest, or by label and then digest."""
        kept = [np.flatnonzero([label is not None for label in given]) for given in labels]
        names = [str(given[row]) for given, rows in zip(labels, kept, strict=True) for row in rows.tolist()]
        digests = np.concatenate([domain.index.digests[rows] for domain, rows in zip(domains, kept, strict=True)])
        keys = list(np.ascontiguousarray(digests).view(">u8").T[::-1])
        if by_label:
            number = {name: place for place, name in enumerate(sorted(set(names)))}
            keys.append(np.array([number[name] for name in names]))
        order, parts = np.lexsort(keys), np.repeat(np.arange(len(kept)), [len(rows) for rows in kept])
        return cls(domains, parts[order], np.concatenate(kept)[order], [names[place] for place in order])

    def only(self, kept: np.ndarray) -> "SelectedImages":
        return SelectedImages(self.domains, self.parts[kept], self.rows[kept], [self.labels[row] for row in kept])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def middle(self) -> int:
        """How many middle features every one of the images has."""
        return min(domain.store.middle if domain.store else 0 for domain in self.domains)

    @cached_property
    def paths(self) -> list[str]:
        return [self.domains[part].index.paths[row] for part, row in zip(self.parts, self.rows, strict=True)]

    def file(self, image: int) -> str:
        """Its path with its domain's root, if that has one."""
        domain = self.domains[self.parts[image]]
        return str(Path(domain.root or "", domain.index.paths[self.rows[image]]))

    @cached_property
    def digests(self) -> np.ndarray:
        """(images, 16) bytes."""
        starts = np.cumsum([0, *(len(domain.index.paths) for domain in self.domains)])
        return np.concatenate([domain.index.digests for domain in self.domains])[starts[self.parts] + self.rows]

    @property
    def listed_order(self) -> np.ndarray:
        """The images in the order in which their domain lists them."""
        return np.lexsort([self.rows, self.parts])

    @cached_property
    def checksum(self) -> str:
        text = "\0".join([*(domain.index.checksum for domain in self.domains), *self.labels]).encode()
        return hashlib.sha256(text + self.parts.astype("<i8").tobytes() + self.rows.astype("<i8").tobytes()).hexdigest()


def source_labels(domains: Sequence[tuple[Path, Sequence[str]]], split: Split) -> list[list[str | None]]:
    """Each source image's class, or None if it is left out. The domains after the first are the added sources."""
    (path, labels), *added = domains
    if not any(labels):
        raise InputError(f"{path} has no classes. Put the source's images in one folder per class, or list labels.")
    kept = [[label or None for label in _keep(labels, split.source, path, split, "`source_classes=`")]]
    classes = {label for label in kept[0] if label}
    for path, labels in added:
        if not any(labels):  # A renamed group: the folder itself is the class.
            labels = [path.resolve().name if path.is_dir() else path.stem.removesuffix(".tar")] * len(labels)
        known = Names(classes, "the source")
        unnamed = {label for label in set(labels) if is_group_name(label)}
        spelt = {label: known.find(label) or label for label in set(labels) - unnamed - {""}}
        if not spelt:
            raise InputError(f"{path} holds only groups that have no name yet. Rename a folder after its class.")
        kept.append([spelt.get(label) for label in labels])
        classes |= set(spelt.values())
    for name in classes:
        if name_key(name) == UNKNOWN_NAME:
            raise InputError(
                f"The source has a class called '{name}', which is the prediction for images of no source class. "
                "Rename it, or leave it out with `source_classes=`."
            )
    if len(classes) < 2:
        raise InputError(f"The source has only the class '{min(classes)}'. Add a folder for at least one more.")
    return kept


def target_labels(path: Path, labels: Sequence[str], split: Split, unlabelled: bool) -> list[str | None]:
    """Each target image's label for scoring, "" if it has none, or None if it is left out."""
    if unlabelled or not any(labels):
        if split.target is not None and split.name is None:
            raise InputError(f"`target_classes=` needs labels, and {path} is used without any. Leave one option out.")
        return [""] * len(labels)
    return _keep(labels, split.target, path, split, "`target_classes=`")


def select_source(domains: Sequence[OpenDomain], split: Split) -> SelectedImages:
    first = domains[0]
    labels = source_labels([(domain.path, domain.index.labels) for domain in domains], split)
    if loose := [path for path, label in zip(first.index.paths, first.index.labels, strict=True) if not label]:
        log.warning("%s: left out %s with no class: %s.", first.path, counted(len(loose), "image"), some(loose))
    _warn_of_missing(first, split.source, split)
    return SelectedImages.of(domains, labels, by_label=True)


def select_target(domain: OpenDomain, split: Split | None = None, unlabelled: bool = False) -> SelectedImages:
    split = split or Split()
    labels = target_labels(domain.path, domain.index.labels, split, unlabelled)
    if split.target is not None and not any(labels):
        log.warning("%s is used without labels, so %s selects source classes only.", domain.path, split.name)
    else:
        _warn_of_missing(domain, split.target, split)
    return SelectedImages.of([domain], [labels], by_label=False)


def _keep(
    labels: Sequence[str], wanted: Sequence[str] | None, path: Path, split: Split, option: str
) -> list[str | None]:
    if wanted is None:
        return list(labels)
    kept, missing = _matched(labels, wanted, path, split)
    if len(missing) > (_MOST_MISSING * len(wanted) if split.name else 0):
        raise InputError(
            f"{path} has no class {some(missing)}, which {split.name or option} asks for."
            f"{Names(labels, '').hint(missing[0])} Check the domain and {'`split=`' if split.name else option}."
        )
    return [kept.get(label) for label in labels]


def _matched(
    labels: Sequence[str], wanted: Sequence[str], path: Path, split: Split
) -> tuple[dict[str, str], list[str]]:
    """What each label that is wanted is called from now on, and the wanted classes that are not there."""
    names = Names(labels, str(path))
    found = {name: names.find(name) for name in wanted}
    kept = {label: label for label in found.values() if label}
    for alias, name in split.aliases:
        if name in found and not found[name] and (label := names.find(alias)):
            kept[label], found[name] = name, label
    return kept, [name for name, label in found.items() if label is None]


def _warn_of_missing(domain: OpenDomain, wanted: Sequence[str] | None, split: Split) -> None:
    if wanted and (missing := _matched(domain.index.labels, wanted, domain.path, split)[1]):
        log.warning("%s has no %s, which %s includes. The run goes on without.", domain.path, some(missing), split.name)
