"""A DOMAIN, as it is listed from a folder, a list file or a store, and as it is once opened."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..extract.errors import InputError, some
from ..extract.importing import FEATURE_SUFFIXES
from ..extract.list_files import list_file
from ..extract.listing import IMAGE_SUFFIXES, Listing, list_folder
from ..extract.store import Index, Store, is_store

log = logging.getLogger("unida")


@dataclass(frozen=True)
class ListedDomain:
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
class OpenDomain:
    """A domain that is ready to use. `store` is None where its features will be live."""

    path: Path
    root: Path | None
    index: Index
    skipped: list[dict[str, str]]
    store: Store | None
    loaded: dict[int, np.ndarray] = field(default_factory=dict)  # A small store's features, by number of views.

    @classmethod
    def of_store(cls, path: Path, store: Store) -> "OpenDomain":
        root = store.require_finished().manifest["root"]
        return cls(path, Path(root) if root else None, store.index, store.manifest["skipped"], store)


def find_domain(given: str | Path, root: str | Path | None = None) -> ListedDomain:
    path = Path(given).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of images, a list file or a store.")
    if is_store(path):
        return ListedDomain(path, Store(path), None)
    if path.is_dir():
        return ListedDomain(path, None, list_folder(path))
    if path.suffix.lower() in FEATURE_SUFFIXES:
        raise InputError(f"{path} holds features. Make a store of it with `unida import`, and give that.")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return ListedDomain(path, None, Listing(path.parent.resolve(), [path.name], [""]))
    return ListedDomain(path, None, list_file(path, Path(root).expanduser() if root else None))


def report_skipped(domain: Path, skipped: list[dict[str, str]], strict: bool) -> None:
    if skipped:
        files = some([f"{entry['path']} ({entry['reason']})" for entry in skipped], 20)
        if strict:
            raise InputError(f"{domain} has files that cannot be used: {files}. Fix or remove them, or drop --strict.")
        log.warning("%s: skipped %s.", domain, files)
