import os
from pathlib import Path

import pytest

from unida.extract.files.writing import write_whole


@pytest.mark.skipif(os.name != "posix", reason="only there can a folder be synced")
def test_a_file_is_synced_before_it_has_its_name_and_its_folder_after(monkeypatch):
    file = Path("folder/file")
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, file.exists())))
    write_whole(file, b"content")
    assert synced == [(file.stat().st_ino, False), (file.parent.stat().st_ino, True)]
