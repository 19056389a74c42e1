"""Camtrap DP's packages: a table of media, and a table of observations of them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from ...errors import InputError, counted, log, some
from ...files.decoding import is_at_hand
from ...files.tables import read_table
from ..label_choice import LabelChoice
from ..label_file import MAX_LIST_BYTES, LabelFile, Labelling, Row

_Record = Mapping[str, str]  # A row of either table, by its columns' names in lower case.

_MEDIA = "media.csv"
_OBSERVATIONS = "observations.csv"
_PACKAGE_FILES = (_MEDIA, _OBSERVATIONS, "datapackage.json")
_MEDIA_COLUMNS = ("mediaid", "filepath")
_TYPES_WITHOUT_A_SPECIES = ("blank", "human", "vehicle")  # Camtrap DP's other types say that the class is not known.


def recognises(file: LabelFile) -> bool:
    if file.path.name not in _PACKAGE_FILES:
        return False
    media_file = file.path.with_name(_MEDIA)
    if not is_at_hand(media_file) or not is_at_hand(file.path.with_name(_OBSERVATIONS)):
        return False
    try:
        next(read_table(media_file, MAX_LIST_BYTES, _MEDIA_COLUMNS), None)
    except InputError:
        return False
    return True


def read(file: LabelFile, choice: LabelChoice) -> Labelling:
    """An observation is of one medium, or of an event. An image only takes its event's labels if it has none."""
    media_file = file.path.with_name(_MEDIA)
    observations_file = file.path.with_name(_OBSERVATIONS)
    media = dict(read_table(media_file, MAX_LIST_BYTES, _MEDIA_COLUMNS))
    observations = [record for _, record in read_table(observations_file, MAX_LIST_BYTES, ("observationtype",))]
    column = _chosen_column(observations, choice)

    own_labels = defaultdict[str, list[str]](list)
    events = []
    for observation in observations:
        if media_id := observation.get("mediaid"):
            own_labels[media_id] += _labels_of(observation, column)
        else:
            events.append(observation)

    event_labels = defaultdict[str, list[str]](list)
    if events:
        timeline = _Timeline(media.values(), media_file)
        for event in events:
            for media_id in timeline.media_during(event, observations_file):
                event_labels[media_id] += _labels_of(event, column)

    rows = []
    for line, medium in _still_images(media, media_file).items():
        path = medium.get("filepath")
        media_id = medium.get("mediaid")
        if path and media_id:
            rows.append(Row(line, path, own_labels[media_id] or event_labels[media_id]))

    is_chosen = column is not None
    source = f"the observations' {choice.column if is_chosen else 'scientificName'}"
    package = [file.path.with_name(name) for name in _PACKAGE_FILES]
    return Labelling(rows, source, is_chosen, also_read=package)


def _chosen_column(observations: Sequence[_Record], choice: LabelChoice) -> str | None:
    if not observations:
        return None
    return next((name for name in observations[0] if choice.names_column(name)), None)


def _labels_of(observation: _Record, column: str | None) -> list[str]:
    if column is not None:
        label = observation.get(column)
        return [label] if label else []
    if species := observation.get("scientificname"):
        return [species]
    observation_type = observation.get("observationtype", "").lower()
    return [observation_type] if observation_type in _TYPES_WITHOUT_A_SPECIES else []


def _still_images(media: Mapping[int, _Record], media_file: Path) -> dict[int, _Record]:
    stills = {}
    others = []
    for line, medium in media.items():
        media_type = medium.get("filemediatype") or "image"
        if media_type.startswith("image"):
            stills[line] = medium
        else:
            others.append(medium.get("filepath", ""))
    if others:
        log.warning("%s: left out %s of video or sound: %s.", media_file, counted(len(others), "file"), some(others))
    return stills


class _Timeline:
    """The media of each deployment, in the order in which they were taken."""

    def __init__(self, media: Iterable[_Record], file: Path) -> None:
        self._times = defaultdict[str, list[float]](list)
        self._ids = defaultdict[str, list[str]](list)
        for medium in sorted(media, key=lambda medium: _time(medium, "timestamp", file)):
            deployment = medium.get("deploymentid", "")
            self._times[deployment].append(_time(medium, "timestamp", file))
            self._ids[deployment].append(medium["mediaid"])

    def media_during(self, event: _Record, file: Path) -> list[str]:
        """The ids of the media that the event's deployment took from its start to its end."""
        deployment = event.get("deploymentid", "")
        start = bisect_left(self._times[deployment], _time(event, "eventstart", file))
        end = bisect_right(self._times[deployment], _time(event, "eventend", file))
        return self._ids[deployment][start:end]


def _time(record: _Record, column: str, file: Path) -> float:
    cell = record.get(column, "")
    try:
        return datetime.fromisoformat(cell).timestamp()
    except ValueError:
        raise InputError(
            f"{file} has '{cell}' under {column}. Write times as Camtrap DP does: 2024-05-31T18:20:00Z."
        ) from None
