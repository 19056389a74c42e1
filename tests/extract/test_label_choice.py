"""Labels come from where a format or the user puts them. Where two readings are plausible, the command asks."""

import json
import logging
import shlex
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from exports import CLASSES, json_file, pictures, pictures_in, png, read, table, tarred, zip_folder
from samples import refusal, unida, write_images

from unida import InputError, load
from unida.extract.inputs.label_choice import disagreement

NAMES = [f"p{number}.png" for number in range(12)]
SPECIES = ["fox", "seal", "tiger"] * 4
RIGHT = dict(zip(NAMES, SPECIES, strict=True))
SITES = ["north"] * 6 + ["south"] * 6


def listed(name, **columns):
    """Write a table with these columns, and its images beside it."""
    pictures(*(Path(name).parent / image for image in NAMES))
    return table(name, ["file", *columns], zip(NAMES, *columns.values(), strict=True))


def one_hot(labels, yes=1, no=0):
    return {name: [yes if label == name else no for label in labels] for name in sorted(set(labels))}


def test_disagreement_ignores_names_and_gaps():
    assert disagreement("aabb", "yyxx") == 0
    assert disagreement(["a", "", "b"], ["x", "x", "y"]) == 0
    assert disagreement("aabb", "xyxy") == 0.5
    assert disagreement("abcd", "xxxx") == 0.75


@pytest.mark.parametrize(
    "columns",
    [
        {"Species": SPECIES, **one_hot(SITES, "true", "false")},
        {"class_id": [0, 1, 2] * 4, "class_name": SPECIES},
        {"label": SPECIES, "category": SITES},
        {"class": [""] * 12, "label": SPECIES},
        {**one_hot(SPECIES), "split": ["train", "val"] * 6, "taken": ["2024-05-01", "2024-05-02"] * 6},
        one_hot(SPECIES, True, False),
        one_hot(SPECIES, 1, ""),
    ],
)
def test_a_table_with_one_reading_is_read(columns):
    assert read(listed("a.csv", **columns)) == RIGHT


@pytest.mark.parametrize(
    ("columns", "offers"),
    [
        ({"Tier": SPECIES, **one_hot(SITES, "true", "false")}, ["Tier", "north,south"]),
        ({"y": [0, 1] * 6, "place": [0, 0, 1] * 4}, ["y", "place"]),
        ({"class": ["mammal"] * 11 + ["bird"], "species": SPECIES}, ["class", "species"]),
        ({"kind of animal": SPECIES, "site": SITES}, ["kind of animal", "site"]),
        ({"$(touch b)'s": SPECIES}, ["$(touch b)'s"]),
    ],
)
def test_a_source_with_no_settled_reading_offers_each_and_each_offer_works(columns, offers, backbone):
    shown = refusal("adapt", listed("set/a.csv", **columns), "set", "--out", "run", "--unlabelled")
    options = [shlex.split(line.partition(" gives ")[0]) for line in shown.splitlines()[1:]]
    assert options == [["--label-column", offer] for offer in offers]
    for offer in offers:
        assert list(read("set/a.csv", column=offer).values()) == list(map(str, columns.get(offer, SITES)))


def test_a_target_needs_no_labels_and_nothing_stops_where_none_are_wanted(caplog):
    assert set(read(listed("a.csv", camera=SITES), "optional").values()) == {""}
    assert "`label_column='camera'` gives north, south" in caplog.text
    flags = listed("b.csv", night=[0, 1] * 6, blurred=[0, 0, 1] * 4)
    with pytest.raises(InputError, match="unlabelled=True"):
        read(flags, "optional")
    assert list(read(flags, "none")) == NAMES


def test_timelapse_gives_a_folder_and_flags():
    paths = pictures_in("survey", (f"Cam{camera}/May/IMG_{n}.png" for camera in "AB" for n in range(3)))
    rows = [[f"IMG_{n}.png", f"Cam{camera}\\May", "true", "false", SPECIES[n]] for camera in "AB" for n in range(3)]
    header = ["File", "RelativePath", "animal", "empty", "Species"]
    wanted = dict(zip(paths, SPECIES, strict=False))
    assert read(table("survey/TimelapseData.csv", header, rows)) == wanted
    assert read("survey", column="species") == wanted
    with pytest.raises(InputError, match="(?s)CamA, CamB.*Species.*TimelapseData.csv"):
        read("survey")
    rows[0][2:4] = "false", "true"
    with pytest.raises(InputError, match="animal,empty"):
        read(table("survey/flags.csv", header[:4], [row[:4] for row in rows]))


