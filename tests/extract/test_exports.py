"""Each form in which a labelling tool or a library hands over images gives what the class folders give."""

import io
import json
import shutil
import unicodedata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import pyarrow
import pyarrow.parquet
import pytest
from exports import CLASSES, coco, cvat_xml, images_of, json_file, table, tarred, task, write_flat, zipped
from PIL import Image
from samples import refusal, rows_of, unida, write_images

from unida import InputError, adapt
from unida.domains.opening import find_domain
from unida.extract.files import archives

WRITERS = {}


def writer(function):
    """Registers a function that writes `Shot`s in one form, and returns what a user would give as the domain."""
    WRITERS[function.__name__] = function
    return function


@writer
def zip_of_folders(images):
    files = [(f"set/{label}/{name}", content) for name, label, content in images]
    return zipped("a.zip", [("__MACOSX/set/red/._a.png", b"x"), *files])


@writer
def tar_of_folders(images):
    return tarred("a.tar", [(f"./{label}/{name}", content) for name, label, content in images])


@writer
def compressed_tar(images):
    return tarred("a.tar.gz", [(f"{label}/{name}", content) for name, label, content in images])


@writer
def webdataset_folder(images):
    Path("shards").mkdir()
    for shard in range(2):
        files = []
        for name, label, content in images[shard::2]:
            files += [(name, content), (f"{Path(name).stem}.cls", label.encode())]
        tarred(f"shards/part-{shard:03}.tar", files)
    return "shards"


@writer
def webdataset_pattern(images):
    return webdataset_folder(images) + "/part-{000..001}.tar"


