"""A folder's label files in the layouts that tools leave, and when its subfolders win over them."""

import json
import re
from pathlib import Path

import pytest
from exports import coco, json_file, pictures, pictures_in, read, table, voc_xml, write_texts, zip_folder

from unida import InputError
from unida.extract.inputs.formats.registry import FORMATS

# The halves of a picture of 40 by 36 pixels, as YOLO writes them and as the path of a box ends.
LEFT = "0.25 0.5 0.5 1"
RIGHT = "0.75 0.5 0.5 1"
AT_LEFT = "#id=1&xywh=0,0,20,36"
AT_RIGHT = "#id=1&xywh=20,0,20,36"
SPECIES = ["fox", "seal", "tiger"] * 4


def class_folders():
    return pictures_in("set", (f"{name}/{n}.png" for n, name in enumerate(SPECIES)))


def voc(label):
    return voc_xml("any.png", (40, 36), [(label, 0, 0, 20, 36)])


@pytest.mark.parametrize("given", ["set", "set/data.yaml", "set.zip"])
@pytest.mark.parametrize(
    ("layout", "config"),
    [
        ("{kind}/{split}", "path: ../datasets/set\ntrain: images/train\nval: images/val\nnames:\n  0: fox\n  1: no"),
        ("{split}/{kind}", "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnames: ['fox', 'no']"),
        ("{kind}/{split}", "train: [/content/set/images/train]\nval: val.txt\ntest:\nnames: {1: no, 0: fox}"),
        ("{split}", "train: train\nval: C:\\set\\val\nnames:\n- fox\n- no"),
    ],
)
def test_yolo_sets_as_they_come(layout, config, given, caplog):
    def path(kind, split, name):
        return f"{layout.format(kind=kind, split=split)}/{name}"

    train = path("images", "train", "a.png")
    val = path("images", "val", "a.png")
    pictures_in("set", [train, val, path("images", "train", "empty.png")])
    write_texts({"set/data.yaml": config, "set/val.txt": f"./{val}\n"})
    write_texts({"set/" + path("labels", "train", "a.txt"): f"0 {LEFT}\n"})
    write_texts({"set/" + path("labels", "val", "a.txt"): f"1 {RIGHT}"})
    zip_folder("set")

    for use in ("needed", "optional", "none"):
        assert read(given, use) == {train + AT_LEFT: "fox", val + AT_RIGHT: "no"}
    assert re.search("1 image without a box: .*empty.png", caplog.text)
    assert "train, val are read as parts of one set" in caplog.text


def test_a_yaml_file_gives_only_its_own_splits_wherever_it_lies():
    pictures("set/images/day/a.png", "set/images/night/a.png")
    write_texts({"set/labels/day/a.txt": f"0 {LEFT}", "set/labels/night/a.txt": f"0 {RIGHT} 0.9 0.9 2"})
    write_texts({"configs/night.yaml": "path: ../set\ntrain: images/night\nkpt_shape: [1, 3]\nnames: [fox]"})
    assert read("configs/night.yaml") == {f"images/night/a.png{AT_RIGHT}": "fox"}
    write_texts({"set/lost.yaml": "train: images/dusk\nnames: [fox]"})
    with pytest.raises(InputError, match="names images/dusk, which is not under"):
        read("set/lost.yaml")


def test_one_split_finds_its_names_above_it_and_numbers_serve_without_any():
    pictures("set/train/images/a.png")
    write_texts({"set/train/labels/a.txt": f"1 {LEFT}"})
    assert read("set/train") == {f"images/a.png{AT_LEFT}": "1"}
    write_texts({"set/data.yaml": "names: [fox, seal]"})
    assert read("set/train") == {f"images/a.png{AT_LEFT}": "seal"}


@pytest.mark.parametrize(("line", "cause"), [(f"2 {LEFT}", "has no class 2"), (f"0 {LEFT}\n0 1 2", "line 2: '0 1 2'")])
def test_a_broken_file_of_one_image_is_named_and_loses_no_other(line, cause, caplog):
    pictures("set/images/a.png", "set/images/b.png")
    write_texts({"set/obj.names": "fox\nseal", "set/labels/a.txt": f"0 {LEFT}", "set/labels/b.txt": line})
    assert read("set") == {f"images/a.png{AT_LEFT}": "fox"}
    assert re.search(f"left out 1 label file: labels/b.txt.*{cause}", caplog.text)


def test_the_masks_of_a_voc_set_are_neither_images_nor_classes(caplog):
    pictures(
        "set/JPEGImages/a.png", "set/JPEGImages/b.png", "set/SegmentationClass/a.png", "set/SegmentationClass/b.png"
    )
    write_texts({"set/Annotations/a.xml": voc("fox"), "set/ImageSets/Main/all.txt": "a\nb\n"})
    write_texts({"set/Annotations/second.xml": voc("fox").replace("any.png", "b.png")})
    assert read("set", "optional") == {f"JPEGImages/a.png{AT_LEFT}": "fox", f"JPEGImages/b.png{AT_LEFT}": "fox"}
    assert "2 masks: SegmentationClass/a.png" in caplog.text


