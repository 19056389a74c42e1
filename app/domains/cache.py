"""Where the cache keeps the store of each domain and each kind of features."""

from dataclasses import replace
from pathlib import Path

from ..extract.images import ImageSet
from ..extract.stores.provenance import Provenance
from ..system.files import fingerprint
from ..system.places import cache_folder


def cached_stores(provenance: Provenance) -> list[Path]:
    """The stores with these features, and for joined features also those of each part."""
    stores = []
    for one in (provenance, *provenance.parts):
        stores += sorted(_folder_of(one).glob("*.zarr"))
    return stores


def cache_path(images: ImageSet, provenance: Provenance, views: int) -> Path:
    key = fingerprint([str(images.origin.path.resolve()), str(images.origin.root), views])
    return _folder_of(provenance) / f"{key}.zarr"


def _folder_of(provenance: Provenance) -> Path:
    """The weights' digest counts, and not the name or the place that they came from."""
    nameless = replace(provenance, backbone="", weights_file=None, parts=(), revision=None)
    return cache_folder() / fingerprint(nameless.to_json())
