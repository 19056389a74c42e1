"""Opening a DOMAIN: a folder of images, a list file or a store. Images go through the cache of stores."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import platformdirs

from .backbone_choice import ImageOptions
from .extract.errors import InputError, some
from .extract.extraction import Extractor, update_store
from .extract.importing import FEATURE_SUFFIXES
from .extract.list_files import list_file
from .extract.listing import IMAGE_SUFFIXES, Listing, list_folder
from .extract.recipe import Recipe, require_compatible
from .extract.store import Index, Store, is_store
from .progress import progress_bar
from .run_format import fingerprint

log = logging.getLogger("unida")


@dataclass(frozen=True)
class Found:
    """A domain whose images are known but not yet extracted. It is a store or a listing."""

    path: Path
    store: Store | None
    listing: Listing | None

    @property
    def labels(self) -> list[str]:
        return self.store.index.labels if self.store else self.images().labels

    def images(self) -> Listing:
        if self.store is None:
            assert self.listing is not None
            return self.listing
        root, index = self.store.manifest["root"], self.store.index
        if root is None or not Path(root).is_dir():
            raise InputError(f"The images behind {self.path} are not at hand. Give a folder or a list of images.")
        return Listing(Path(root), index.paths, index.labels)


@dataclass(frozen=True, eq=False)
class Domain:
    """A domain that is ready to use. `store` is None where its features will be live."""

    path: Path
    root: Path | None
    index: Index
    skipped: list[dict[str, str]]
    store: Store | None
    loaded: dict[int, np.ndarray] = field(default_factory=dict)  # A small store's features, by number of views.

    @classmethod
    def of_store(cls, path: Path, store: Store) -> "Domain":
        root = store.require_finished().manifest["root"]
        return cls(path, Path(root) if root else None, store.index, store.manifest["skipped"], store)


def find_domain(given: str | Path, root: str | Path | None = None) -> Found:
    path = Path(given).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of images, a list file or a store.")
    if is_store(path):
        return Found(path, Store(path), None)
    if path.is_dir():
        return Found(path, None, list_folder(path))
    if path.suffix.lower() in FEATURE_SUFFIXES:
        raise InputError(f"{path} holds features. Make a store of it with `unida import`, and give that.")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Found(path, None, Listing(path.parent.resolve(), [path.name], [""]))
    return Found(path, None, list_file(path, Path(root).expanduser() if root else None))


def cache_folder() -> Path:
    return Path(os.environ.get("UNIDA_CACHE") or platformdirs.user_cache_dir("unida")).expanduser()


def cached_stores(recipe: Recipe) -> list[Path]:
    return sorted(_shelf(recipe).glob("*.zarr"))


def cache_path(found: Found, recipe: Recipe, views: int) -> Path:
    key = fingerprint([str(found.path.resolve()), str(found.images().root), views])
    return _shelf(recipe) / f"{key}.zarr"


def _shelf(recipe: Recipe) -> Path:
    return cache_folder() / fingerprint(replace(recipe, backbone="", weights_file=None).to_json())


def open_domains(
    domains: Sequence[Found], options: ImageOptions, views: int, like: tuple[str, Recipe | None] | None = None
) -> list[Domain]:
    """Stores with one recipe for all, extracting what the cache lacks. `like` names a recipe that they must match."""
    recipes = ([like] if like else []) + [(str(found.path), found.store.recipe) for found in domains if found.store]
    stores = [found.store.require_finished() for found in domains if found.store]
    images = [found for found in domains if found.store is None]
    first = recipes[0][1] if recipes else None
    extractor = None
    if images and recipes and first is None:
        raise InputError(
            f"{recipes[0][0]} comes from imported features, so the images of {images[0].path} cannot be matched to it. "
            "Compute their features in the same way, and `unida import` them."
        )
    if images or (first and any((options.backbone, options.weights, options.preprocessing, options.image_size))):
        extractor = options.extractor(first)
        recipes.append((str(images[0].path) if images else "the backbone in the options", extractor.recipe))
    for other in recipes[1:]:
        require_compatible(*recipes[0], *other)
    for later in stores[1:]:
        if later.width != stores[0].width:
            raise InputError(
                f"{stores[0].path} holds features of width {stores[0].width}, but those of {later.path} have width "
                f"{later.width}. Make both with the same network."
            )
    opened = []
    for found in domains:
        store = found.store
        if store is None:
            assert extractor is not None
            donors = [given.path for given in stores]
            store = extract_into(cache_path(found, extractor.recipe, views), found, extractor, views, donors=donors)
        opened.append(Domain.of_store(found.path, store))
        report_skipped(found.path, store.manifest["skipped"], options.strict)
    return opened


def extract_into(
    out: Path,
    found: Found,
    extractor: Extractor,
    views: int,
    shard: tuple[int, int] = (0, 1),
    donors: Sequence[Path] = (),
) -> Store:
    donors = [*donors, *cached_stores(extractor.recipe)]
    with progress_bar(f"Extracting {'/'.join(found.path.resolve().parts[-2:])}", "images") as progress:
        store, computed = update_store(out, found.images(), extractor, views, shard, donors, progress)
    log.info("%s: %d images, %d extracted now.", found.path, store.rows, computed)
    return store


def report_skipped(domain: Path, skipped: list[dict[str, str]], strict: bool) -> None:
    if skipped:
        files = some([f"{entry['path']} ({entry['reason']})" for entry in skipped], 20)
        if strict:
            raise InputError(f"{domain} has files that cannot be used: {files}. Fix or remove them, or drop --strict.")
        log.warning("%s: skipped %s.", domain, files)
