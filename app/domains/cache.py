"""The cache of stores, through which listed domains are opened."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..backbones.options import ImageOptions
from ..extract.errors import InputError
from ..extract.extraction.extractor import Extractor
from ..extract.extraction.updating import update_store
from ..extract.stores.provenance import Provenance, require_compatible
from ..extract.stores.store import Store
from ..formats.files import fingerprint
from ..system.places import cache_folder
from ..system.progress import progress_bar
from .opening import ListedDomain, OpenDomain, report_skipped

log = logging.getLogger("unida")


def cached_stores(provenance: Provenance) -> list[Path]:
    return [store for one in (provenance, *provenance.parts) for store in sorted(_shelf(one).glob("*.zarr"))]


def cache_path(listed: ListedDomain, provenance: Provenance, views: int) -> Path:
    key = fingerprint([str(listed.path.resolve()), str(listed.images().root), views])
    return _shelf(provenance) / f"{key}.zarr"


def _shelf(provenance: Provenance) -> Path:
    return cache_folder() / fingerprint(replace(provenance, backbone="", weights_file=None, parts=()).to_json())


def open_domains(
    domains: Sequence[ListedDomain],
    options: ImageOptions,
    views: int,
    like: tuple[str, Provenance | None] | None = None,
    middle: bool = False,
) -> list[OpenDomain]:
    """Stores of one provenance, extracting what the cache lacks. `like` names one that they must match.

    With `middle`, a cached store from before middle features were kept is extracted again, if that would serve.
    """
    provenances = ([like] if like else []) + [
        (str(listed.path), listed.store.provenance) for listed in domains if listed.store
    ]
    stores = [listed.store.require_finished() for listed in domains if listed.store]
    images = [listed for listed in domains if listed.store is None]
    first = provenances[0][1] if provenances else None
    extractor = None
    chosen = options.backbone, options.weights, options.preprocessing, options.image_size, options.refine
    if images and provenances and first is None:
        raise InputError(
            f"{provenances[0][0]} comes from imported features, so the images of {images[0].path} cannot be "
            "matched to it. Compute their features in the same way, and `unida import` them."
        )
    if images or (first and any(chosen)):
        extractor = options.extractor(first)
        provenances.append((str(images[0].path) if images else "the backbone in the options", extractor.provenance))
    for other in provenances[1:]:
        require_compatible(*provenances[0], *other)
    for later in stores[1:]:
        if later.dimension != stores[0].dimension:
            raise InputError(
                f"{stores[0].path} holds features of dimension {stores[0].dimension}, but those of {later.path} "
                f"have dimension {later.dimension}. Make both with the same network."
            )
    opened = []
    for listed in domains:
        store = listed.store
        if store is None:
            assert extractor is not None
            out, donors = cache_path(listed, extractor.provenance, views), [given.path for given in stores]
            upgrade = middle and all(given.middle for given in stores)
            store = extract_into(out, listed, extractor, views, donors, overwrite=True, upgrade=upgrade)
        opened.append(OpenDomain.of_store(listed.path, store))
        report_skipped(listed.path, store.manifest["skipped"], options.strict)
    return opened


def extract_into(
    out: Path,
    listed: ListedDomain,
    extractor: Extractor,
    views: int,
    donors: Sequence[Path] = (),
    overwrite: bool = False,
    upgrade: bool = False,
) -> Store:
    """Each part of joined features first gets a store of its own in the cache, which any other run can use."""
    for part in extractor.parts:
        negative = ", in negative" if part.provenance.preprocessing.negative else ""
        own = replace(part)  # A copy, so that its network leaves the memory before the next is built.
        title = f" with {re.split('[-.]', Path(part.backbone.name).name)[0]}{negative}"
        _extract(cache_path(listed, part.provenance, views), listed, own, views, donors, True, True, title)
    return _extract(out, listed, extractor, views, donors, overwrite, upgrade)


def _extract(
    out: Path,
    listed: ListedDomain,
    extractor: Extractor,
    views: int,
    donors: Sequence[Path],
    overwrite: bool,
    upgrade: bool,
    title: str = "",
) -> Store:
    donors = [*donors, *cached_stores(extractor.provenance)]
    with progress_bar(f"Extracting {'/'.join(listed.path.resolve().parts[-2:])}{title}", "images") as progress:
        store, computed = update_store(out, listed.images(), extractor, views, donors, progress, overwrite, upgrade)
    if computed or not extractor.parts:
        log.info("%s%s: %d images, %d extracted now.", listed.path, title, store.rows, computed)
    return store
