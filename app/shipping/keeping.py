"""The served images that are worth a look, saved as a folder to adapt to later."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ..extract.errors import log
from ..extract.files.decoding import digest_of
from ..extract.files.writing import write_whole
from ..extract.inputs.folders import IMAGE_SUFFIXES
from ..runs.predictions import CHECKED, UNSURE

_LIKELY = 0.5


class Keeper:
    """A file is named by its content, so that an image is kept once and no client chooses a path."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._lock, self._failing = folder, threading.Lock(), False

    @staticmethod
    def wants(row: Mapping[str, Any]) -> bool:
        """Without an audit, an image is unsure if its prediction is more likely wrong than right."""
        unsure = row["status"] == UNSURE if row["status"] else row["confidence"] < _LIKELY
        return row["status"] != CHECKED and (unsure or row["group"] is not None)

    def save(self, upload: BinaryIO, name: str) -> None:
        """A full disk does not fail the request."""
        upload.seek(0)
        content = upload.read()
        suffix = next((end for end in IMAGE_SUFFIXES if name.lower().endswith(end)), "")
        with self._lock:
            try:
                write_whole(self.folder / (digest_of(content).hex() + suffix), content)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    log.warning(
                        "Images cannot be kept in %s (%s). They are still answered.", self.folder, error.strerror
                    )
                self._failing = True