def test_class_folders_stay_whole_beside_boxes_that_add_no_other_classes(caplog):
    paths = class_folders()
    whole = dict(zip(paths, SPECIES, strict=True))
    for labels in (["animal"] * 12, SPECIES):
        write_texts(
            {f"set/{path.removesuffix('.png')}.xml": voc(label) for path, label in zip(paths, labels, strict=True)}
        )
        assert read("set") == whole
    assert "To classify the 12 boxes in the Pascal VOC files, add `label_column='boxes'`" in caplog.text
    assert read("set", column="boxes") == {path + AT_LEFT: label for path, label in whole.items()}
    write_texts(
        {f"set/{path.removesuffix('.png')}.xml": voc("young" if n < 6 else "old") for n, path in enumerate(paths)}
    )
    with pytest.raises(InputError, match="(?s)label_level=1` gives fox.*'boxes'` gives (young|old)"):
        read("set")
    assert read("set", level=1) == whole


def test_a_few_boxes_do_not_take_the_place_of_a_targets_images(caplog):
    paths = pictures_in("set", (f"{n}.png" for n in range(6)))
    write_texts({"set/0.xml": voc("fox"), "set/1.xml": voc("seal")})
    assert list(read("set", "optional")) == paths
    assert "left out 2 label files: 0.xml, 1.xml" in caplog.text
    assert list(read("set").values()) == ["fox", "seal"]


def test_a_folder_takes_the_boxes_of_its_export_but_not_those_of_a_detector(caplog):
    pictures("set/a.png")
    json_file("set/results.json", [{"file": "a.png", "detections": [{"category": "animal", "bbox": [0, 0, 9, 9]}]}])
    assert read("set", "optional") == {"a.png": ""}
    assert "results.json. To use the format MegaDetector, give the file" in caplog.text
    box = {"id": 1, "image_id": 0, "category_id": 0, "bbox": [0, 0, 20, 36]}
    json_file("set/_annotations.coco.json", coco(["a.png"], [box]))
    assert read("set", "none") == {f"a.png{AT_LEFT}": "blue"}
    assert read("set", "none", boxes=False) == {"a.png": ""}


def test_folders_that_only_divide_the_files_give_way_to_a_list(caplog):
    paths = pictures_in("set", (f"trunk0{n // 6}/{n}.png" for n in range(12)))
    write_texts({"set/image_list.txt": "\n".join(paths)})
    assert set(read("set", "optional").values()) == {""}
    assert "image_list.txt lists the images, so folders such as trunk01 are not" in caplog.text
    assert set(read("set", "optional", level=1).values()) == {"trunk00", "trunk01"}
    write_texts({"set/image_list.txt": "\n".join(map(" ".join, zip(paths, SPECIES, strict=True)))})
    assert read("set", "optional") == dict(zip(paths, SPECIES, strict=True))


@pytest.mark.parametrize(
    "line", ["{path}", "{path} {number}", "{path} {shared}", "{path} {name} {tag}", "f{n}e  {path}"]
)
def test_class_folders_keep_their_names_beside_a_published_list(line, caplog):
    paths = class_folders()
    lines = [
        line.format(path=path, n=n, number=n % 3, shared=min(n % 3, 1), name=SPECIES[n], tag="ab"[n % 2])
        for n, path in enumerate(paths)
    ]
    write_texts({"set/lists/train.txt": "\n".join(lines)})
    assert read("set", "optional") == dict(zip(paths, SPECIES, strict=True))
    assert "left out 1 label file: lists/train.txt. The classes are from the subfolders." in caplog.text


def test_a_table_of_one_classs_folder_does_not_overrule_the_others():
    paths = class_folders()
    table("set/foxes.csv", ["path", "label"], zip(paths[::3], ["red", "grey"] * 2, strict=True))
    assert read("set") == dict(zip(paths, SPECIES, strict=True))


def test_a_few_answers_or_one_class_are_no_labels_of_a_folder():
    paths = pictures_in("set", (f"{n}.png" for n in range(12)))
    table("set/checked.csv", ["path", "label"], zip(paths[:3], SPECIES, strict=False))
    table("set/sample_submission.csv", ["path", "label"], ([path, 0] for path in paths))
    assert set(read("set", "optional").values()) == {""}


def test_kaggles_example_is_never_the_truth():
    pictures("set/train/a.png", "set/train/b.png", "set/test/c.png", "set/test/d.png")
    table("set/train.csv", ["id", "label"], [["a", "fox"], ["b", "seal"]])
    table("set/sample_submission.csv", ["id", "label"], [["c", "fox"], ["d", "seal"]])
    for column in (None, "label"):
        assert list(read("set", "optional", column=column).values()) == ["", "", "fox", "seal"]


@pytest.mark.parametrize("folders", [["images"], ["train-jpg"], ["test_images"], ["JPEGImages", "SegmentationClass"]])
def test_a_folder_that_only_holds_the_images_is_no_class(folders):
    pictures(*(f"set/{folder}/a.png" for folder in folders))
    assert read("set", "optional") == {f"{folders[0]}/a.png": ""}


