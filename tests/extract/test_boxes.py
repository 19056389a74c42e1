"""Each export's boxes give the very pixels that were drawn around, in the file as it is now."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from exports import json_file, read, table, voc_xml
from PIL import ExifTags, Image, ImageOps

from unida import InputError
from unida.extract.files.decoding import content_of

WIDTH = 120
HEIGHT = 80
BOX = 30, 8, 24, 40  # Left, top, width and height.


def scene(scale=1, orientation=1):
    """Write a.png, which is black with a white box. Returns the box's edges in the upright file."""
    left, top, width, height = BOX
    image = Image.new("RGB", (WIDTH, HEIGHT))
    image.paste("white", (left, top, left + width, top + height))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.resize((int(WIDTH * scale), int(HEIGHT * scale)), Image.Resampling.NEAREST).save("a.png", exif=exif)
    return ImageOps.exif_transpose(Image.open("a.png")).getbbox()


def coco(box=BOX, size=(WIDTH, HEIGHT)):
    image = {"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}
    note = {"id": 7, "image_id": 1, "category_id": 1, "bbox": list(box)}
    return json_file("a.json", {"images": [image], "annotations": [note], "categories": [{"id": 1, "name": "fox"}]})


def rectangle(box=BOX, rotation=0):
    shares = (100 * value / side for value, side in zip(box, (WIDTH, HEIGHT) * 2, strict=True))
    return dict(zip(("x", "y", "width", "height"), shares, strict=True)) | {"rotation": rotation}


SHOWN = {"original_width": WIDTH, "original_height": HEIGHT}


def tasks(*results):
    return json_file(
        "a.json", [{"data": {"image": "/data/upload/1/0a1b2c3d-a.png"}, "annotations": [{"result": results}]}]
    )


def result(kind="rectanglelabels", question="label", value=None):
    value = (rectangle() if value is None else value) | {kind: ["fox"]}
    return {"id": "r1", "type": kind, "from_name": question, "value": value, **SHOWN}


def label_studio():
    return tasks(result())


def label_studio_per_region():
    return tasks(result("rectangle", "box"), result("choices", "kind"))


def label_studio_min():
    value = rectangle() | SHOWN | {"rectanglelabels": ["fox"]}
    return json_file("a.json", [{"image": "/data/upload/1/0a1b2c3d-a.png", "annotation_id": 1, "label": [value]}])


def label_studio_csv():
    (row,) = json.loads(Path(label_studio_min()).read_text())
    return table("a.csv", list(row), [[row["image"], 1, json.dumps(row["label"])]])


def megadetector(classified=True, **info):
    shares = [round(value / side, 4) for value, side in zip(BOX, (WIDTH, HEIGHT) * 2, strict=True)]
    doubtful = {"category": "1", "conf": 0.05, "bbox": [0, 0, 1, 1]}
    confident = {"category": "1", "conf": 0.6, "bbox": shares}
    if classified:
        confident["classifications"] = [["4", 0.8], ["5", 0.1]]
    detections = [doubtful, confident]
    images = [{"file": "a.png", "detections": detections}, {"file": "b.png", "failure": "unread", "detections": None}]
    names = {"detection_categories": {"1": "animal"}, "classification_categories": {"4": "fox", "5": "cat"}}
    return json_file("a.json", {"info": {"detector": "md_v5a.0.0.pt"} | info, "images": images, **names})


def label_studio_polygon():
    return tasks(result("polygonlabels", value={"points": [[25, 10], [45, 30], [30, 60]]}))


def voc():
    Path("Annotations").mkdir()
    Path("Annotations/a.xml").write_text(voc_xml("renamed.png", (WIDTH, HEIGHT), [("fox", 30, 8, 54, 48)]))
    return "."


def yolo(line="1 0.35 0.35 0.2 0.5"):
    Path("a.txt").write_text(line)
    Path("classes.txt").write_text("cat\nfox\n")
    return "."


def yolo_polygon():
    return yolo("1 0.25 0.1 0.45 0.3 0.3 0.6")


def fiftyone(label=1):
    detection = {"label": label, "bounding_box": [0.25, 0.1, 0.2, 0.5], "confidence": None}
    return json_file("labels.json", {"classes": ["cat", "fox"], "labels": {"a": [detection]}})


def labelme():
    shape = {"label": "fox", "points": [[54, 48], [30, 8]], "shape_type": "rectangle"}
    json_file("a.json", {"shapes": [shape], "imagePath": "..\\a.png", "imageWidth": WIDTH, "imageHeight": HEIGHT})
    return "."


def assert_is_the_box(export, edges):
    ((path, label),) = read(export).items()
    left, top, right, bottom = edges
    assert label == "fox"
    assert path.endswith(f"&xywh={left},{top},{right - left},{bottom - top}")
    crop = Image.open(io.BytesIO(content_of(Path(path))))
    assert np.asarray(crop).min() == 255


@pytest.mark.parametrize("scale", [1, 0.5, 2])
@pytest.mark.parametrize(
    "export",
    [
        *(coco, megadetector, voc, yolo, yolo_polygon, fiftyone, labelme),
        *(label_studio, label_studio_per_region, label_studio_min, label_studio_csv, label_studio_polygon),
    ],
)
def test_a_box_is_scaled_to_its_file(export, scale):
    assert_is_the_box(export(), scene(scale=scale))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_box_is_turned_with_its_file_unless_it_was_drawn_upright(orientation):
    edges = scene(scale=0.5, orientation=orientation)
    assert_is_the_box(coco(), edges)

    left, top, right, bottom = (2 * edge for edge in edges)
    drawn_upright = coco(box=(left, top, right - left, bottom - top), size=(HEIGHT, WIDTH))
    assert_is_the_box(drawn_upright, edges)


def test_a_file_that_was_turned_without_a_trace_is_refused():
    scene()
    with pytest.raises(InputError, match="the other way round"):
        read(coco(size=(HEIGHT, WIDTH)))


def test_a_turned_rectangle_gives_the_box_around_it():
    # A quarter turn about its top left corner swings the long side down, and the short one to the left.
    assert_is_the_box(tasks(result(value=rectangle((54, 8, 40, 24), rotation=90))), scene())


def test_choices_beside_rectangles_are_asked_about(caplog):
    edges = scene()
    export = tasks(result(), result("choices", "quality", {}))
    with pytest.raises(InputError, match="(?s)'label'` gives fox .from boxes.*'quality'"):
        read(export)
    assert read(export, column="quality") == {"a.png": "fox"}
    assert "left out 1 box of another question" in caplog.text
    assert list(read(export, column="label")) == ["a.png#id=r1&xywh=30,8,24,40"]
    assert edges == (30, 8, 54, 48)


def test_a_detector_alone_gives_boxes_and_no_classes(caplog):
    scene()
    assert read(megadetector(classified=False), "optional") == {"a.png#id=1&xywh=30,8,24,40": ""}
    assert "1 image without a box: b.png" in caplog.text
    with pytest.raises(InputError, match="'category'` gives animal"):
        read("a.json")
    assert list(read("a.json", column="category").values()) == ["animal"]
    assert len(read(megadetector(detector_metadata={"typical_detection_threshold": 0.01}))) == 2
    assert "1 box with a confidence under 0.2, in a.png" in caplog.text


@pytest.mark.parametrize("detector", ["md_v4.1.0.pb", "megadetector_v3", None])
def test_a_box_of_an_old_or_unnamed_detector_needs_more_confidence(detector):
    scene()
    with pytest.raises(InputError, match="no detection .* of 0.8"):
        read(megadetector(detector=detector))


@pytest.mark.parametrize("label", ["fox", "1", 1.0])
def test_fiftyones_label_is_a_name_or_its_number(label):
    assert_is_the_box(fiftyone(label), scene())


def test_microsofts_list_has_corners_in_pixels():
    scene()
    detection = {"category": "animal", "confidence": 0.15, "bbox": [30.0, 8.0, 54.0, 48.0]}
    export = json_file("a.json", [{"file": "a.png", "detections": [detection]}])
    assert read(export, column="category") == {"a.png#id=0&xywh=30,8,24,40": "animal"}
    assert read(export, "optional") == {"a.png#id=0&xywh=30,8,24,40": ""}


def test_a_detectors_own_categories_are_the_classes():
    results = json.loads(Path(megadetector(classified=False)).read_text())
    results |= {"detection_categories": {"1": "fox", "2": "seal"}, "classification_categories": {}}
    assert_is_the_box(json_file("a.json", results), scene())


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("xmin,ymin,xmax,ymax", "30,8,54,48"),
        ("width,height,X_Min,Y_Min,X_Max,Y_Max", "60,40,15,4,27,24"),
        ("x0,y0,x1,y1", "30,8,54,48"),
        ("x1,y1,x2,y2", "54,48,30,8"),
        ("Roi.X1,Roi.Y1,Roi.X2,Roi.Y2", "30,8,54,48"),
        ("x1,y1,x2,y2,x3,y3,x4,y4", "40,8,54,20,44,48,30,30"),
        ("left,top,right,bottom", "30.2,8.9,53.1,48"),
        ("x,y,w,h", "30,8,24,40"),
        ("BX,BY,Width,Height", "30,8,24,40"),
        ("TL_x,TL_y,BR_x,BR_y", "30,8,54,48"),
        ("bbox_x,bbox_y,bbox_width,bbox_height,image_width,image_height", "60,16,48,80,240,160"),
        ("XMin,XMax,YMin,YMax", "0.25,0.45,0.1,0.6"),
        ("x_center,y_center,width,height", "0.35,0.35,0.2,0.5"),
        ("width,height,bbox", '120,80,"[30.0, 8.0, 24.0, 40.0]"'),
        ("bbox_xyxy", "30 8 54 48"),
    ],
)
def test_a_tables_columns_give_the_box(header, cells):
    Path("a.csv").write_text(f"filename,class,{header}\na.png,fox,{cells}\n")
    assert_is_the_box("a.csv", scene())


