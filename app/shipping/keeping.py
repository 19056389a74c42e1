"""The served images that are worth a look, saved as a folder to adapt to later."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..extract.errors import log
from ..extract.files.decoding import digest_of
from ..extract.files.writing import write_whole
from ..runs.predictions import CHECKED, UNSURE
from .metadata import is_jpeg, without_metadata

_UNSURE_BELOW = 0.5  # With less confidence than this, a prediction is more likely wrong than right.


class Keeper:
    """Saves uploads. A file is named by its content, so that an image is kept once and no client chooses a path."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._lock = threading.Lock()
        self._failing = False

    @staticmethod
    def wants(row: Mapping[str, Any]) -> bool:
        """Whether an image is unknown or unsure, and no person has checked it."""
        if row["status"] == CHECKED:
            return False
        is_unknown = row["group"] is not None
        # Only an audit gives a status.
        is_unsure = row["status"] == UNSURE if row["status"] else row["confidence"] < _UNSURE_BELOW
        return is_unknown or is_unsure

    def save(self, upload: bytes) -> None:
        """A full disk does not fail the request, and is warned of once until a file can be written again."""
        content = without_metadata(upload)
        suffix = ".jpg" if is_jpeg(content) else ".png"
        file = self.folder / (digest_of(content).hex() + suffix)
        with self._lock:
            try:
                write_whole(file, content)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    log.warning(
                        "Images cannot be kept in %s (%s). They are still answered.", self.folder, error.strerror
                    )
                self._failing = True
