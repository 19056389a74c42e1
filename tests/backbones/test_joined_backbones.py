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
from unida.backbones import choice, loading, options
from unida.extract.backbones import backbones, building
from unida.extract.files import decoding
from unida.extract.images import Picture
from unida.extract.inference import decoders, feeding, views
from unida.extract.stores.store import Store
from unida.fitting import backbone_trials


@pytest.fixture
def other(tmp_path):
    return write_backbone(tmp_path / "other", seed=1, channels=[8, 8, 16, 24])


@pytest.fixture
def candidates(monkeypatch, backbone, other):
    """What `auto` stands for, and each one's size, which is its own."""
    found = {str(other): 32, str(backbone): 32}
    for module in (backbones, choice, loading):
        monkeypatch.setattr(module, "CANDIDATES", found)
    return found


def rows(predictions):
    return [pytest.approx(row, abs=2e-3) for row in predictions]


def test_a_joined_store_is_its_parts_at_unit_length_and_each_part_is_reused(folders, backbone, other):
    def extract(out, name):
        return unida("extract", folders[0], "--out", out, "--backbone", name).stderr

    assert extract("both.zarr", f"{backbone}+{other}").count("32 extracted now") == 1
    assert " 0 extracted now" in extract("a.zarr", backbone)
    assert " 0 extracted now" in extract("b.zarr", other)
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
    assert plain.metrics["known_accuracy"] < 70
    assert refined.metrics["known_accuracy"] > 95


@pytest.mark.parametrize("method", ["auto", "mlnet"])
def test_predict_and_the_predictor_repeat_a_joined_refined_and_checked_run(
    folders, backbone, other, method, monkeypatch
):
    monkeypatch.setattr(backbone_trials, "NEAR", 2)
    Path("checked.csv").write_text("path,label\nyellow/000.png,lemon\n")
    given = {"backbone": f"{backbone}+{other}", "refine": True, "checked": "checked.csv", "method": method}
    run = adapt(*folders, "run", settings={"steps": 20} if method == "mlnet" else {}, views=1, report=False, **given)
    assert "refined" in run.summary()
    assert "lemon" in {row["prediction"] for row in run.predictions}
    shutil.rmtree("cache")
    assert run.predict(folders[1]) == rows(run.predictions)
    served = run.predictor()([folders[1] / row["path"] for row in run.predictions])
    assert [new | {"path": old["path"]} for new, old in zip(served, run.predictions, strict=True)] == rows(
        run.predictions
    )


def test_domains_that_already_match_get_no_second_pass(folders, backbone):
    given = "adapt", *folders, "--backbone", backbone, "--no-report", "--out"
    shown = unida(*given, "refined", "--refine")
    assert "took no second pass" in shown.stdout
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
    candidates["./missing"] = 32
    run = adapt(*folders, "run", backbone="Auto", report=False)
    assert f"auto chose {other} and {backbone}: together" in run.summary()
    assert "goes without ./missing" in run.warnings[-1]
    assert run.predictions == adapt(*folders, "named", backbone=f"{other}+{backbone}", report=False).predictions
    Path("plan.toml").write_text('tasks = [["source", "target"]]\nbackbone = "auto"')
    assert sweep("plan.toml", "out", report=False).results[0]["h_score"] == run.metrics["h_score"]


def test_a_missing_library_is_named(folders, candidates, monkeypatch):
    pytest.importorskip("transformers")
    candidates[str(write_text_model(Path("reader"), "clip"))] = 32
    monkeypatch.setattr(building, "find_spec", lambda name: None)
    assert "pip install transformers" in adapt(*folders, "run", backbone="auto", report=False).warnings[-1]


def test_on_a_large_target_only_the_chosen_backbone_sees_every_image(folders, candidates, other, monkeypatch):
    monkeypatch.setattr(backbone_trials, "LARGE_TARGET", 100)
    monkeypatch.setattr(backbone_trials, "SAMPLE", 60)
    target = write_images(Path("large"), ["red", "green", "blue"], 50, seed=2)
    shown = unida("adapt", folders[0], target, "--out", "run", "--backbone", "auto", "--no-report")
    assert f"auto chose {other}: on a sample of 60" in shown.stdout
    assert shown.stderr.count("150 images") == 1
    assert "150 images, 90 extracted now" in shown.stderr
    (target / "red").rename(target / "black")
    again = adapt(folders[0], target, "again", backbone="auto", report=False)
    assert sorted(row["unknown_score"] for row in again.predictions) == sorted(
        row["unknown_score"] for row in load("run").predictions
    )


@pytest.mark.parametrize(("near", "large"), [(0, 5000), (2, 5000), (2, 10)])
@pytest.mark.slow(after=1)
def test_each_image_is_decoded_once_for_all_backbones_views_and_passes(folders, candidates, monkeypatch, near, large):
    for name, value in {"NEAR": near, "LARGE_TARGET": large, "SAMPLE": 24, "_AGREEING": 2}.items():
        monkeypatch.setattr(backbone_trials, name, value)
    decoded, decode = [], decoding.decode_bytes
    monkeypatch.setattr(
        decoding, "decode_bytes", lambda content, side: decoded.append(content) or decode(content, side)
    )
    given = {"backbone": "auto", "refine": True, "views": 2}
    run = adapt(*folders, "run", report=False, **given)
    assert len(decoded) == len(set(decoded)) == 64
    assert ("no second pass" in run.summary()) == (near == 0)
    kept = extract_features(folders[1], "kept.zarr", **given).features
    shutil.rmtree("cache")
    np.testing.assert_array_equal(extract_features(folders[1], "afresh.zarr", **given).features, kept)