def test_retinanets_table_needs_no_header():
    Path("a.csv").write_text("a.png,30,8,54,48,fox\n")
    assert_is_the_box("a.csv", scene())


@pytest.mark.parametrize("more", ["0.91", "0.91 3"])
def test_a_yolo_box_may_have_a_confidence_and_a_track(more):
    assert_is_the_box(yolo(f"1 0.35 0.35 0.2 0.5 {more}"), scene())


@pytest.mark.parametrize(("header", "cells"), [("bbox", "30 8 54 48"), ("bbox-0,bbox-1,bbox-2,bbox-3", "8,30,48,54")])
def test_a_labelled_image_stays_whole_beside_a_box_that_is_not_clear(header, cells, caplog):
    scene()
    Path("a.csv").write_text(f"filename,class,{header}\na.png,fox,{cells}\n")
    assert read("a.csv") == {"a.png": "fox"}
    assert "in 1 row, which are not read" in caplog.text


@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("bbox", "30 8 54 48\na.png,fox,1 1 9 9", "bbox_xyxy for two corners"),
        ("x,y,w,h", "30,8,,40", "line 2: the box .* lacks a number"),
    ],
)
def test_a_tables_box_is_never_guessed(header, cells, cause):
    scene()
    Path("a.csv").write_text(f"filename,class,{header}\na.png,fox,{cells}\n")
    with pytest.raises(InputError, match=cause):
        read("a.csv")


def test_boxes_that_are_not_read_are_counted(caplog):
    scene()
    record = {"file_name": "a.png", "label": "fox", "objects": {"bbox": [[30, 8, 24, 40]], "categories": [0]}}
    assert read(json_file("metadata.jsonl", record)) == {"a.png": "fox"}
    assert "has boxes under objects in 1 row, which are not read" in caplog.text


def test_each_shape_is_a_box_or_is_counted(caplog):
    scene()
    shapes = [
        '<box label="fox" xtl="22" ytl="16" xbr="62" ybr="40" rotation="90"/>',
        '<polygon label="cat" points="1,2;9,4;5,8"/>',
        '<box label="fox" xtl="5" ytl="5" xbr="5" ybr="9"/>',
        '<points label="eye" points="3,3"/>',
    ]
    Path("a.xml").write_text(f'<annotations><image name="a.png">{"".join(shapes)}</image></annotations>')
    assert read("a.xml") == {"a.png#id=1&xywh=30,8,24,40": "fox", "a.png#id=2&xywh=1,2,8,6": "cat"}
    assert "left out 1 box of no size, in a.png" in caplog.text
    assert "left out 1 box of another shape than a rectangle or a polygon, in a.png" in caplog.text
