"""Several backbones at once, the choice among them, and the second pass."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from samples import contents, refusal, signal_after, start, unida, write_backbone, write_images, write_text_model
from sklearn.preprocessing import normalize

from unida import adapt, extract_features, load, sweep
from unida.extract.backbones import backbones, building
from unida.fitting import frozen_backbone


@pytest.fixture
def other(tmp_path):
    return write_backbone(tmp_path / "other", seed=1, channels=[8, 8, 16, 24])


@pytest.fixture
def candidates(monkeypatch, backbone, other):
    """What `auto` stands for, and each one's cost."""
    found = {str(backbone): 2.0, str(other): 1.0}
    for module in (backbones, frozen_backbone):
        monkeypatch.setattr(module, "CANDIDATES", found)
    return found


def rows(predictions):
    return [pytest.approx(row, abs=2e-3) for row in predictions]


def test_a_joined_store_is_its_parts_at_unit_length_and_each_part_is_reused(folders, backbone, other):
    def extract(out, name):
        return unida("extract", folders[0], "--out", out, "--backbone", name).stderr

    assert extract("both.zarr", f"{backbone}+{other}").count("32 extracted now") == 2
    assert " 0 extracted now" in extract("a.zarr", backbone) and " 0 extracted now" in extract("b.zarr", other)
    parts = [normalize(load(name).features[:, 0]) for name in ("a.zarr", "b.zarr")]
    np.testing.assert_allclose(load("both.zarr").features[:, 0], np.hstack(parts), atol=1e-6)
    assert "same --backbone" in refusal("adapt", "both.zarr", "a.zarr", "--out", "run")


def test_shards_give_the_same_joined_store(folders, backbone, other):
    given = "extract", folders[0], "--backbone", f"{backbone} + {other}", "--refine", "--out"
    for shard in ("0/2", "1/2"):
        unida(*given, "shared.zarr", "--shard", shard)
    unida(*given, "whole.zarr")
    np.testing.assert_allclose(load("shared.zarr").features, load("whole.zarr").features, atol=1e-6)


def test_a_refined_feature_is_the_sum_over_an_image_and_its_negative(folders, backbone):
    shutil.copytree(folders[0], "negative")
    for file in Path("negative").rglob("*.png"):
        ImageOps.invert(Image.open(file).convert("L")).save(file)
    plain, negative, refined = (
        extract_features(domain, f"{n}.zarr", backbone=backbone, refine=n == 2).features[:, 0]
        for n, domain in enumerate([folders[0], "negative", folders[0]])
    )
    assert (refined * normalize(plain + negative)).sum(1).min() > 0.9999 > (refined * normalize(plain)).sum(1).max()


def test_refining_carries_shapes_from_light_on_dark_to_dark_on_light(backbone):
    boxes = {"level": (0, 12, 32, 20), "upright": (12, 0, 20, 32), "full": (5, 5, 27, 27)}
    random = np.random.default_rng(0)
    for domain, (ground, ink) in {"dark": (0, 255), "light": (255, 0)}.items():
        for name, box in boxes.items():
            Path(domain, name).mkdir(parents=True)
            for number in range(12):
                image = Image.new("L", (32, 32), ground)
                ImageDraw.Draw(image).rectangle((box + random.integers(-1, 2, 4)).tolist(), ink)
                image.save(Path(domain, name, f"{number}.png"))
    plain, refined = (
        adapt("dark", "light", f"run{refine}", backbone=backbone, refine=refine, report=False)
        for refine in (False, True)
    )
    assert plain.metrics["known_accuracy"] < 70 and refined.metrics["known_accuracy"] > 95


@pytest.mark.parametrize("method", ["auto", "mlnet"])
def test_predict_and_the_predictor_repeat_a_joined_refined_and_checked_run(
    folders, backbone, other, method, monkeypatch
):
    monkeypatch.setattr(frozen_backbone, "NEAR", 2)
    Path("checked.csv").write_text("path,label\nyellow/000.png,lemon\n")
    given = {"backbone": f"{backbone}+{other}", "refine": True, "checked": "checked.csv", "method": method}
    run = adapt(*folders, "run", settings={"steps": 20} if method == "mlnet" else {}, views=1, report=False, **given)
    assert "refined" in run.summary() and "lemon" in {row["prediction"] for row in run.predictions}
    shutil.rmtree("cache")
    assert run.predict(folders[1]) == rows(run.predictions)
    served = run.predictor()([folders[1] / row["path"] for row in run.predictions])
    assert [new | {"path": old["path"]} for new, old in zip(served, run.predictions, strict=True)] == rows(
        run.predictions
    )


