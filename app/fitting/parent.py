"""What an update takes from its parent: the memory, and the parent's own target."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..answers.reading import CHOSEN, CheckedRow
from ..backbones.options import ImageOptions
from ..domains.cache import open_domains
from ..domains.class_names import UNKNOWN_NAME
from ..domains.held import HeldFeatures
from ..domains.opening import OpenDomain, find_domain
from ..extract.errors import InputError
from ..extract.stores.store import Index, Store
from ..formats.run_record import DomainRecord
from ..runs import integrity
from ..runs.columns import Columns
from ..runs.memory import Memory, Remembered, past_rows, room_for, source_rows
from ..runs.stored import StoredRun
from ..tasks.features import cached_features
from ..tasks.selection import SelectedImages, source_labels
from ..tasks.splits import Split


def recall(run: StoredRun, table: Columns, options: ImageOptions, middle: bool) -> Memory:
    """A run that kept no memory gets one from its images, which must then be at hand."""
    if memory := Memory.read(run.path, run.record):
        return memory
    record, device = run.record, options.torch_device
    if record.attributes and record.method == "recovery":
        raise InputError(f"{run.path} did not keep its table of attributes. Adapt once more, and update that run.")
    domains = [_reopened(run, record.source, place, options, middle) for place in range(len(record.source.domains))]
    labels = source_labels([(domain.path, domain.index.labels) for domain in domains], Split())
    source = SelectedImages.of(domains, [[n if n in record.classes else None for n in own] for own in labels], True)
    if sorted(set(source.labels)) != record.classes:
        raise InputError(f"{record.source.domains[0]} no longer has the classes of {run.path}. Adapt again.")
    target = own_target(run, table, None, options, middle)
    rows = source_rows(torch.from_numpy(np.unique(source.labels, return_inverse=True)[1]))
    features, checked = cached_features(source, 1, device, middle), integrity.checked_labels(run.path, record)
    names, place = [*table.names, UNKNOWN_NAME], {path: row for row, path in enumerate(table.paths)}
    answered = {bytes(digest): row for row, digest in enumerate(target.digests) if bytes(digest) in checked}
    answers = [
        CheckedRow("", target.file(row), names[checked[digest]], CHOSEN, -1, digest, known=frozenset(table.names))
        for digest, row in answered.items()
    ]
    past = past_rows(np.ones(len(target), bool), np.array([*answered.values()], int), room_for(len(target)))
    listed = [place[target.paths[row]] for row in past]
    return Memory(
        Remembered.of(source, features, rows, [source.labels[row] for row in rows]),
        Remembered.of(
            target, cached_features(target, 1, device, middle), past, [names[n] for n in table.prediction[listed]]
        ),
        table.group[listed].clip(0).tolist(),
        [True] * len(past),
        list(features.parts),
        room_for(len(target)),
        answers,
    )


def own_target(
    run: StoredRun, table: Columns, memory: Memory | None, options: ImageOptions, middle: bool
) -> SelectedImages:
    """The run's own target: from its memory if that has all of it, or else from its store, or else from its images."""
    images, labels = integrity.read_images(run.path, run.record), table.true_labels()
    digests = integrity.digests_in(images, table.paths) if images else None
    held = {bytes(digest): row for row, digest in enumerate(memory.past.digests)} if memory else {}
    described = run.record.target
    if memory and digests and all(digest in held for digest in digests):
        rows = [held[digest] for digest in digests]
        store = HeldFeatures(memory.past.features[rows], memory.parts, run.provenance())
        index, root = Index(table.paths, labels, memory.past.digests[rows]), described.root
        domain = OpenDomain(Path(described.domains[0]), Path(root) if root else None, index, [], store, {})
        return SelectedImages.of([domain], [labels], by_label=False)
    wanted = dict(zip(table.paths, zip(labels, digests or [b""] * len(labels), strict=True), strict=True))

    def selected(domain: OpenDomain) -> SelectedImages:
        found = zip((wanted.get(path) for path in domain.index.paths), map(bytes, domain.index.digests), strict=True)
        kept = [own[0] if own and own[1] in (b"", digest) else None for own, digest in found]
        if len(kept) - kept.count(None) < len(wanted):
            raise InputError(f"{domain.path} no longer holds the images of {run.path}. Give it as the new images.")
        return SelectedImages.of([domain], [kept], by_label=False)

    with suppress(InputError):
        if memory and memory.store and (kept := Store(Path(memory.store))).provenance == run.record.features:
            return selected(OpenDomain.of_store(Path(described.domains[0]), kept))
    return selected(_reopened(run, described, 0, options, middle))


def answered_elsewhere(
    run: StoredRun, table: Columns, rows: Sequence[CheckedRow], have: Collection[bytes]
) -> set[bytes]:
    """The digests of images of the run's target that some rows may be about, and that are not among those we `have`."""
    if not rows or not (images := integrity.read_images(run.path, run.record)):
        return set()
    names = {Path(row.path.replace("\\", "/")).name.casefold() for row in rows if not row.digest}
    named = [path for path in table.paths if path.rpartition("/")[2].casefold() in names]
    marked = {row.digest for row in rows if row.digest}
    found = {*integrity.digests_in(images, named), *(digest for digest in map(bytes, images[1]) if digest in marked)}
    return {digest for digest in found if digest not in have}


def _reopened(run: StoredRun, domains: DomainRecord, place: int, options: ImageOptions, middle: bool) -> OpenDomain:
    """A domain is recorded as it was typed, and a folder also by its whole path."""
    folders, typed = domains.folders or [], domains.domains[place]
    whole = folders[place] if len(folders) == len(domains.domains) else None
    given = next((path for path in (whole, typed) if path and Path(path).exists()), None)
    if given is None:
        raise InputError(
            f"{run.path} does not remember all that this needs of {typed}, which is not at hand. Put it back, and run "
            "this from the folder where the run was made."
        )
    listed = find_domain(given, None if place else domains.root, labelled=domains is run.record.source)
    return open_domains([listed], replace(options, root=None), 1, (str(run.path), run.provenance()), middle)[0]