@writer
def hugging_face_folder(images):
    write_flat(images[:9], "set/batch0")
    write_flat(images[9:], "set/batch1")
    rows = ({"file_name": f"batch{int(n > 8)}/{name}", "label": label} for n, (name, label, _) in enumerate(images))
    Path("set/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "set"


@writer
def parquet(images):
    columns = {"image": [{"bytes": content, "path": None} for *_, content in images]}
    columns["label"] = [CLASSES.index(label) for _, label, _ in images]
    features = {"info": {"features": {"label": {"names": CLASSES, "_type": "ClassLabel"}}}}
    whole = pyarrow.table(columns, metadata={"huggingface": json.dumps(features)})
    pyarrow.parquet.write_table(whole, "train.parquet", row_group_size=5)
    return "train.parquet"


@writer
def label_studio_json(images):
    write_flat(images, "photos")
    tasks = [task(f"/data/local-files/?d=home/photos/{quote(name)}", [label], [label]) for name, label, _ in images]
    return json_file("a.json", tasks)


@writer
def label_studio_min_of_uploads(images):
    write_flat(images, "photos")
    records = []
    for name, label, _ in images:
        address = "/data/upload/3/0a1b2c3d-" + name.replace(" ", "_")
        records.append({"image": address, "id": 1, "animal": label})
    return json_file("a.json", records)


@writer
def label_studio_csv(images):
    write_flat(images, "media/upload/3", lambda name: f"0a1b2c3d-{name}")
    rows = ([1, label, f"/data/upload/3/0a1b2c3d-{quote(name)}", 2.5] for name, label, _ in images)
    return table("a.csv", ["annotator", "choice", "image", "lead_time"], rows)


@writer
def label_studio_taxonomy(images):
    write_flat(images, "photos")
    tasks = [task(f"/data/local-files/?d=photos/{quote(name)}", []) for name, *_ in images]
    for one, (_, label, _) in zip(tasks, images, strict=True):
        value = {"taxonomy": [["colour"], ["colour", "plain", label]]}
        one["annotations"][0]["result"] = [{"type": "taxonomy", "from_name": "kind", "value": value}]
    return json_file("a.json", tasks)


@writer
def coop_split(images):
    write_flat(images, "set/jpg")
    entries = [[name, CLASSES.index(label), label] for name, label, _ in images]
    return json_file("set/split_zhou_Set.json", {"train": entries[::2], "val": [], "test": entries[1::2]})


@writer
def text_table_beside_the_images(images):
    write_flat(images, "set")
    Path("set/labels.txt").write_text("".join(f"{name}\t{label}\n" for name, label, _ in images))
    return "set"


@writer
def cvat_tags(images):
    write_flat(images, "images")
    write_flat(images, "others")
    Path("a.xml").write_text(cvat_xml(images))
    return "a.xml"


@writer
def cvat_zip(images):
    files = [(f"images/{name}", content) for name, _, content in images]
    return zipped("a.zip", [("annotations.xml", cvat_xml(images)), *files])


@writer
def cvat_folders(images):
    files = [(f"{label}/{name}", content) for name, label, content in images]
    return zipped("a.zip", [("no_label/a.png", images[0].content), *files])


@writer
def fiftyone(images):
    write_flat(images, "set/data")
    numbers = {Path(name).stem: CLASSES.index(label) for name, label, _ in images}
    json_file("set/labels.json", {"classes": CLASSES, "labels": numbers})
    return "set"


@writer
def roboflow(images):
    write_flat(images, "train")
    rows = ([name, *(int(label == own) for own in [*CLASSES, ""])] for name, label, _ in images)
    return table("train/_classes.csv", ["filename", *CLASSES, "Unlabeled"], rows)


@writer
def kaggle(images):
    write_flat(images, "train")
    write_flat(images, "test")
    return table("train_labels.csv", ["id", "breed"], ([Path(name).stem, label] for name, label, _ in images))


@writer
def accents(images):
    write_flat(images, "photos", lambda name: unicodedata.normalize("NFD", f"été {name}"))
    return table("a.csv", ["path", "label"], ([f"photos/été {name}", label] for name, label, _ in images))


@writer
def coco_labels(images):
    write_flat(images, "images/train")
    notes = [{"id": n, "image_id": n, "category_id": CLASSES.index(label)} for n, (_, label, _) in enumerate(images)]
    return json_file("annotations/train.json", coco([name for name, *_ in images], notes))


@writer
def coco_boxes(images):
    sheet = Image.new("RGB", (50 * len(images), 50))
    notes = []
    for number, (_, label, content) in enumerate(images):
        sheet.paste(Image.open(io.BytesIO(content)), (50 * number + 3, 7))
        box = [50 * number + 3, 7, 40, 36]
        notes.append({"id": 100 + number, "image_id": 0, "category_id": CLASSES.index(label), "bbox": box})
    Path("set").mkdir()
    sheet.save("set/sheet.png")
    return json_file("set/a.json", coco(["sheet.png"], notes))


class Plain(NamedTuple):
    """A source and a target in class folders, and the predictions of a run on them."""

    source: Path
    target: Path
    predictions: list[dict]


@pytest.fixture(scope="module")
def plain(tmp_path_factory, backbone):
    folder = tmp_path_factory.mktemp("plain")
    source = write_images(folder / "a", CLASSES, 5)
    target = write_images(folder / "b", ["red", "blue", "yellow"], 5, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNIDA_CACHE", str(folder / "cache"))
        run = adapt(source, target, folder / "run", backbone=backbone, report=False)
        return Plain(source, target, run.predictions)


@pytest.mark.parametrize("form", WRITERS)
def test_each_form_gives_the_predictions_of_the_class_folders(plain, backbone, form):
    source = WRITERS[form](images_of(plain.source))
    run = adapt(source, plain.target, "run", backbone=backbone, report=False)
    assert run.classes == CLASSES
    assert run.stored.record.source.images == 15
    assert not run.stored.record.source.skipped
    assert run.predictions == [pytest.approx(row, abs=2e-3) for row in plain.predictions]


@pytest.mark.parametrize("form", ["compressed_tar", "coco_boxes"])
def test_a_packed_target_can_be_reported_reviewed_and_exported(plain, backbone, form):
    target = WRITERS[form](images_of(plain.source))
    run = adapt(plain.source, target, "run", backbone=backbone, reject="never")
    assert run.metrics["known_accuracy"] == 100
    assert "no picture" not in (run.path / "report.html").read_text()
    assert run.export("sorted") == dict.fromkeys(CLASSES, 5)
    assert [Image.open(file).size for file in Path("sorted/red").iterdir()] == [(40, 36)] * 5
    assert "not at hand" not in unida("review", "run", "--out", "check.csv").stderr
    ids = [str(100 + number) if form == "coco_boxes" else None for number in range(15)]
    for rows in (run.predictions, run.predict(run.stored.record.target.domains[0], "new.csv")):
        assert [row.get("annotation_id") for row in rows] == ids
    if form == "coco_boxes":
        box = {"file": "sheet.png", "left": "53", "top": "7", "width": "40", "height": "36"}
        assert box.items() <= rows_of("new.csv")[1].items()


def test_an_image_with_no_label_or_several_is_counted_and_named(plain, caplog):
    write_flat(images_of(plain.source)[:5], "photos")
    answers = [[["red"]], [], [["red", "blue"]], [["red"], ["blue"]], [["blue"]]]
    tasks = [task(f"/data/local-files/?d=photos/shot%20{number}.png", *own) for number, own in enumerate(answers)]
    tasks[4]["annotations"][0]["was_cancelled"] = True
    assert find_domain(json_file("a.json", tasks)).labels == ["red", "", "", "", ""]
    assert "2 images no label" in caplog.text
    assert "2 images several labels" in caplog.text
    assert "3.png (red, blue)" in caplog.text


def test_two_columns_of_flags_are_one_hot_unless_one_is_the_label(plain):
    write_flat(images_of(plain.source)[:4], "photos")
    rows = [[f"shot {number}.png", *cells] for number, cells in enumerate([(1, 0), (0, 1), (1, 1), (0, 0)])]
    assert find_domain(table("photos/_classes.csv", ["file", "red", "blue"], rows)).labels == ["red", "blue", "", ""]
    assert find_domain(table("photos/b.csv", ["file", "label", "is_test"], rows[:2])).labels == ["1", "0"]
    assert find_domain(table("photos/c.csv", ["file", "red", "target"], rows[:2])).labels == ["red", "target"]


def test_a_slip_in_a_one_hot_column_is_named_and_loses_no_class(plain):
    rows = Path(roboflow(images_of(plain.source))).read_text()
    Path("train/a.csv").write_text(rows.replace("1,0,0", "1.0E+00,0,0", 1) + "Total,5,5,5,0\n")
    assert find_domain("train/a.csv").labels == sorted(CLASSES * 5)
    Path("train/a.csv").write_text(rows.replace("1,0,0", "#REF!,0,0", 1))
    with pytest.raises(InputError, match="'#REF!' for shot 0.png, blue"):
        find_domain("train/a.csv")


def test_names_that_fit_several_files_or_none_are_never_guessed(plain):
    images = images_of(plain.source)
    listed = table("a.csv", ["id", "label"], ([Path(name).stem, label] for name, label, _ in images))
    with pytest.raises(InputError, match="no file under"):
        find_domain(listed)
    write_flat(images, "one")
    write_flat(images, "other")
    with pytest.raises(InputError, match="could be any of one/shot 0.png, other/shot 0.png"):
        find_domain(listed)
    assert len(find_domain(listed, "other").paths) == 15


@pytest.mark.parametrize(("pack", "archive"), [(zipped, "a.zip"), (tarred, "a.tar")])
@pytest.mark.parametrize("name", ["../a.png", "/a.png", "red/../../a.png", "C:\\a.png"])
def test_an_archive_that_names_a_path_outside_itself_is_refused(pack, archive, name):
    pack(archive, [(name, b"")])
    assert "outside itself" in refusal("extract", archive, "--out", "s")


@pytest.mark.parametrize(("pack", "name"), [(zipped, "a.zip"), (tarred, "a.tgz")])
def test_an_archive_that_expands_too_far_is_refused(pack, name, monkeypatch):
    monkeypatch.setattr(archives, "ANY_GROWTH_BELOW", 1000)
    assert "expands past the limit" in refusal("extract", pack(name, [("red/a.png", bytes(1 << 20))]), "--out", "s")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '[{"data": {', "cut off"),
        ("a.json", '{"weather": 1}', "is in no format that unida reads"),
        ("a.json", '{"images": [1]}', "is not laid out as in the format COCO"),
        ("a.yaml", "photos:\n  - a.png\n", "is in no format that unida reads"),
        ("a.yaml", "names: [a", "is not YAML"),
        ("a.html", '<p>\n<img src="a.png">', "is in no format that unida reads"),
        ("a.xlsx", "PK", "is a spreadsheet. To use the labels in a spreadsheet, save it as 'CSV UTF-8'"),
        ("a.mp4", "", "is a video"),
        ("a.arrow", "", "to_parquet"),
        ("a.txt", "0 0.5 0.5 0.1 0.1", "the YOLO file of just one"),
        ("a.xml", "<annotations><image", "cut off"),
        ("a.xml", '<annotations><image name="a.png"><box/></image></annotations>', "lacks 'xtl'"),
        ("a.parquet", "nothing", "damaged"),
    ],
)
def test_a_broken_export_names_its_fault(name, text, message):
    Path(name).write_text(text)
    assert message in refusal("extract", name, "--out", "s")


def test_a_folder_keeps_its_classes_beside_a_file_of_labels_that_says_nothing(plain, caplog):
    source = Path(shutil.copytree(plain.source, "set"))
    (source / "labels.json").write_text("[1]")
    assert sorted(set(find_domain(source).labels)) == CLASSES
    assert "left out 1 file that may hold labels: labels.json" in caplog.text