@pytest.mark.parametrize("given", ["package", "package/media.csv", "package/datapackage.json", "package.zip"])
def test_camtrap_dp_joins_the_observations_of_pictures_and_of_events(given):
    paths = pictures_in("package", (f"media/d{number // 4}/{number}.png" for number in range(6)))
    media = [[f"m{n}", f"d{n // 4}", f"2024-05-01T12:0{n % 4}:00+02:00", path, ""] for n, path in enumerate(paths)]
    table("package/media.csv", ["mediaID", "deploymentID", "timestamp", "filePath", "exifData"], media)
    observations = [
        ["d0", "", "2024-05-01T10:00:00Z", "2024-05-01T10:02:00Z", "animal", "Vulpes vulpes"],
        ["d0", "m1", "", "", "blank", ""],
        ["d1", "m4", "", "", "animal", "Meles meles"],
        ["d1", "m5", "", "", "unclassified", ""],
    ]
    header = ["deploymentID", "mediaID", "eventStart", "eventEnd", "observationType", "scientificName"]
    # A spreadsheet leaves an empty column at the end.
    table("package/observations.csv", [*header, ""], [[*row, ""] for row in observations])
    json_file("package/datapackage.json", {})
    zip_folder("package")
    labels = ["Vulpes vulpes", "blank", "Vulpes vulpes", "", "Meles meles", ""]
    assert read(given) == dict(zip(paths, labels, strict=True))


def test_ecotaxas_samples_are_never_classes_and_its_predictions_are_no_labels():
    def export(status):
        for haul in ("haul1", "haul2"):
            pictures(*(f"export/{haul}/{name}" for name in NAMES[:3]))
            rows = [["[t]"] * 3, *zip(NAMES, status, SPECIES, strict=False)]
            header = ["img_file_name", "object_annotation_status", "object_annotation_category"]
            table(f"export/{haul}/ecotaxa_{haul}.tsv", header, rows)
        return list(read("export").values())

    assert export(["validated", "validated", "predicted"]) == ["fox", "seal", ""] * 2
    assert export(["predicted"] * 3) == [""] * 6


@pytest.mark.parametrize(("present", "absent"), [(1, 0), (1.0, 0.0), ("1,00", "0,00"), ("1E+00", "0E+00")])
def test_a_class_that_open_images_marks_as_absent_is_no_label(present, absent):
    pictures("a.jpg", "b.jpg", "c.jpg")
    verdicts = [("a", "/m/fox", present), ("a", "/m/seal", absent), ("b", "/m/seal", present), ("c", "/m/fox", absent)]
    rows = [(image, "verification", label, confidence) for image, label, confidence in verdicts]
    file = table("labels.csv", ["ImageID", "Source", "LabelName", "Confidence"], rows)
    assert read(file) == {"a.jpg": "/m/fox", "b.jpg": "/m/seal", "c.jpg": ""}


def test_a_label_studio_table_without_answers_has_no_labels():
    header = ["annotation_id", "annotator", "camera", "id", "image", "lead_time"]
    rows = [["", n % 2, SITES[n], n, f"/data/local-files/?d={name}", ""] for n, name in enumerate(pictures(*NAMES))]
    assert set(read(table("a.csv", header, rows), "optional").values()) == {""}


def test_numbers_are_named_after_folders_only_where_those_are_the_same_classes():
    paths = pictures_in("set", (f"{species}/{name}" for name, species in RIGHT.items()))
    for name, numbers, wanted in (
        ("set/a.csv", "012" * 4, SPECIES),
        ("set/a.csv", "011" * 4, "011" * 4),
        ("set/metadata.csv", "012" * 4, "012" * 4),
    ):
        table(name, ["file_name", "label"], zip(paths, numbers, strict=True))
        assert read(name) == dict(zip(paths, wanted, strict=True))
    assert read("set") == read("set/metadata.csv")
    assert read("set", level=1) == dict(zip(paths, SPECIES, strict=True))


@pytest.mark.parametrize("between", ["", "2024-05/"])
def test_names_that_recur_under_stations_are_offered(between):
    paths = [f"{site}/{between}{species}/{name}" for site, (name, species) in zip(SITES, RIGHT.items(), strict=True)]
    pictures_in("survey", paths)
    level = 3 if between else 2
    with pytest.raises(
        InputError, match=f"level=1` gives north, south\n  `label_level={level}` gives fox, seal, tiger"
    ):
        read("survey")
    by_species = dict(zip(paths, SPECIES, strict=True))
    assert read("survey", level=level) == by_species
    assert read("survey", level=-1) == by_species
    assert read("survey", level=1) == dict(zip(paths, SITES, strict=True))


