"""By default the backbone sees all of a picture, and earlier work goes on with the crop that it was made with."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import COLOURS, picture, refusal, unida

from unida import extract_features, load
from unida.extract.backbones.layers import pool_squares
from unida.extract.backbones.middle import _over_the_subject
from unida.extract.backbones.preprocessing import Preprocessing

FULL = Preprocessing(32, 37).in_full(tiles=True)


@pytest.mark.parametrize("size", [(40, 40), (70, 40), (30, 75), (120, 40), (20, 400), (1, 5)])
def test_no_pixel_is_left_out_of_the_first_square_or_of_the_tiles(size):
    tiled = max(size) > 2 * min(size)
    width, height = size
    corners = [(0, 0), (width - 1, height - 1)]
    anywhere = np.random.default_rng(0).integers(0, size, (5, 2)).tolist()
    for place in corners + anywhere:
        image = Image.new("RGB", size)
        image.putpixel(place, (255, 255, 255))
        pixels = FULL.squares(image, 0, b"").pixels
        assert len(pixels) == (4 if tiled else 1)
        assert pixels[0].any()
        assert pixels[1:].any() == tiled


def test_the_tiles_of_a_picture_three_times_as_wide_are_its_thirds_and_they_fade_in():
    pixels = np.random.default_rng(0).integers(0, 256, (32, 96, 3), np.uint8)
    squares = FULL.squares(Image.fromarray(pixels), 0, b"")
    np.testing.assert_array_equal(squares.pixels[1:], np.split(pixels, 3, axis=1))
    assert squares.shares.tolist() == [1] * 4
    assert FULL.squares(Image.fromarray(pixels[:, :72]), 0, b"").shares.tolist() == [1, 0.25, 0.25, 0.25]


def test_the_tile_that_stands_out_takes_the_weight():
    # The tiles' oddness is 1/2, 1/2 and 1, and the first square has the least of those. All respond alike.
    final = torch.tensor([[0, 0, 0, 0, 0, 1], [1, 1, 0, 0, 0, 0], [1, 0, 1, 0, 0, 0], [0, 0, 0, 1, 1, 0.0]])
    features = torch.cat([final / final.norm(dim=1, keepdim=True), torch.eye(4)], 1)
    assert pool_squares(features, torch.ones(4), 6)[0, 6:].tolist() == pytest.approx([1 / 7, 1 / 7, 1 / 7, 4 / 7])
    assert pool_squares(features[:1], torch.ones(1), 6).tolist() == features[:1].tolist()


def test_the_middle_features_follow_the_response_into_a_corner():
    maps = torch.rand(1, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    last = torch.zeros(1, 5, 7, 7)
    last[..., 0, 6] = 100
    torch.testing.assert_close(_over_the_subject(maps, last), maps[..., :2, 12:].mean((2, 3)), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_a_subject_at_one_end_gets_its_class_in_every_way_of_predicting(on_images):
    run = on_images("run")
    names = ["red", "green", "blue"]
    Path("wide").mkdir()
    for number, name in enumerate(names):
        image = picture((128, 128, 128), number, (36 * (3 + number), 36))
        image.paste(picture(COLOURS[name], number, (12 * (3 + number), 36)))
        image.save(f"wide/{number}.png")
    rows = run.predict("wide")
    assert [row["closest"] for row in rows] == names
    assert [row["closest"] for row in on_images("cropped", preprocessing="backbone").predict("wide")] != names
    session = onnxruntime.InferenceSession(run.to_onnx("run.onnx"))
    predictor = run.predictor()
    for row in rows:
        image = Image.open(Path("wide", row["path"]))
        from_the_file = session.run(["unknown_score"], {"images": np.asarray(image)[None]})[0][0]
        assert from_the_file == pytest.approx(row["unknown_score"], abs=0.02)
        assert predictor(image)["unknown_score"] == pytest.approx(row["unknown_score"], abs=0.02)


def test_a_store_with_a_crop_goes_on_with_it_and_new_images_are_matched_to_it(folders, backbone):
    cropped = extract_features(folders[0], "old.zarr", backbone=backbone, preprocessing="backbone").features.copy()
    assert " 0 extracted now" in unida("extract", folders[0], "--out", "old.zarr", "--backbone", backbone).stderr
    unida("adapt", "old.zarr", folders[1], "--out", "run", "--no-report")
    assert "full" not in json.loads(Path("run/run.json").read_text())["features"]["preprocessing"]
    unida("extract", folders[1], "--out", "new.zarr", "--backbone", backbone)
    assert "--preprocessing backbone" in refusal("adapt", "old.zarr", "new.zarr", "--out", "mixed")
    unida("extract", folders[0], "--out", "old.zarr", "--backbone", backbone, "--overwrite")
    assert not np.allclose(load("old.zarr").features, cropped)


def test_a_run_with_a_crop_is_known_again_and_the_papers_recipe_crops(on_images):
    first = on_images("run", preprocessing="backbone").predictions
    assert on_images("run").predictions == first
    assert on_images("run", overwrite=True).predictions != first
    on_images("paper", method="mlnet", recipe="paper", settings={"steps": 2})
    assert "full" not in json.loads(Path("paper/run.json").read_text())["features"]["preprocessing"]
