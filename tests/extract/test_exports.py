"""Each form in which a labelling tool or a library hands over images gives what the class folders give."""

import io
import json
import shutil
import unicodedata
from pathlib import Path
from urllib.parse import quote

import pyarrow
import pyarrow.parquet
import pytest
from exports import CLASSES, coco, cvat_xml, flat, images_of, saved, table, tarred, task, zipped
from PIL import Image
from samples import refusal, rows_of, unida, write_images

from unida import InputError, adapt
from unida.domains.opening import find_domain
from unida.extract.files import archives

WRITERS = {}


def writer(function):
    WRITERS[function.__name__] = function
    return function


@writer
def zip_of_folders(images):
    return zipped(
        "a.zip", [("__MACOSX/set/red/._a.png", b"x"), *((f"set/{c}/{n}", content) for n, c, content in images)]
    )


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
        samples = (((name, content), (f"{name[:-4]}.cls", label.encode())) for name, label, content in images[shard::2])
        tarred(f"shards/part-{shard:03}.tar", [file for sample in samples for file in sample])
    return "shards"


@writer
def webdataset_pattern(images):
    return webdataset_folder(images) + "/part-{000..001}.tar"


@writer
def hugging_face_folder(images):
    flat(images[:9], "set/batch0"), flat(images[9:], "set/batch1")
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
    flat(images, "photos")
    return saved("a.json", [task(f"/data/local-files/?d=home/photos/{quote(name)}", [c], [c]) for name, c, _ in images])


@writer
def label_studio_min_of_uploads(images):
    flat(images, "photos")
    rows = ({"image": f"/data/upload/3/0a1b2c3d-{n.replace(' ', '_')}", "id": 1, "animal": c} for n, c, _ in images)
    return saved("a.json", list(rows))


@writer
def label_studio_csv(images):
    flat(images, "media/upload/3", lambda name: f"0a1b2c3d-{name}")
    rows = ([1, label, f"/data/upload/3/0a1b2c3d-{quote(name)}", 2.5] for name, label, _ in images)
    return table("a.csv", ["annotator", "choice", "image", "lead_time"], rows)


@writer
def label_studio_taxonomy(images):
    flat(images, "photos")
    tasks = [task(f"/data/local-files/?d=photos/{quote(name)}", []) for name, *_ in images]
    for one, (_, label, _) in zip(tasks, images, strict=True):
        value = {"taxonomy": [["colour"], ["colour", "plain", label]]}
        one["annotations"][0]["result"] = [{"type": "taxonomy", "from_name": "kind", "value": value}]
    return saved("a.json", tasks)


@writer
def coop_split(images):
    flat(images, "set/jpg")
    entries = [[name, CLASSES.index(label), label] for name, label, _ in images]
    return saved("set/split_zhou_Set.json", {"train": entries[::2], "val": [], "test": entries[1::2]})


@writer
def text_table_beside_the_images(images):
    flat(images, "set")
    Path("set/labels.txt").write_text("".join(f"{name}\t{label}\n" for name, label, _ in images))
    return "set"


@writer
def cvat_tags(images):
    flat(images, "images"), flat(images, "others")
    Path("a.xml").write_text(cvat_xml(images))
    return "a.xml"


@writer
def cvat_zip(images):
    return zipped("a.zip", [("annotations.xml", cvat_xml(images)), *((f"images/{n}", c) for n, _, c in images)])


@writer
def cvat_folders(images):
    return zipped("a.zip", [("no_label/a.png", images[0][2]), *((f"{c}/{n}", content) for n, c, content in images)])


@writer
def fiftyone(images):
    flat(images, "set/data")
    saved("set/labels.json", {"classes": CLASSES, "labels": {n[:-4]: CLASSES.index(c) for n, c, _ in images}})
    return "set"


@writer
def roboflow(images):
    flat(images, "train")
    rows = ([name, *(int(label == own) for own in [*CLASSES, ""])] for name, label, _ in images)
    return table("train/_classes.csv", ["filename", *CLASSES, "Unlabeled"], rows)


@writer
def kaggle(images):
    flat(images, "train"), flat(images, "test")
    return table("train_labels.csv", ["id", "breed"], ([name[:-4], label] for name, label, _ in images))


@writer
def accents(images):
    flat(images, "photos", lambda name: unicodedata.normalize("NFD", f"été {name}"))
    return table("a.csv", ["path", "label"], ([f"photos/été {name}", label] for name, label, _ in images))


@writer
def coco_labels(images):
    flat(images, "images/train")
    notes = [{"id": n, "image_id": n, "category_id": CLASSES.index(label)} for n, (_, label, _) in enumerate(images)]
    return saved("annotations/train.json", coco([name for name, *_ in images], notes))


@writer
def coco_boxes(images):
    sheet, notes = Image.new("RGB", (50 * len(images), 50)), []
    for number, (_, label, content) in enumerate(images):
        sheet.paste(Image.open(io.BytesIO(content)), (50 * number + 3, 7))
        box = [50 * number + 3, 7, 40, 36]
        notes.append({"id": 100 + number, "image_id": 0, "category_id": CLASSES.index(label), "bbox": box})
    Path("set").mkdir()
    sheet.save("set/sheet.png")
    return saved("set/a.json", coco(["sheet.png"], notes))