def test_domains_that_already_match_get_no_second_pass(folders, backbone):
    given = "adapt", *folders, "--backbone", backbone, "--no-report", "--out"
    shown = unida(*given, "refined", "--refine")
    assert "took no second pass" in shown.stdout and "negative" not in shown.stderr
    unida(*given, "plain")
    assert load("refined").predictions == load("plain").predictions


def test_text_works_among_joined_backbones(folders, backbone):
    pytest.importorskip("transformers")
    reader = write_text_model(Path("reader"), "clip")
    Path("names.txt").write_text("lemon\nlime\n")
    given = {"vocabulary": "names.txt", "method": "zero-shot", "report": False}
    alone, joined = (
        adapt(*folders, f"run{n}", backbone=name, **given) for n, name in enumerate([reader, f"{backbone}+{reader}"])
    )
    assert [row["closest"] for row in joined.predictions] == [row["closest"] for row in alone.predictions]


def test_a_small_target_gets_every_backbone_that_can_be_had(folders, candidates, backbone, other):
    candidates["./missing"] = 1.0
    run = adapt(*folders, "run", backbone="Auto", report=False)
    assert f"auto chose {backbone} and {other}: together" in run.summary()
    assert "goes without ./missing" in run.warnings[-1]
    assert run.predictions == adapt(*folders, "named", backbone=f"{backbone}+{other}", report=False).predictions
    Path("plan.toml").write_text('tasks = [["source", "target"]]\nbackbone = "auto"')
    assert sweep("plan.toml", "out", report=False).results[0]["h_score"] == run.metrics["h_score"]


def test_a_missing_library_is_named(folders, candidates, monkeypatch):
    pytest.importorskip("transformers")
    candidates[str(write_text_model(Path("reader"), "clip"))] = 4.0
    monkeypatch.setattr(building, "find_spec", lambda name: None)
    assert "pip install transformers" in adapt(*folders, "run", backbone="auto", report=False).warnings[-1]


def test_on_a_large_target_only_the_chosen_backbone_sees_every_image(folders, candidates, other, monkeypatch):
    monkeypatch.setattr(frozen_backbone, "LARGE_TARGET", 100)
    monkeypatch.setattr(frozen_backbone, "SAMPLE", 60)
    target = write_images(Path("large"), ["red", "green", "blue"], 50, seed=2)
    shown = unida("adapt", folders[0], target, "--out", "run", "--backbone", "auto", "--no-report")
    assert f"auto chose {other}: on a sample of 60" in shown.stdout
    assert shown.stderr.count("150 images") == 1 and "150 images, 90 extracted now" in shown.stderr
    (target / "red").rename(target / "black")
    again = adapt(folders[0], target, "again", backbone="auto", report=False)
    assert sorted(row["unknown_score"] for row in again.predictions) == sorted(
        row["unknown_score"] for row in load("run").predictions
    )


def test_a_killed_second_pass_resumes(tmp_path, backbone):
    images = write_images(tmp_path / "images", ["red", "green"], 70)
    given = "extract", images, "--backbone", backbone, "--refine", "--out"
    kill = signal_after("unida.extract.stores.store", "Store", "write_block", 3)
    assert start(*given, "s.zarr", before=kill, stderr=subprocess.DEVNULL).wait() < 0
    assert "in negative: 140 images, 12 extracted now" in unida(*given, "s.zarr").stderr
    shutil.rmtree("cache")
    unida(*given, "whole.zarr")
    assert contents(Path("s.zarr")) == contents(Path("whole.zarr"))


def test_what_cannot_be_joined_says_so(folders, backbone, other):
    def refused(name, *more):
        return refusal("adapt", *folders, "--out", "run", "--backbone", name, *more)

    assert "named twice" in refused(f"{backbone}+{backbone}") and "A+B" in refused(f"{backbone}+")
    assert "one backbone" in refused(f"{backbone}+{other}", "--end-to-end")
    assert "one backbone" in refused("auto", "--end-to-end") and "unrefined" in refused(
        backbone, "--end-to-end", "--refine"
    )
    assert "one backbone" in refused(f"{backbone}+{other}", "--weights", other / "model.safetensors")
