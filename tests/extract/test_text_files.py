from pathlib import Path

from unida.extract.files.tables import MEGABYTE, read_text


def test_an_empty_file_gives_no_warning_about_its_encoding(caplog):
    Path("empty.csv").touch()
    assert read_text(Path("empty.csv"), MEGABYTE) == ""
    assert caplog.messages == []
