"""A stored feature belongs to its file, and a store to its domain."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import contents, refusal, unida, write_images

from unida import load
from unida.extract.extraction import updating
from unida.extract.files import decoding


@pytest.fixture
def images(tmp_path):
    return write_images(tmp_path / "images", ["red", "green", "blue"], 60)


@pytest.fixture
def command(backbone):
    return lambda domain, out, *more: ["extract", domain, "--out", out, "--backbone", backbone, *more]


def after_the_digests(monkeypatch, action):
    read_digests = updating.read_digests

    def read_and_then_act(*arguments):
        result = read_digests(*arguments)
        action()
        return result

    monkeypatch.setattr(updating, "read_digests", read_and_then_act)


def assert_right(command, images):
    """Another extraction makes the store just what a fresh one is."""
    unida(*command(images, "s.zarr"))
    unida(*command(images, "fresh.zarr"))
    assert len(load("s.zarr").paths) == 180
    assert (load("s.zarr").features == load("fresh.zarr").features).all()


def test_files_swapped_during_extraction_never_get_each_others_features(images, command, monkeypatch):
    def swap():
        first = images / "red/000.png"
        second = images / "blue/000.png"
        held = first.read_bytes()
        first.write_bytes(second.read_bytes())
        second.write_bytes(held)

    with monkeypatch.context() as patch:
        after_the_digests(patch, swap)
        assert "red/000.png (changed while" in unida(*command(images, "s.zarr")).stderr
    swap()
    assert_right(command, images)


def test_a_disk_that_goes_away_stops_the_run_and_nothing_is_held_against_its_files(images, command, monkeypatch):
    with monkeypatch.context() as patch:
        after_the_digests(patch, lambda: (images / "red").rename("away"))
        assert "60 of the 180 images" in refusal(*command(images, "s.zarr"))
    Path("away").rename(images / "red")
    assert "60 extracted now" in unida(*command(images, "s.zarr")).stderr
    assert_right(command, images)


def test_a_lack_of_memory_skips_an_image_this_time_only(images, command, monkeypatch):
    Image.new("RGB", (99, 99), "red").save(images / "red/000.png")
    upright_rgb = decoding.upright_rgb

    def starved(image):
        if image.width == 99:
            raise MemoryError
        return upright_rgb(image)

    with monkeypatch.context() as patch:
        patch.setattr("unida.extract.files.decoding.upright_rgb", starved)
        assert "red/000.png (too large for the memory" in unida(*command(images, "s.zarr")).stderr
    assert_right(command, images)


def test_a_list_whose_images_are_mostly_gone_stops_and_keeps_its_store(images, command):
    Path("all.txt").write_text("\n".join(map(str, sorted(images.rglob("*.png")))))
    unida(*command("all.txt", "s.zarr"))
    before = contents(Path("s.zarr"))
    shutil.rmtree(images / "red")
    shutil.rmtree(images / "blue")
    assert "Only 60 of the 180" in refusal(*command("all.txt", "s.zarr"))
    assert contents(Path("s.zarr")) == before


@pytest.mark.parametrize("file", ["zarr.json", "features/zarr.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:40])])
def test_a_damaged_store_in_the_cache_is_rebuilt(folders, backbone, file, damage):
    unida("adapt", *folders, "--out", "a", "--backbone", backbone, "--no-report")
    for store in Path("cache").glob("*/*.zarr"):
        damage(store / file)
    unida("adapt", *folders, "--out", "b", "--backbone", backbone, "--no-report")
    assert load("a").predictions == load("b").predictions


def test_a_store_is_updated_from_its_own_domain_alone(folders, command):
    source, target = folders
    for name, folder in (("a.txt", source), ("b.txt", target)):
        Path(name).write_text("\n".join(str(file) for file in folder.rglob("*.png")))
    unida(*command("a.txt", "listed.zarr"))
    assert "other images" in refusal(*command("b.txt", "listed.zarr"))
    unida(*command(source, "s.zarr"))
    before = contents(Path("s.zarr"))
    assert "--overwrite" in refusal(*command(target, "s.zarr"))
    assert "--overwrite" in refusal(*command(source / "red", "s.zarr"))
    assert contents(Path("s.zarr")) == before
    write_images(source.rename("moved"), ["cyan"], 70)
    assert "102 images, 70 extracted now" in unida(*command("moved", "s.zarr")).stderr
    unida(*command(target, "s.zarr", "--overwrite", "--image-size", 40))
    assert "yellow" in load("s.zarr").labels


def test_an_import_replaces_only_its_own_store():
    for folder, value in (("a", 1), ("b", 2)):
        Path(folder).mkdir()
        np.savez(f"{folder}/features.npz", features=np.full((3, 2), value), other=np.zeros((3, 2)))
    unida("import", "a/features.npz", "--out", "s.zarr")
    assert "--overwrite" in refusal("import", "b/features.npz", "--out", "s.zarr")
    assert "--overwrite" in refusal("import", "a/features.npz", "--out", "s.zarr", "--features-key", "other")
    np.savez("a/features.npz", features=np.full((3, 2), 5))
    unida("import", "a/features.npz", "--out", "s.zarr")
    assert load("s.zarr").features.max() == 5
    unida("import", "b/features.npz", "--out", "s.zarr", "--overwrite")
    assert load("s.zarr").features.max() == 2
