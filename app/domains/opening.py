"""A DOMAIN, as it is listed from a folder, a list file or a store, and as it is once opened."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..extract.errors import InputError, some
from ..extract.inputs.folders import Listing
from ..extract.inputs.reading import list_images
from ..extract.stores.store import Index, Store, is_store
from .held import HeldFeatures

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

    @property
    def paths(self) -> list[str]:
        return self.store.index.paths if self.store else self.images().paths

    @property
    def root(self) -> Path | None:
        root = self.store.manifest["root"] if self.store else self.images().root
        return Path(root) if root else None

    def images(self) -> Listing:
        if self.store is None:
            assert self.listing is not None
            return self.listing
        root, index = self.store.manifest["root"], self.store.index
        if root is None or not Path(root).exists():
            raise InputError(f"The images behind {self.path} are not at hand. Give a folder or a list of images.")
        file, numbers = self.store.manifest.get("list"), self.store.manifest.get("numbers", {})
        return Listing(Path(root), index.paths, index.labels, Path(file) if file else None, "", numbers)


@dataclass(frozen=True, eq=False)
class OpenDomain:
    """A domain that is ready to use. `store` is None where its features will be live."""

    path: Path
    root: Path | None
    index: Index
    skipped: list[dict[str, str]]
    store: Store | HeldFeatures | None
    numbers: dict[str, str]  # For each class, the number that a list gave it.
    loaded: dict[int, np.ndarray] = field(default_factory=dict)  # A small store's features, by number of views.

    @classmethod
    def of_store(cls, path: Path, store: Store) -> "OpenDomain":
        root = store.require_finished().manifest["root"]
        skipped, numbers = store.manifest["skipped"], store.manifest.get("numbers", {})
        return cls(path, Path(root) if root else None, store.index, skipped, store, numbers)

    @property
    def folder(self) -> Path | None:
        """The folder in which any new image would become part of the domain."""
        from_list = not self.path.is_dir() or (self.store and self.store.manifest.get("list"))
        return None if from_list else self.root


def find_domain(given: str | Path, root: str | Path | None = None, labelled: bool = True) -> ListedDomain:
    """Unless it is to be used as `labelled`, a list's labels may contradict each other."""
    path = Path(given).expanduser()
    if is_store(path):
        return ListedDomain(path, Store(path), None)
    return ListedDomain(path, None, list_images(path, Path(root).expanduser() if root else None, labelled))


def report_skipped(domain: Path, skipped: list[dict[str, str]], strict: bool) -> None:
    if skipped:
        files = some([f"{entry['path']} ({entry['reason']})" for entry in skipped], 20)
        if strict:
            raise InputError(
                f"{domain} has files that cannot be used: {files}. Fix or remove them, or drop `strict=True`."
            )
        log.warning("%s: skipped %s.", domain, files)