@pytest.mark.parametrize("deeper", [("train", "val"), ("2023", "2024"), ("cam1", "cam2"), ("images", "images")])
def test_deeper_folders_that_can_be_no_classes_belong_to_their_class(deeper):
    paths = pictures_in("set", (f"{SPECIES[n]}/{deeper[n // 6]}/{name}" for n, name in enumerate(NAMES)))
    assert read("set") == dict(zip(paths, SPECIES, strict=True))


def test_any_other_table_is_offered_where_it_contradicts_the_folders():
    paths = pictures_in("set", (f"{site}/{name}" for site, name in zip(SITES, NAMES, strict=True)))
    table("set/notes.csv", ["path", "label"], zip(paths, "AAAAAABBBBBB", strict=True))
    table("set/weather.csv", ["day", "rain"], [[1, 2]])
    assert read("set") == dict(zip(paths, SITES, strict=True))
    table("set/notes.csv", ["path", "label"], zip(paths, SPECIES, strict=True))
    with pytest.raises(InputError, match="gives fox, seal, tiger .from notes.csv"):
        read("set")
    assert read("set", column="label") == dict(zip(paths, SPECIES, strict=True))


def test_json_beside_the_images_of_class_folders_does_not_overrule_them():
    def packed(key, values):
        files = []
        for number, (species, value) in enumerate(zip(SPECIES, values, strict=True)):
            files.append((f"{species}/{number}.json", json.dumps({key: value}).encode()))
            files.append((f"{species}/{number}.png", png(number)))
        return tarred("a.tar", files)

    for key, values in (("label", ["checked"] * 12), ("label", [7, 8, 9] * 4), ("site", SITES)):
        assert sorted(read(packed(key, values)).values()) == sorted(SPECIES)
    with pytest.raises(InputError, match="(?s)fox, seal, tiger.*category.*north, south"):
        read(packed("category", SITES))
    assert sorted(read("a.tar", level=1).values()) == sorted(SPECIES)
    assert list(read("a.tar", column="category").values()) == SITES


def test_a_parquet_files_one_class_label_is_read_and_two_are_offered():
    def parquet_with(**columns):
        features = {name: {"names": sorted(set(values))} for name, values in columns.items()}
        cells = {name: [features[name]["names"].index(cell) for cell in values] for name, values in columns.items()}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        images = [{"bytes": png(number), "path": name} for number, name in enumerate(NAMES)]
        pyarrow.parquet.write_table(pyarrow.table({"image": images, **cells}, metadata=metadata), "a.parquet")
        return "a.parquet"

    assert read(parquet_with(animal=SPECIES)) == RIGHT
    with pytest.raises(InputError, match="(?s)fine_label.*coarse_label"):
        read(parquet_with(fine_label=SPECIES, coarse_label=SITES))
    assert read("a.parquet", column="fine_label") == RIGHT


def test_every_command_takes_the_choice_and_says_where_the_labels_came_from(backbone, caplog):
    for seed, station in enumerate(["survey/A", "survey/B", "later/A", "later/B", "new"]):
        write_images(Path(station), CLASSES, 3, seed)
    said = "3 classes from the folders at level 2: blue, green, red."
    quick = "--backbone", backbone
    level = "--label-level", 2
    assert "--unlabelled" in refusal("extract", "survey", "--out", "s.zarr", *quick)
    unida("extract", "survey", "--out", "s.zarr", *quick, "--unlabelled")
    assert not any(load("s.zarr").labels)
    assert said in unida("extract", "survey", "--out", "s.zarr", *quick, *level).stderr
    shown = unida("adapt", "survey", "new", "--out", "run", "--no-report", "--reject", "never", *quick, *level).stderr
    assert f"survey: {said}" in shown
    assert "new: 3 classes from the folders at level 1" in shown
    assert said in unida("update", "run", "later", "--out", "next", "--no-report", *level).stderr
    assert load("next").metrics["closed_set_accuracy"] == 100
    assert "18 of 18 images with a label are right" in unida("predict", "run", "later", "--out", "a.csv", *level).stderr
    assert "classes" not in unida("predict", "run", "later", "--out", "b.csv").stderr
    assert "has a column Kind" in refusal("adapt", "s.zarr", "new", "--out", "other", "--label-column", "Kind")
    with caplog.at_level(logging.INFO, "unida"):
        read("s.zarr")
    assert "s.zarr: 3 classes from the store" in caplog.text
