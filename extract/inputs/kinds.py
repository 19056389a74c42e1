"""The kinds of file that lie among images, and what to do about each that is not read."""

from typing import NamedTuple

from ..files.file_kinds import ARCHIVE_SUFFIXES, RAW_SUFFIXES

# Includes formats that cannot be decoded, so that such files are named as skipped.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".jpe", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".jp2"),
    *(".avif", ".heic", ".heif", ".hif", *RAW_SUFFIXES),
)
LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list", ".tab")
FEATURE_SUFFIXES = (".npz", ".npy", ".safetensors", ".mat", ".pt", ".pth", ".h5", ".hdf5", ".parquet")
_SYSTEM_FILES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"})
_DOCUMENTS = ("readme", "license", "licence", "copyright", "citation")


class Kind(NamedTuple):
    """A kind of file. One with `advice` may hold something that the user means to be read, and gets a warning."""

    noun: str
    plural: str
    advice: str = ""
    suffixes: tuple[str, ...] = ()


LABELS = Kind(
    "file that may hold labels",
    "files that may hold labels",
    "To use labels that unida does not read, write them as a table with the columns path and label.",
    (*LIST_SUFFIXES, ".json", ".jsonl", ".xml", ".yaml", ".yml", ".parquet", ".cls"),
)
SPREADSHEETS = Kind(
    "spreadsheet",
    "spreadsheets",
    "To use the labels in a spreadsheet, save it as 'CSV UTF-8'.",
    (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"),
)
VIDEOS = Kind(
    "video",
    "videos",
    "unida reads only still images. Save frames as files, as with: ffmpeg -i clip.mp4 -vf fps=1 clip-%04d.jpg",
    (".avi", ".mp4", ".mov", ".mkv", ".m4v", ".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".webm", ".asf", ".3gp"),
)
ARROW = Kind(
    "file in Arrow's format",
    "files in Arrow's format",
    "Open the set with Hugging Face's datasets.load_from_disk, save a split with to_parquet, and give that file.",
    (".arrow", ".feather"),
)
OTHER_PICTURES = Kind(
    "picture in a format that is not read",
    "pictures in formats that are not read",
    "Convert such files to PNG, JPEG or TIFF.",
    (".dcm", ".dicom", ".nii", ".nii.gz", ".czi", ".nd2", ".fits", ".exr", ".jxl", ".psd", ".svg", ".tga"),
)
DATABASES = Kind(
    "file of packed records",
    "files of packed records",
    "Write the images in it out as files, with the library that made it.",
    (".tfrecord", ".tfrecords", ".rec", ".mdb", ".lmdb"),
)
ARCHIVES = Kind(
    "archive",
    "archives",
    "Unpack any that holds images to use. A zip or a tar can also be given in place of the folder.",
    ARCHIVE_SUFFIXES,
)
ARRAYS = Kind(
    "file of arrays",
    "files of arrays",
    "If it holds features, make a store of it with `unida import`, and give that.",
    FEATURE_SUFFIXES,
)
OTHERS = Kind("other file", "other files")
_KINDS = (LABELS, SPREADSHEETS, VIDEOS, ARROW, OTHER_PICTURES, DATABASES, ARCHIVES, ARRAYS)
KNOWN_SUFFIXES = tuple(suffix for kind in _KINDS for suffix in kind.suffixes)


def kind_of(name: str) -> Kind:
    """The kind of a file that is no image."""
    name = name.lower()
    if name.startswith(_DOCUMENTS):
        return OTHERS
    return next((kind for kind in _KINDS if name.endswith(kind.suffixes)), OTHERS)


def is_hidden(name: str) -> bool:
    """Whether a file or a folder is hidden, or was left by an operating system or a tool."""
    return name.startswith(".") or name.lower() in _SYSTEM_FILES
