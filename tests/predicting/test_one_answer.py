"""`predict`, the predictor, the service and the ONNX file give the answers of predictions.csv, whatever the run."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image
from runtimes import IN_TENSORRT, RUNTIMES, operators_of
from samples import ROOT, refusal, rows_of

from unida import adapt, load
from unida.backbones.options import ImageOptions
from unida.heads.core.features import UNCHECKED
from unida.heads.model.recognition import Recogniser
from unida.predicting import checked_images
from unida.shipping import onnx_file
from unida.shipping.one_image import OneImageFeatures
from unida.shipping.service import service_for

SAMPLES = ROOT / "tests/formats"
PLAIN = {"backbone": "./backbone", "precision": "fp32", "report": False, "checked": "answers.csv"}
TUNED = {"end_to_end": True, "settings": {"steps": 10, "batch_size": 12, "adapter_width": 4}, "reject": 0.3}


def answer_at_random(seed):
    """Most of these answers are wrong, so that only a way that knows the image again can give them."""
    random = np.random.default_rng(seed)
    paths = sorted(file.relative_to("target").as_posix() for file in Path("target").rglob("*.*"))
    labels = random.choice(["red", "green", "blue", "grey", "lemon", "unknown"], 12)
    answers = zip(random.choice(paths, 12, replace=False), labels, strict=True)
    Path("answers.csv").write_text("path,label\n" + "".join(f"{path},{label}\n" for path, label in answers))


def joined(monkeypatch):
    monkeypatch.setattr("unida.fitting.backbone_trials.NEAR", 2)
    options = PLAIN | {"backbone": "./backbone+./reader", "refine": True, "vocabulary": "names.txt", "reject": 0.25}
    return adapt("source", "target", "run", **options)


def end_to_end(monkeypatch):
    return adapt("source", "target", "run", **PLAIN | TUNED)


def cached_and_larger_than_its_memory(monkeypatch):
    monkeypatch.setattr("unida.runs.memory.MOST_IMAGES", 40)
    first = adapt("source", "target", "first", **PLAIN | {"checked": ()})
    return first.update(out="run", checked="answers.csv", report=False)


def released_without_a_memory(monkeypatch):
    shutil.unpack_archive(SAMPLES / "cd5e1c4.zip")
    return load("checked")


KINDS = [cached_and_larger_than_its_memory, joined, end_to_end, released_without_a_memory]


def served(run, files):
    predictor = run._batches(None, alone=False)
    with TestClient(service_for(predictor, run.path, run.stored.record, None, "127.0.0.1", ["testserver"])) as client:
        return client.post("/predict", files=[("images", (file.name, file.read_bytes())) for file in files]).json()


def exported(runtime, names, files):
    columns = map(np.ravel, runtime(np.stack([Image.open(file) for file in files])))
    return [
        {"prediction": names[label], "unknown_score": score, "group": None if group == -1 else group}
        for label, score, group in zip(*columns, strict=True)
    ]


def assert_alike(rows, wanted):
    for row, expected in zip(rows, wanted, strict=True):
        cells = {name: value for name, value in row.items() if name != "path"}
        expected_cells = {name: expected[name] for name in cells}
        assert cells == pytest.approx(expected_cells, abs=2e-3), expected.get("path")


def assert_alike_but_for_one(rows, wanted):
    """The file's resizing may round a half the other way than Pillow's does, which can tip an answer that is close."""
    pairs = zip(rows, wanted, strict=True)
    tipped = [other for row, other in pairs if row != pytest.approx({key: other[key] for key in row}, abs=0.03)]
    assert len(tipped) <= 1
    assert not any(row["status"] == "checked" for row in tipped)


@pytest.mark.parametrize(
    "make", [pytest.param(kind, marks=pytest.mark.slow) if kind is joined else kind for kind in KINDS]
)
def test_every_way_of_predicting_gives_one_answer(make, monkeypatch):
    seed = KINDS.index(make)
    shutil.unpack_archive(SAMPLES / "inputs.zip")
    answer_at_random(seed)
    run = make(monkeypatch)
    assert_alike(run.predict("target"), run.predictions)
    answers = rows_of("checked.csv" if "released" in make.__name__ else "answers.csv")
    checked = {row["path"]: row["prediction"] for row in run.predictions if row["status"] == "checked"}
    assert checked.items() >= {(row["path"], row["label"]) for row in answers}

    predictor = run.predictor()
    metadata = onnxruntime.InferenceSession(run.to_onnx("model.onnx")).get_modelmeta()
    names = [*json.loads(metadata.custom_metadata_map["classes"]), "unknown"]
    runtimes = [runtime("model.onnx") for runtime in RUNTIMES]
    for domain in ("target", "new"):
        wanted = [row for place, row in enumerate(run.predict(domain)) if row["status"] == "checked" or place % 3 == 0]
        files = [Path(domain, row["path"]) for row in wanted]
        assert len({row["prediction"] for row in wanted}) >= 3
        assert_alike(predictor(files), wanted)
        assert_alike(served(run, files), wanted)
        first, *others = (exported(runtime, names, files) for runtime in runtimes)
        for rows in others:
            assert_alike(rows, first)
        assert_alike_but_for_one(first, wanted)
        # Pixels that come without a file are not known to be of the audited target.
        without_a_file = [row | {"status": "unaudited"} if row["status"] == "sure" else row for row in wanted]
        assert_alike(predictor([Image.open(file) for file in files]), without_a_file)
    assert not any(str(folder).encode() in Path("model.onnx").read_bytes() for folder in (ROOT, Path.cwd()))
    assert operators_of("model.onnx") <= IN_TENSORRT


def label_in_the_file(run, image, root=None, precision="fp32"):
    """What the ONNX file would know the image as. Tracing it takes seconds."""
    run = load(run).stored
    options = ImageOptions()
    features = OneImageFeatures(run.extractor(options), middle=False).eval()
    features.provenance = replace(features.provenance, precision=precision)
    recogniser = onnx_file._recogniser(run, run.model(options, None), features, root)
    label = int(recogniser(features.of(Image.open(image))))
    return None if label == UNCHECKED else run.record.class_names[label]


def test_a_file_that_would_lose_checked_labels_is_not_written():
    for sample in ("inputs.zip", "cd5e1c4.zip"):
        shutil.unpack_archive(SAMPLES / sample)
    shutil.move("target", "moved")
    message = refusal("export", "checked", "--onnx", "model.onnx")
    assert "would lose the labels" in message
    assert "--root" in message
    assert not Path("model.onnx").exists()
    assert label_in_the_file("checked", "moved/green/001.png", root="moved") == "blue"


def test_a_released_end_to_end_runs_checked_images_are_known_again():
    for sample in ("inputs.zip", "793445d.zip"):
        shutil.unpack_archive(SAMPLES / sample)
    assert label_in_the_file("tuned-checked", "target/green/001.png") == "blue"
    assert label_in_the_file("tuned-checked", "target/red/018.png") is None


def test_an_int8_runs_checked_images_are_computed_again_for_the_file(on_images, monkeypatch):
    Path("said.csv").write_text("path,label\nred/000.png,blue\ngreen/000.png,leaf\n")
    on_images("run", checked="said.csv")
    monkeypatch.setattr(checked_images, "held_features", lambda images: np.random.default_rng(0).random((32, 96), "f"))
    assert label_in_the_file("run", "target/red/000.png") is None
    assert label_in_the_file("run", "target/red/000.png", precision="int8") == "blue"


def test_a_checked_image_reaches_neither_far_nor_to_another_image():
    def at(*degrees):
        angles = torch.tensor(degrees).deg2rad()
        return torch.stack([angles.cos(), angles.sin()], 1)

    # The usual cosine distance is 1, and 2% of that is an angle of 11.5 degrees. Image 0 has a neighbour at 10 degrees.
    known = at(0.0, 10, 90, 90, 270, 270, 180)
    labels = torch.tensor([4, *[UNCHECKED] * 5, -1])
    recogniser = Recogniser.fit(known, labels, torch.full([7], 0.02))
    assert recogniser(3 * at(0.0, 4.9, -4.9, 169, 191)).tolist() == [4, 4, 4, -1, -1]
    assert set(recogniser(at(5.1, -5.1, 10, 90, 168, 192)).tolist()) == {UNCHECKED}
