import pytest

from unida.system.progress import progress_bar


@pytest.mark.parametrize(
    ("title", "note"),
    [
        ("Training", "closed 0.33 ova 0.49 entropy 0.05 nil 0.03 cmm 0.05 cc -0.11"),
        ("Extracting photographs from the second field trip/north slope in autumn", ""),
    ],
)
def test_long_text_leaves_room_for_the_count_and_the_time(monkeypatch, capsys, title, note):
    monkeypatch.setenv("COLUMNS", "80")
    with progress_bar(title, "steps") as bar:
        bar(10_000, 10_000, note)
    assert {"10000/10000", "0:00:00", *title.split(), *note.split()} <= set(capsys.readouterr().err.split())