def test_a_source_in_numbered_parts_is_asked_about_its_table():
    pictures(*(f"set/skin_images_part_{n // 6}/p{n}.png" for n in range(12)))
    table("set/skin.csv", ["image_id", "dx", "age"], ([f"p{n}", name, n] for n, name in enumerate(SPECIES)))
    with pytest.raises(InputError, match="(?s)'dx'` gives fox, seal, tiger.*label_level=1"):
        read("set")


@pytest.mark.parametrize("given", ["set", "set/labels.txt"])
def test_a_table_with_spaces_names_the_images_of_a_subfolder(given):
    pictures("set/images/a.png", "set/images/b.png")
    write_texts({"set/labels.txt": "filename species count\na.png fox 1\nb.png   seal 2\n"})
    assert read(given) == {"images/a.png": "fox", "images/b.png": "seal"}


def test_lists_of_other_images_are_joined_and_rival_ones_are_named(caplog):
    paths = pictures_in("set", (f"{n}.png" for n in range(12)))
    rows = list(zip(paths, SPECIES, strict=True))
    table("set/train.csv", ["path", "label"], rows[:8])
    table("set/val.csv", ["path", "label"], rows[8:])
    assert read("set") == dict(rows)
    assert read("set", "optional") == dict(rows)
    table("set/other.csv", ["path", "label"], zip(paths, "aaaaaabbbbbb", strict=True))
    with pytest.raises(InputError, match="label files that disagree: other.csv, train.csv"):
        read("set")
    assert set(read("set", "optional").values()) == {""}


def test_a_faulty_list_in_a_target_is_named_and_does_not_stop_it(caplog):
    pictures("set/a.png", "set/b.png")
    write_texts({"set/notes.txt": "a.png 3 1\nb.png 4 1\n"})
    assert read("set", "optional") == {"a.png": "", "b.png": ""}
    assert "notes.txt, line 1: '3 1' is more than one value" in caplog.text
    write_texts({"set/notes.txt": "a.png\tfox\tseen twice\nb.png\tfox\tseen twice\n"})
    with pytest.raises(InputError, match="line 1: .* is more than one value"):
        read("set")


@pytest.mark.parametrize(
    ("name", "fix"), [("labels.xlsx", "1 spreadsheet: labels.xlsx"), ("labels.json", "columns path and label")]
)
def test_a_source_without_classes_names_the_file_that_may_have_them(name, fix):
    pictures("set/a.png")
    write_texts({f"set/{name}": "{}"})
    with pytest.raises(InputError, match=f"(?s)has no classes.*{fix}"):
        read("set")


@pytest.mark.parametrize(("name", "fix"), [("data-0.arrow", "to_parquet"), ("a.MP4", "ffmpeg"), ("a.xml", "above")])
def test_a_folder_without_images_says_what_to_do_with_its_files(name, fix):
    write_texts({f"set/{name}": "", "set/state.json": "{}"})
    with pytest.raises(InputError, match=fix):
        read("set")


def labels_of(cells):
    """The labels that are read from a table with these cells in its column `label`."""
    paths = pictures(*(f"{n}.png" for n in range(len(cells))))
    table("a.csv", ["path", "label"], zip(paths, cells, strict=True))
    return list(read("a.csv").values())


@pytest.mark.parametrize("join", [" ".join, "|".join, "; ".join, ",".join, str, json.dumps])
def test_a_combination_of_tags_is_no_class(join, caplog):
    tags = [["haze"], ["haze", "forest"], ["clear", "forest", "river"], ["river"], ["clear", "river"]]
    assert labels_of(list(map(join, tags))) == ["haze", "", "", "river", ""]
    assert "3 images several labels" in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        ["red fox", "red deer", "grey seal", "fox"],
        ["apple", "rotten apple", "pear", "rotten pear"],
        ["white king", "white queen", "black king", "black queen"],
        ["tench, Tinca tinca", "tiger", "tiger shark", "great white shark"],
        ["non demented", "mild demented", "very mild demented", "moderate demented"],
    ],
)
def test_a_name_of_several_words_is_one_class(names):
    assert labels_of(names) == names


def test_two_leaves_of_one_name_stay_two_classes():
    paths = [["bird", "other"], ["mammal", "other"], ["mammal", "fox"]]
    names = pictures("a.png", "b.png", "c.png")
    records = [
        {"image": f"/data/local-files/?d={name}", "kind": [{"taxonomy": [path]}]}
        for name, path in zip(names, paths, strict=True)
    ]
    assert list(read(json_file("a.json", records)).values()) == ["bird / other", "mammal / other", "fox"]


def test_the_manuals_table_has_the_formats_of_the_code():
    manual = Path(__file__).parents[2].joinpath("docs/inputs.md").read_text()
    formats_table = re.search(r"(?s)\| Format \| Suffix \|.*?\n\n", manual)[0]
    _header, _rule, *rows = formats_table.strip().splitlines()
    in_the_manual = {}
    for row in rows:
        name, suffixes, *_ = row.strip("|").split("|")
        in_the_manual[name.strip()] = tuple(re.findall("`(.*?)`", suffixes))
    assert in_the_manual == {format.name: format.suffixes for format in FORMATS}
