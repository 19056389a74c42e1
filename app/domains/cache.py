"""The cache of stores."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..extract.extraction.extractor import Extractor
from ..extract.extraction.updating import update_store
from ..extract.images import ImageSet
from ..extract.stores.provenance import Provenance
from ..extract.stores.store import Store
from ..formats.files import fingerprint
from ..system.places import cache_folder
from ..system.progress import progress_bar

log = logging.getLogger("unida")


def cached_stores(provenance: Provenance) -> list[Path]:
    """With those of each part of joined features."""
    return [store for one in (provenance, *provenance.parts) for store in sorted(_folder_of(one).glob("*.zarr"))]


def cache_path(images: ImageSet, provenance: Provenance, views: int) -> Path:
    key = fingerprint([str(images.origin.path.resolve()), str(images.origin.root), views])
    return _folder_of(provenance) / f"{key}.zarr"


def _folder_of(provenance: Provenance) -> Path:
    return cache_folder() / fingerprint(replace(provenance, backbone="", weights_file=None, parts=()).to_json())


def extract_into(
    out: Path, images: ImageSet, extractor: Extractor, views: int, other_stores: Sequence[Path], overwrite: bool
) -> Store:
    """Each part of joined features first gets a store of its own in the cache, which any other run can use."""
    path = images.origin.path

    def extract(out: Path, extractor: Extractor, overwrite: bool, title: str = "") -> Store:
        reusable = [*other_stores, *cached_stores(extractor.provenance)]
        with progress_bar(f"Extracting {'/'.join(path.resolve().parts[-2:])}{title}", "images") as progress:
            store, computed = update_store(out, images.as_files(), extractor, views, reusable, progress, overwrite)
        if computed or not extractor.parts:
            log.info("%s%s: %d images, %d extracted now.", path, title, store.rows, computed)
        return store

    for part in extractor.parts:
        negative = ", in negative" if part.provenance.preprocessing.negative else ""
        title = f" with {re.split('[-.]', Path(part.backbone.name).name)[0]}{negative}"
        # A copy of the part, so that its network leaves the memory before the next is built.
        extract(cache_path(images, part.provenance, views), replace(part), overwrite=True, title=title)
    return extract(out, extractor, overwrite)
