"""No image is dropped, replaced by its namesake or learnt as two classes without a word."""

import shutil
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from exports import CLASSES, coco, images_of, json_file, pictures, png, read, table, tarred, zipped
from samples import refusal, unida, write_images

from unida import InputError, adapt
from unida.extract.files.archives import bytes_of
from unida.extract.inputs import image_finder as finding
from unida.extract.inputs.tree import Tree


def export(names):
    """A COCO file that names these images."""
    notes = [{"id": number, "image_id": number, "category_id": 0} for number in range(len(names))]
    return json_file("a.json", coco(names, notes))


@pytest.mark.parametrize(
    ("named", "there"),
    [
        (["studio/1.png", "studio/3.png"], ["studio/1.png", "field/3.png"]),
        (["lab/1.png", "studio/3.png"], ["lab/1.png", "field/3.png"]),
        (["x/a/cam/1.png", "x/a/cam/3.png"], ["a/cam/1.png", "b/cam/3.png"]),
        (["field/3.png", "studio/3.png"], ["field/3.png"]),
        (["1.png", "3.png"], ["images/1.png", "masks/1.png", "masks/3.png"]),
    ],
)
def test_a_missing_image_is_not_replaced_by_its_namesake(named, there):
    pictures(*there)
    assert list(read(export(named))) == [there[0], named[1]]


def test_a_name_in_another_case_is_found_unless_a_file_has_that_very_name():
    there = pictures("a.png", "b.png")
    assert list(read(export(["A.PNG", "b.png"]))) == there
    pictures("A.png")
    if len(list(Path().glob("*.png"))) == 3:  # Some disks ignore the case.
        assert list(read(export(["A.png", "a.png", "B.png"]))) == ["A.png", "a.png", "b.png"]


def test_images_that_were_moved_together_are_found():
    there = pictures("all/1.png", "all/2.png")
    assert list(read(export(["week1/1.png", "week2/2.png"]))) == there
    with pytest.raises(InputError, match="both week1/1.png and week2/1.png"):
        read(export(["week1/1.png", "week2/1.png"]))


def test_a_bare_name_in_two_class_folders_is_not_given_to_the_larger():
    pictures("fox/1.png", "fox/2.png", "fox/3.png", "seal/1.png", "seal/4.png", "cat/5.png", "cat/6.png")
    with pytest.raises(InputError, match="could be any of fox/1.png, seal/1.png"):
        read(export([f"{number}.png" for number in range(1, 7)]))


def test_the_work_of_finding_grows_with_the_files_and_not_with_their_square(monkeypatch):
    calls = []
    composed = finding._composed

    def counting(name):
        calls.append(name)
        return composed(name)

    monkeypatch.setattr(finding, "_composed", counting)
    files = [(f"cam{camera}", f"{number}.png") for camera in range(200) for number in range(5)]
    names = ["/".join(parts) for parts in files]
    finder = finding.ImageFinder(Path(), Tree(Path(), files))
    assert finder.find([f"D:/{name}" for name in names], Path("a.json")) == names
    assert len(calls) < 10 * len(files)


@pytest.mark.parametrize("filling", [b"\0", b"\x55"])
def test_a_tar_whose_second_half_is_lost_is_refused(filling):
    content = Path(tarred("a.tar", [(f"{CLASSES[n % 3]}/{n}.png", png(n)) for n in range(40)])).read_bytes()
    assert len(read("a.tar")) == 40
    Path("b.tar").write_bytes(content[:20480].ljust(len(content), filling))
    with pytest.raises(InputError, match="damaged after its first 20 files"):
        read("b.tar")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(("pack", "name"), [(zipped, "a.zip"), (tarred, "a.tar")])
def test_an_archive_gives_images_without_an_extension_and_both_of_one_name(pack, name, caplog):
    pack(name, [("fox/a.png", png(0)), ("fox/a.png", png(1)), ("seal/bare", png(2)), ("seal/LICENSE", b"free")])
    assert read(name) == {"fox/a (1).png": "fox", "fox/a.png": "fox", "seal/bare": "seal"}
    assert [bytes_of(Path(name, path)) for path in read(name)] == [png(0), png(1), png(2)]
    assert "several files called fox/a.png" in caplog.text


def parquet(path, images):
    rows = [{"image": {"bytes": content, "path": name}, "label": label} for name, label, content in images]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.parquet"])
def test_an_archive_in_hugging_faces_cache_is_a_link_to_a_file_without_a_suffix(name, backbone):
    images = images_of(write_images(Path("plain"), CLASSES, 3))
    files = [(f"{image.label}/{image.name}", image.content) for image in images]
    if name == "a.parquet":
        parquet(name, images)
    elif name == "a.zip":
        zipped(name, files)
    else:
        tarred(name, files)
    Path("blobs").mkdir()
    Path(name).rename("blobs/0a1b")
    Path("snapshot").mkdir()
    Path("snapshot", name).symlink_to("../blobs/0a1b")

    run = adapt("plain", f"snapshot/{name}", "run", backbone=backbone, report=False, reject="never")
    assert run.export("sorted") == dict.fromkeys(CLASSES, 3)


def test_train_and_test_files_are_not_merged_without_a_word(caplog):
    Path("data").mkdir()
    for number, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        parquet(f"data/{name}.parquet", [("a.png", "fox", png(number))])
        assert len(read("data")) == number + 1
        assert ("test, train are read as parts of one set" in caplog.text) == (number == 2)


def test_a_webdataset_key_ends_at_the_first_dot():
    files = [("a.left.png", png(0)), ("a.right.png", png(1)), ("a.cls", b"fox")]
    files += [("b.png", png(2)), ("b.mask.png", png(3)), ("b.cls", b"seal"), ("c.1.png", png(4)), ("c.1.cls", b"cat")]
    wanted = {"a.left.png": "fox", "a.right.png": "fox", "b.png": "seal", "b.mask.png": "", "c.1.png": "cat"}
    assert read(tarred("a.tar", files)) == wanted


def test_an_image_in_two_classes_is_learnt_as_neither(backbone):
    source = write_images(Path("a"), CLASSES, 4)
    target = write_images(Path("b"), CLASSES, 3, seed=1)
    quick = "--backbone", backbone
    shutil.copy("a/red/000.png", "a/red/again.png")
    shutil.copy("a/red/001.png", "a/blue/copy.png")
    named = "blue/copy.png (blue) and red/001.png (red)"
    assert named in unida("extract", source, "--out", "a.zarr", *quick).stderr
    assert unida("adapt", "a.zarr", target, "--out", "run", "--no-report").stderr.count(named) == 1
    assert adapt(source, target, "run", backbone=backbone, report=False).stored.record.source.images == 12
    shutil.copytree("a/green", "a/lime")
    assert "Every source image of green, lime" in refusal("adapt", source, target, "--out", "other", *quick)


def test_an_added_source_corrects_the_first(backbone):
    source = write_images(Path("a"), CLASSES, 4)
    target = write_images(Path("b"), CLASSES, 3, seed=1)
    added = table("more.csv", ["path", "label"], [["a/red/000.png", "blue"]])
    run = adapt(source, target, "run", backbone=backbone, report=False, add_source=added)
    assert sorted(run.stored.remembered().source.labels) == ["blue"] * 5 + ["green"] * 4 + ["red"] * 3
