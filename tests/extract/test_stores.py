import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
import zarr
from samples import COLOURS, contents, picture, refusal, signal_after, start, unida, write_backbone, write_images

from unida import InputError, load
from unida.domains import shards as sharding
from unida.extract.extraction import updating
from unida.extract.files.decoding import decode
from unida.extract.inference import views


@pytest.fixture(autouse=True)
def two_threads():
    """So that images are encoded out of turn, however the tests are run."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def images(tmp_path):
    """Three blocks' worth."""
    return write_images(tmp_path / "images", ["red", "green", "blue"], 90)


@pytest.fixture
def extract(backbone):
    return lambda domain, out, *more: unida("extract", domain, "--out", out, "--backbone", backbone, *more)


def test_plain_zarr_reads_a_store_whose_first_view_is_plain(folders, extract):
    extract(folders[0], "one.zarr")
    extract(folders[0], "three.zarr", "--views", 3)
    one = zarr.open_group("one.zarr", mode="r")
    three = zarr.open_group("three.zarr", mode="r")
    assert three["features"].shape[:2] == (32, 3)
    assert (three["features"][:, 0] == one["features"][:, 0]).all()
    assert (three["features"][:, 1:] != one["features"][:]).any(axis=2).all()
    assert one["paths"][0] == "black/000.png"
    assert one["classes"][int(one["labels"][0])] == "black"


def test_only_added_and_changed_images_are_extracted(folders, extract):
    source = folders[0]
    assert "32 extracted now" in extract(source, "s.zarr").stderr
    assert " 0 extracted now" in extract(source, "s.zarr").stderr
    picture(COLOURS["cyan"]).save(source / "red/new.png")
    picture(COLOURS["yellow"]).save(source / "red/001.png")
    (source / "blue/002.png").unlink()
    (source / "green").rename(source / "lime")
    assert "32 images, 2 extracted now" in extract(source, "s.zarr").stderr
    extract(source, "fresh.zarr")
    assert (load("s.zarr").features == load("fresh.zarr").features).all()
    assert load("s.zarr").labels == load("fresh.zarr").labels


@pytest.mark.parametrize(("name", "code"), [("SIGKILL", -signal.SIGKILL), ("SIGINT", 130)])
@pytest.mark.slow(after=1)
def test_a_stopped_extraction_resumes_to_the_same_store(tmp_path, images, backbone, extract, name, code):
    stop = signal_after("unida.extract.stores.store", "Store", "write_block", 1, name)
    process = start("extract", images, "--out", "s.zarr", "--backbone", backbone, before=stop, stderr=subprocess.PIPE)
    errors = process.communicate()[1]
    assert process.returncode == code
    assert "Traceback" not in errors
    assert ("Finished work is kept" in errors) == (code > 0)
    assert "unfinished: 128 of 270" in unida("info", "s.zarr").stdout
    assert "unfinished" in refusal("adapt", "s.zarr", "s.zarr", "--out", "run")
    assert "142 extracted now" in extract(images, "s.zarr").stderr
    extract(images, "whole.zarr")
    assert contents(tmp_path / "s.zarr") == contents(tmp_path / "whole.zarr")


@pytest.mark.parametrize("shards", [["0/2", "1/2"], ["0/1", "0/1"]], ids=["shards", "same command"])
@pytest.mark.slow(after=1)
def test_two_processes_fill_one_store(tmp_path, images, backbone, extract, shards):
    (images / "red/broken.png").write_bytes(b"")
    command = ["extract", images, "--out", "s.zarr", "--backbone", backbone, "--shard"]
    processes = [start(*command, shard, stderr=subprocess.PIPE) for shard in shards]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], errors
    extracted = [int(re.search(r"(\d+) extracted now", text)[1]) for text in errors]
    assert sum(extracted) == 270
    extract(images, "whole.zarr")
    assert contents(tmp_path / "s.zarr") == contents(tmp_path / "whole.zarr")


def test_a_middle_shard_lists_no_folder_and_reads_only_its_own_files(tmp_path, images, extract, monkeypatch):
    monkeypatch.setattr(updating, "BLOCK_ROWS", 2)
    extract(images, "s.zarr", "--shard", "0/3")
    read = []

    def note_and_decode(file, *arguments):
        read.append(file)
        return decode(file, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sharding, "find_domains", None)
        patch.setattr(views, "decode", note_and_decode)
        extract(images, "s.zarr", "--shard", "1/3")
    picture(COLOURS["cyan"]).save(read[0].with_name("late.png"))
    extract(images, "s.zarr", "--shard", "2/3")
    extract(images, "whole.zarr")
    assert len(read) == pytest.approx(len(load("s.zarr").paths) / 3, abs=2)  # A third, to within a block.
    assert load("s.zarr").paths == load("whole.zarr").paths
    np.testing.assert_allclose(load("s.zarr").features, load("whole.zarr").features, atol=1e-5)


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[9] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("chunk", ["features/c/1/0/0", "paths/c/0", "labels/c/0"])
@pytest.mark.parametrize("damage", [flip_a_byte, lambda file: file.unlink(), lambda file: file.write_bytes(b"")])
@pytest.mark.slow(after=5)
def test_damage_is_never_read_as_whole_and_is_repaired(tmp_path, images, extract, chunk, damage):
    extract(images, "s.zarr")
    whole = load("s.zarr").features
    damage(tmp_path / "s.zarr" / chunk)
    assert "damaged" in refusal("adapt", "s.zarr", "s.zarr", "--out", "run")
    extract(images, "s.zarr")
    assert (load("s.zarr").features == whole).all()


def test_unreadable_files_are_named_and_no_row_shifts(folders, backbone, extract):
    source = folders[0]
    extract(source, "clean.zarr")
    (source / "blue/0000.png").write_bytes(b"")
    (source / "green/003b.png").write_bytes((source / "green/003.png").read_bytes()[:900])
    errors = extract(source, "s.zarr").stderr
    assert "blue/0000.png (empty file)" in errors
    assert "green/003b.png (cut off" in errors
    assert load("s.zarr").paths == load("clean.zarr").paths
    assert (load("s.zarr").features == load("clean.zarr").features).all()
    assert "blue/0000.png" in refusal("extract", source, "--out", "s.zarr", "--backbone", backbone, "--strict")


def test_stores_of_other_weights_or_preprocessing_are_refused_together(tmp_path, folders, extract):
    other = write_backbone(tmp_path / "other", seed=1)
    extract(folders[0], "a.zarr")
    unida("extract", folders[1], "--out", "b.zarr", "--backbone", other)
    extract(folders[1], "c.zarr", "--image-size", 40)
    assert "same --backbone" in refusal("adapt", "a.zarr", "b.zarr", "--out", "run")
    assert "--image-size" in refusal("adapt", "a.zarr", "c.zarr", "--out", "run")
    assert "another --out" in refusal("extract", folders[0], "--out", "a.zarr", "--backbone", other)


def test_a_folder_of_other_things_is_not_written_over(folders, backbone):
    before = contents(folders[1])
    assert "not a store" in refusal("extract", folders[0], "--out", folders[1], "--backbone", backbone)
    assert contents(folders[1]) == before


def test_a_store_from_a_newer_release_is_refused(stores):
    shutil.copytree(stores[0], "s.zarr")
    group = zarr.open_group("s.zarr")
    group.attrs["unida"] = group.attrs["unida"] | {"format_version": 99}
    with pytest.raises(InputError, match="Upgrade"):
        load("s.zarr")
    assert np.isfinite(load(stores[0]).features).all()