@pytest.fixture(scope="module")
def plain(tmp_path_factory, backbone):
    folder = tmp_path_factory.mktemp("plain")
    source, target = write_images(folder / "a", CLASSES, 5), write_images(folder / "b", ["red", "blue", "yellow"], 5, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNIDA_CACHE", str(folder / "cache"))
        return source, target, adapt(source, target, folder / "run", backbone=backbone, report=False).predictions


@pytest.mark.parametrize("form", WRITERS)
def test_each_form_gives_the_predictions_of_the_class_folders(plain, backbone, form):
    source, target, wanted = plain
    run = adapt(WRITERS[form](images_of(source)), target, "run", backbone=backbone, report=False)
    assert run.classes == CLASSES
    assert run._record.source.images == 15
    assert not run._record.source.skipped
    assert run.predictions == [pytest.approx(row, abs=2e-3) for row in wanted]


@pytest.mark.parametrize("form", ["compressed_tar", "coco_boxes"])
def test_a_packed_target_can_be_reported_reviewed_and_exported(plain, backbone, form):
    run = adapt(plain[0], WRITERS[form](images_of(plain[0])), "run", backbone=backbone, reject="never")
    assert run.metrics["known_accuracy"] == 100
    assert "no picture" not in (run.path / "report.html").read_text()
    assert run.export("sorted") == dict.fromkeys(CLASSES, 5)
    assert [Image.open(file).size for file in Path("sorted/red").iterdir()] == [(40, 36)] * 5
    assert "not at hand" not in unida("review", "run", "--out", "check.csv").stderr
    ids = [str(100 + number) if form == "coco_boxes" else None for number in range(15)]
    for rows in (run.predictions, run.predict(run._record.target.domains[0], "new.csv")):
        assert [row.get("annotation_id") for row in rows] == ids
    if form == "coco_boxes":
        box = {"file": "sheet.png", "left": "53", "top": "7", "width": "40", "height": "36"}
        assert box.items() <= rows_of("new.csv")[1].items()


def test_an_image_with_no_label_or_several_is_counted_and_named(plain, caplog):
    flat(images_of(plain[0])[:5], "photos")
    answers = [[["red"]], [], [["red", "blue"]], [["red"], ["blue"]], [["blue"]]]
    tasks = [task(f"/data/local-files/?d=photos/shot%20{number}.png", *own) for number, own in enumerate(answers)]
    tasks[4]["annotations"][0]["was_cancelled"] = True
    assert find_domain(saved("a.json", tasks)).labels == ["red", "", "", "", ""]
    assert "2 images no label" in caplog.text
    assert "2 images several labels" in caplog.text
    assert "3.png (red, blue)" in caplog.text
    rows = [[f"shot {number}.png", *cells] for number, cells in enumerate([(1, 0), (0, 1), (1, 1), (0, 0)])]
    assert find_domain(table("photos/_classes.csv", ["file", "red", "blue"], rows)).labels == ["red", "blue", "", ""]
    assert find_domain(table("photos/b.csv", ["file", "label", "is_test"], rows[:2])).labels == ["1", "0"]
    assert find_domain(table("photos/c.csv", ["file", "red", "target"], rows[:2])).labels == ["red", "target"]


def test_a_slip_in_a_one_hot_column_is_named_and_loses_no_class(plain):
    rows = Path(roboflow(images_of(plain[0]))).read_text()
    Path("train/a.csv").write_text(rows.replace("1,0,0", "1.0E+00,0,0", 1) + "Total,5,5,5,0\n")
    assert find_domain("train/a.csv").labels == sorted(CLASSES * 5)
    Path("train/a.csv").write_text(rows.replace("1,0,0", "#REF!,0,0", 1))
    with pytest.raises(InputError, match="'#REF!' for shot 0.png, blue"):
        find_domain("train/a.csv")


def test_names_that_fit_several_files_or_none_are_never_guessed(plain):
    images = images_of(plain[0])
    listed = table("a.csv", ["id", "label"], ([name[:-4], label] for name, label, _ in images))
    with pytest.raises(InputError, match="no file under"):
        find_domain(listed)
    flat(images, "one"), flat(images, "other")
    with pytest.raises(InputError, match="could be any of one/shot 0.png, other/shot 0.png"):
        find_domain(listed)
    assert len(find_domain(listed, "other").paths) == 15


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../a.png", "/a.png", "red/../../a.png", "C:\\a.png"])
def test_an_archive_that_names_a_path_outside_itself_is_refused(pack, name):
    assert "outside itself" in refusal(
        "extract", pack("a.zip" if pack is zipped else "a.tar", [(name, b"")]), "--out", "s"
    )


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
    source = Path(shutil.copytree(plain[0], "set"))
    (source / "labels.json").write_text("[1]")
    assert sorted(set(find_domain(source).labels)) == CLASSES
    assert "left out 1 file that may hold labels: labels.json" in caplog.text
