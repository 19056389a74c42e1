"""The formats of label files.

To add one, write a module beside this one with two functions:

    def recognises(file: LabelFile) -> bool
    def read(file: LabelFile, choice: LabelChoice) -> Labelling

`read` gives paths, labels and boxes as the file has them. Finding the images, fitting the boxes, and the error for a
missing key or a wrong type are done for it. coop.py is a short example.

Then give it a row in `FORMATS`, and one in the table of docs/inputs.md. A new suffix also goes in `LABELS` of kinds.py.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ...errors import InputError
from ...files.archives import TAR_SUFFIXES
from ..image_finder import NamesNoImages
from ..kinds import KNOWN_SUFFIXES, LIST_SUFFIXES
from ..label_choice import LabelChoice
from ..label_file import LabelFile, Labelling
from . import (
    camtrap_dp,
    coco,
    coop,
    cvat,
    fiftyone,
    label_studio,
    labelme,
    lists,
    megadetector,
    parquet,
    records,
    voc,
    webdataset,
    yolo,
    yolo_set,
)

# What a file of a format is to the folder that holds it.
Role = Literal[
    "many images",  # One file labels many images.
    "per image",  # Each image has a file, and all of them are read together.
    "package",  # It describes the whole folder, whose subfolders are then never classes.
    "only if given",  # It is not read unless the user gives the file itself.
    "shard",  # It holds its images itself.
]


def _own_folder(file: LabelFile) -> Path:
    return file.path.parent


def _folder_of_an_export(file: LabelFile) -> Path:
    folder = file.path.parent
    return folder.parent if folder.name.lower() in ("annotations", "labels") else folder


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[LabelFile], bool]  # It is only asked about files with one of the suffixes.
    reader: Callable[[LabelFile, LabelChoice], Labelling]
    role: Role = "many images"
    default_root: Callable[[LabelFile], Path] = _folder_of_an_export  # Where its images are, if the user does not say.

    def read(self, file: LabelFile, choice: LabelChoice) -> Labelling:
        try:
            labelling = self.reader(file, choice)
        except InputError:  # It is a ValueError too.
            raise
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            fault = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"{file} is not laid out as in the format {self.name} ({fault}). Export it again."
            ) from None

        if not labelling.rows and self.role != "shard":
            raise NamesNoImages(f"{file} names no images. Export it again.")
        if choice.asks_for_boxes and labelling.has_boxes:
            return replace(labelling, chosen=True)
        return labelling


LIST = Format("List or table", LIST_SUFFIXES, lists.recognises, lists.read, default_root=_own_folder)

# The first that recognises a file is its format, so a particular one comes before a general one.
FORMATS = (
    Format("Camtrap DP", (".csv", ".json"), camtrap_dp.recognises, camtrap_dp.read, "package"),
    Format("EcoTaxa", (".tsv",), lists.recognises_ecotaxa, lists.read, "package"),
    Format("Pascal VOC", (".xml",), voc.recognises, voc.read, "per image"),
    Format("YOLO", (".txt",), yolo.recognises, yolo.read, "per image"),
    Format("YOLO set", yolo.YAML_SUFFIXES, yolo_set.recognises, yolo_set.read, "only if given", yolo_set.default_root),
    Format("LabelMe", (".json",), labelme.recognises, labelme.read, "per image"),
    Format("CVAT", (".xml",), cvat.recognises, cvat.read),
    Format("Label Studio", (".json",), label_studio.recognises, label_studio.read),
    Format("MegaDetector", (".json",), megadetector.recognises, megadetector.read, "only if given"),
    Format("COCO", (".json",), coco.recognises, coco.read),
    Format("FiftyOne", (".json",), fiftyone.recognises, fiftyone.read),
    Format("CoOp split", (".json",), coop.recognises, coop.read),
    Format("Records", (".json", ".jsonl", ".parquet"), records.recognises, records.read),
    Format("Parquet with images", (".parquet",), parquet.recognises, parquet.read, "shard"),
    Format("WebDataset", TAR_SUFFIXES, webdataset.recognises, webdataset.read, "shard"),
    LIST,
)


def format_of(file: LabelFile) -> Format | None:
    name = file.path.name.lower()
    if name.endswith(KNOWN_SUFFIXES):
        formats = [format for format in FORMATS if name.endswith(format.suffixes)]
    else:
        formats = [LIST]  # A list may have any suffix, or none.
    return next((format for format in formats if format.recognises(file)), None)
