"""Each export's boxes give the very pixels that were drawn around, in the file as it is now."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from exports import read, saved, table
from PIL import Image, ImageOps

from unida import InputError
from unida.extract.files.decoding import content_of

WIDTH, HEIGHT = 120, 80
BOX = 30, 8, 24, 40


def scene(path="a.png", scale=1, orientation=1, box=BOX):
    """Black, with a white box. Returns the box's size as it is shown."""
    image = Image.new("RGB", (WIDTH, HEIGHT))
    image.paste("white", (box[0], box[1], box[0] + box[2], box[1] + box[3]))
    exif = Image.Exif()
    exif[274] = orientation
    image.resize((int(WIDTH * scale), int(HEIGHT * scale)), Image.Resampling.NEAREST).save(path, exif=exif)
    return ImageOps.exif_transpose(Image.open(path)).getbbox()


def coco(box=BOX, size=(WIDTH, HEIGHT)):
    image = {"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}
    note = {"id": 7, "image_id": 1, "category_id": 1, "bbox": list(box)}
    return saved("a.json", {"images": [image], "annotations": [note], "categories": [{"id": 1, "name": "fox"}]})


def rectangle(box=BOX, rotation=0):
    shares = (100 * value / side for value, side in zip(box, (WIDTH, HEIGHT) * 2, strict=True))
    return dict(zip(("x", "y", "width", "height"), shares, strict=True)) | {"rotation": rotation}


SHOWN = {"original_width": WIDTH, "original_height": HEIGHT}


def tasks(*results):
    return saved("a.json", [{"data": {"image": "/data/upload/1/0a1b2c3d-a.png"}, "annotations": [{"result": results}]}])


def result(kind="rectanglelabels", question="label", value=None):
    value = (rectangle() if value is None else value) | {kind: ["fox"]}
    return {"id": "r1", "type": kind, "from_name": question, "value": value, **SHOWN}


def label_studio():
    return tasks(result())


def label_studio_per_region():
    return tasks(result("rectangle", "box"), result("choices", "kind"))


def label_studio_min():
    value = rectangle() | SHOWN | {"rectanglelabels": ["fox"]}
    return saved("a.json", [{"image": "/data/upload/1/0a1b2c3d-a.png", "annotation_id": 1, "label": [value]}])


def label_studio_csv():
    (row,) = json.loads(Path(label_studio_min()).read_text())
    return table("a.csv", list(row), [[row["image"], 1, json.dumps(row["label"])]])


def megadetector(classified=True, **info):
    shares = [round(value / side, 4) for value, side in zip(BOX, (WIDTH, HEIGHT) * 2, strict=True)]
    detections = [{"category": "1", "conf": 0.05, "bbox": [0, 0, 1, 1]}, {"category": "1", "conf": 0.6, "bbox": shares}]
    detections[1] |= {"classifications": [["4", 0.8], ["5", 0.1]]} if classified else {}
    images = [{"file": "a.png", "detections": detections}, {"file": "b.png", "failure": "unread", "detections": None}]
    names = {"detection_categories": {"1": "animal"}, "classification_categories": {"4": "fox", "5": "cat"}}
    return saved("a.json", {"info": info, "images": images, **names})


def assert_is_the_box(export, edges):
    ((path, label),) = read(export).items()
    left, top, right, bottom = edges
    assert label == "fox" and path.endswith(f"&xywh={left},{top},{right - left},{bottom - top}")
    assert np.asarray(Image.open(io.BytesIO(content_of(Path(path))))).min() == 255


@pytest.mark.parametrize("scale", [1, 0.5, 2])
@pytest.mark.parametrize(
    "export", [coco, label_studio, label_studio_per_region, label_studio_min, label_studio_csv, megadetector]
)
def test_a_box_is_scaled_to_its_file(export, scale):
    assert_is_the_box(export(), scene(scale=scale))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_box_is_turned_with_its_file_unless_it_was_drawn_upright(orientation):
    left, top, right, bottom = edges = scene(scale=0.5, orientation=orientation)
    assert_is_the_box(coco(), edges)
    assert_is_the_box(coco((2 * left, 2 * top, 2 * (right - left), 2 * (bottom - top)), (HEIGHT, WIDTH)), edges)


def test_a_file_that_was_turned_without_a_trace_is_refused():
    scene()
    with pytest.raises(InputError, match="the other way round"):
        read(coco(size=(HEIGHT, WIDTH)))


def test_a_turned_rectangle_gives_the_box_around_it():
    # A quarter turn about its top left corner swings the long side down, and the short one to the left.
    assert_is_the_box(tasks(result(value=rectangle((54, 8, 40, 24), rotation=90))), scene())


def test_choices_beside_rectangles_are_asked_about():
    edges = scene()
    export = tasks(result(), result("choices", "quality", {}))
    with pytest.raises(InputError, match="(?s)'label'` gives fox .from boxes.*'quality'"):
        read(export)
    assert read(export, column="quality") == {"a.png": "fox"}
    assert list(read(export, column="label")) == ["a.png#id=r1&xywh=30,8,24,40"] and edges == (30, 8, 54, 48)


def test_a_detector_alone_gives_boxes_and_no_classes(caplog):
    scene()
    assert read(megadetector(classified=False), "optional") == {"a.png#id=1&xywh=30,8,24,40": ""}
    assert "1 image without a box: b.png" in caplog.text
    with pytest.raises(InputError, match="'category'` gives animal"):
        read("a.json")
    assert list(read("a.json", column="category").values()) == ["animal"]
    assert len(read(megadetector(detector_metadata={"typical_detection_threshold": 0.01}))) == 2
    with pytest.raises(InputError, match="no detection .* of 0.8"):
        read(megadetector(detector="md_v4.1.0.pb"))