def test_a_part_that_is_in_the_cache_needs_no_network(folders, backbone, other, monkeypatch):
    extract_features(folders[0], "both.zarr", backbone=f"{backbone}+{other}")
    write_images(folders[0], ["yellow"], 8, seed=5)
    adapt(folders[0], folders[0], "run", backbone=backbone, report=False)
    built, build = [], building.Backbone.build
    monkeypatch.setattr(building.Backbone, "build", lambda self, middle: built.append(self.name) or build(self, middle))
    grown = extract_features(folders[0], "both.zarr", backbone=f"{backbone}+{other}")
    assert built == [str(other)]
    assert len(grown.paths) == 40


@pytest.mark.parametrize("in_processes", [False, True])
def test_the_order_of_a_gpu_gives_the_features_of_the_cpus(folders, backbone, other, monkeypatch, in_processes):
    if in_processes:
        monkeypatch.setattr(decoders, "WORTH_PROCESSES", 3)
        monkeypatch.setattr(decoders, "_USEFUL_THREADS", 0)
    extractor = options.ImageOptions(backbone=f"{backbone}+{other}", precision="fp32", device="cpu").extractor()
    files = [*sorted(folders[0].rglob("*.png"))[:9], Path("missing.png"), *sorted(folders[1].rglob("*.png"))[:5]]
    wanted = list(extractor.encode(map(Picture, files)))
    for part in extractor.parts:  # Only the feeder asks for the type, since the network is already in its place.
        part.encoder.device = type("Elsewhere", (str,), {"type": "mps"})("cpu")
    if in_processes:
        monkeypatch.setattr(views, "decode", None)  # Only another process can still decode.
    found = list(extractor.encode(map(Picture, files)))
    assert isinstance(found.pop(9), feeding.UnreadableImage)
    assert isinstance(wanted.pop(9), feeding.UnreadableImage)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_auto_takes_smaller_images_and_what_was_begun_with_more_goes_on(folders, candidates, backbone, other):
    third = write_backbone(Path("third").resolve(), seed=2)
    named = {"backbone": f"{other}+{third}+{backbone}", "image_size": 64}
    slower = extract_features(folders[0], "slower.zarr", **named).features
    run = adapt(*folders, "run", report=False, **named)
    candidates[str(other)] = 48
    quick = extract_features(folders[0], "quick.zarr", backbone="auto")
    assert [part.preprocessing.size for part in Store(quick.path).provenance.parts] == [48, 32]
    full = extract_features(folders[0], "full.zarr", backbone=f"{other}+{backbone}")
    assert [part.preprocessing.size for part in Store(full.path).provenance.parts] == [32, 32]
    assert adapt(*folders, "run", backbone="auto", report=False).predictions == run.predictions
    assert adapt("slower.zarr", folders[1], "beside", backbone="auto", report=False).predictions == run.predictions
    write_images(folders[0], ["yellow"], 8, seed=5)
    np.testing.assert_array_equal(extract_features(folders[0], "slower.zarr", backbone="auto").features[:32], slower)


def test_auto_takes_floating_point_and_a_store_in_int8_keeps_that(candidates):
    def made(like=None, **given):
        return options.ImageOptions(**{"backbone": "auto"} | given).going_on_from(like).extractor().provenance

    assert {part.precision for part in made().parts} <= {"fp32", "bf16"}
    quick = made(precision="int8")
    assert made(quick) == quick


@pytest.mark.slow
def test_a_killed_second_pass_resumes(tmp_path, backbone):
    images = write_images(tmp_path / "images", ["red", "green"], 70)
    given = "extract", images, "--backbone", backbone, "--refine", "--out"
    kill = signal_after("unida.extract.stores.store", "Store", "write_block", 3)
    assert start(*given, "s.zarr", before=kill, stderr=subprocess.DEVNULL).wait() < 0
    assert "140 images, 12 extracted now" in unida(*given, "s.zarr").stderr
    shutil.rmtree("cache")
    unida(*given, "whole.zarr")
    assert contents(Path("s.zarr")) == contents(Path("whole.zarr"))


def test_what_cannot_be_joined_says_so(folders, backbone, other):
    def refused(name, *more):
        return refusal("adapt", *folders, "--out", "run", "--backbone", name, *more)

    assert "named twice" in refused(f"{backbone}+{backbone}")
    assert "A+B" in refused(f"{backbone}+")
    assert "one backbone" in refused(f"{backbone}+{other}", "--end-to-end")
    assert "one backbone" in refused("auto", "--end-to-end")
    assert "unrefined" in refused(backbone, "--end-to-end", "--refine")
    assert "one backbone" in refused(f"{backbone}+{other}", "--weights", other / "model.safetensors")
