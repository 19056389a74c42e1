"""A damaged or stale run never passes as whole, and nothing of the user's is replaced unasked."""

import json
import re
import shutil
from pathlib import Path

import pytest
from samples import COLOURS, ROOT, contents, picture, refusal, unida

from unida import load
from unida.fitting import monitors


@pytest.fixture
def command(folders, backbone):
    command = ["adapt", *folders, "--out", "run", "--backbone", backbone, "--no-report"]
    unida(*command)
    return command


@pytest.mark.parametrize("name", ["predictions.csv", "model.safetensors", "metrics.json", "map.safetensors"])
def test_a_missing_file_is_made_again_and_a_changed_one_is_refused(command, name):
    whole = contents(Path("run"))
    Path("run", name).unlink()
    assert f"{name} is missing" in unida("info", "run").stdout
    assert "made again" in unida(*command).stderr
    assert contents(Path("run")) == whole
    Path("run", name).write_bytes(whole[name][:-9] + b"123456789")
    assert f"{name} has changed" in refusal(*command)


def test_a_changed_model_predicts_nothing(command, folders):
    model = Path("run/model.safetensors")
    model.write_bytes(model.read_bytes()[:-4] + b"1234")
    assert "damaged" in refusal("predict", "run", folders[1], "--out", "new.csv")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda lines: lines[:20], "19 rows, but the run had 32"),
        (lambda lines: [*lines[:20], lines[20][:22]], "line 21 is cut short"),
        (lambda lines: [*lines[:-1], lines[1]], "other images"),
        (lambda lines: [], "needs a header"),
    ],
)
def test_a_table_that_lost_rows_exports_nothing(command, spoil, cause):
    table = Path("run/predictions.csv")
    table.write_text("\n".join(spoil(table.read_text().splitlines())))
    assert cause in refusal("export", "run", "--out", "sorted")
    assert not Path("sorted").exists()


def test_a_table_saved_with_semicolons_gives_the_same_rows(command):
    table, wanted = Path("run/predictions.csv"), load("run").predictions
    table.write_text(table.read_text().replace(",", ";").replace(";0.", ";0,"), "utf-8-sig")
    assert load("run").predictions == wanted


def test_a_table_whose_groups_became_floats_gives_the_same_rows(command):
    table, wanted = Path("run/predictions.csv"), load("run").predictions
    text, changed = re.subn(r",(\d+),", r",\1.0,", table.read_text())
    table.write_text(text)
    assert changed
    assert load("run").predictions == wanted


def test_a_first_format_run_is_checked_too():
    shutil.copytree(ROOT / "tests/formats/v1/auto", "run")
    assert "damaged" not in load("run").summary()
    Path("run/model.safetensors").write_bytes(Path("run/model.safetensors").read_bytes()[:-9])
    assert "model.safetensors has changed" in load("run").summary()


def test_a_replaced_image_is_not_exported_under_the_old_prediction(command, folders):
    picture(COLOURS["blue"]).save(folders[1] / "red/003.png")
    assert "left out: red/003.png" in unida("export", "run", "--out", "sorted").stderr
    assert len(contents(Path("sorted"))) == 31
    load("run").report()
    pictured = json.loads(Path("run/thumbnails.json").read_text())
    assert "red/002.png" in pictured
    assert "red/003.png" not in pictured


def test_overwrite_keeps_the_users_files(command, folders):
    mine = "path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in folders[1].rglob("*.png"))
    Path("run/labels.csv").write_text(mine)
    assert "would be lost" in refusal(*command, "--overwrite")
    assert "an input of this run" in refusal(*command[:2], "run/labels.csv", *command[3:], "--overwrite")
    for _ in range(2):
        unida(*command, "--overwrite", "--unlabelled")
        assert Path("run/labels.csv").read_text() == mine
        assert load("run").metrics is None
    assert "an input" in refusal(
        *command[:2], "run/predictions.csv", *command[3:], "--root", folders[1], "--overwrite", "--unlabelled"
    )


def test_repeating_a_stopped_command_with_overwrite_resumes(command, monkeypatch):
    def stop(monitor, step, steps, losses):
        if step == 3:
            raise OSError(5, "stopped")

    tune = [*command, "--overwrite", "--end-to-end", "--set=steps=4", "--set=checkpoint_every=2"]
    for change, resumes in (([], True), (["--seed=1"], False)):
        with monkeypatch.context() as patch:
            patch.setattr(monitors._RunMonitor, "progress", stop)
            refusal(*tune)
        assert ("Resuming" in unida(*tune, *change).stderr) == resumes


def test_outputs_stay_apart_from_each_other_and_from_the_domains(command, folders):
    Path("table.csv").write_text("class,r,g\nred,1,0\ngreen,0,1\nblue,0,0\nblack,0,0\n")
    unida(*command, "--attributes", "table.csv", "--overwrite")
    assert "different files" in refusal("predict", "run", folders[1], "--out", "a.csv", "--attributes-out", "./a.csv")
    assert "among the source's images" in refusal("export", "run", "--out", folders[0] / "sorted")


@pytest.mark.parametrize("option", ["comment=a\necho", "a\necho=b", "comment=a\rb"])
def test_a_line_break_never_reaches_sbatch(folders, option):
    message = refusal("extract", folders[0], "--out", "s.zarr", "--executor", "slurm", "--slurm", option)
    assert "line break" in message or "option's name" in message


def test_a_line_break_in_a_path_never_reaches_sbatch():
    from unida.system.slurm import run_jobs

    with pytest.raises(ValueError, match="line break"):
        run_jobs(print, [(1,)], Path("a\necho"), None)
