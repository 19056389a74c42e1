"""The formats of label files. A new one is a row of `FORMATS`, and a row of the table in docs/inputs.md."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ...errors import InputError
from ...files.archives import TAR_SUFFIXES
from ..finding import NamesNoImages
from ..kinds import KNOWN_SUFFIXES, LIST_SUFFIXES
from ..label_choice import LabelChoice
from ..rows import LabelFile, Labelling
from . import camera_traps, json_files, label_studio, lists, records, webdataset, xml_files, yolo

# What a file of a format is to the folder that holds it.
Role = Literal[
    "alone",  # It speaks of many images.
    "per image",  # All such files speak together.
    "package",  # Its subfolders are never classes.
    "if given",  # It is only read if the user gives it.
    "shard",  # It holds its images itself.
]


def _its_folder(file: LabelFile) -> Path:
    folder = file.path.parent
    return folder.parent if folder.name.lower() in ("annotations", "labels") else folder


@dataclass(frozen=True)
class Format:
    """A file of it ends in one of the `suffixes`. If it is given, its images are under its `home`."""

    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[LabelFile], bool]
    to_rows: Callable[[LabelFile, LabelChoice], Labelling]
    role: Role = "alone"
    home: Callable[[LabelFile], Path] = _its_folder

    def read(self, file: LabelFile, choice: LabelChoice) -> Labelling:
        try:
            labelling = self.to_rows(file, choice)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            fault = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"{file} is not laid out as in the format {self.name} ({fault}). Export it again."
            ) from None
        if not labelling.rows and self.role != "shard":
            raise NamesNoImages(f"{file} names no images. Export it again.")
        return replace(labelling, chosen=True) if choice.asks_for_boxes and labelling.has_boxes else labelling


_JSON = (".json",)
LIST = Format("List or table", LIST_SUFFIXES, lists.is_a_list, lists.from_list, home=lambda file: file.path.parent)
# The first that recognises a file is its format.
FORMATS = (
    Format("Camtrap DP", (".csv", ".json"), camera_traps.is_in_a_package, camera_traps.from_camtrap_dp, "package"),
    Format("EcoTaxa", (".tsv",), lambda file: file.path.name.lower().startswith("ecotaxa"), lists.from_list, "package"),
    Format("Pascal VOC", (".xml",), xml_files.is_vocs, xml_files.from_voc, "per image"),
    Format("YOLO", (".txt",), yolo.is_yolos, yolo.from_yolo, "per image"),
    Format("YOLO set", yolo.YAML_SUFFIXES, yolo.is_a_yolo_set, yolo.from_yolo_set, "if given", yolo.folder_of_a_set),
    Format("LabelMe", _JSON, json_files.is_labelmes, json_files.from_labelme, "per image"),
    Format("CVAT", (".xml",), xml_files.is_cvats, xml_files.from_cvat),
    Format("Label Studio", _JSON, label_studio.is_label_studios, label_studio.from_label_studio),
    Format("MegaDetector", _JSON, camera_traps.are_detections, camera_traps.from_megadetector, "if given"),
    Format("COCO", _JSON, json_files.is_cocos, json_files.from_coco),
    Format("FiftyOne", _JSON, json_files.is_fiftyones, json_files.from_fiftyone),
    Format("CoOp split", _JSON, json_files.is_coops, json_files.from_coop),
    Format("Records", (".json", ".jsonl", ".parquet"), records.are_records, records.from_records),
    Format("Parquet with images", (".parquet",), records.holds_images, records.from_parquet, "shard"),
    Format("WebDataset", TAR_SUFFIXES, lambda file: True, webdataset.from_tar, "shard"),
    LIST,
)


def format_of(file: LabelFile) -> Format | None:
    """A list may also have a suffix that says nothing."""
    name = file.path.name.lower()
    formats = [format for format in FORMATS if name.endswith(format.suffixes)]
    if not name.endswith(KNOWN_SUFFIXES):
        formats = [LIST]
    return next((format for format in formats if format.recognises(file)), None)
