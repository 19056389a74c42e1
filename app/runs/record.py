"""What run.json holds. A default is what a run says that is unfinished, or has no such thing."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

from ..answers.lineage import Ancestor
from ..extract.stores.provenance import Provenance
from ..system.files import write_json
from ..system.run_files import FORMAT_VERSION, RECORD


@dataclass(frozen=True, kw_only=True)
class DomainRecord:
    """A run's source or its target. A source may be made of several `domains`."""

    domains: list[str]  # As they were typed.
    absolute: list[str]  # The same, as whole paths.
    root: str | None
    folders: list[str]  # Where a new image would become part of the domain.
    images: int
    views: int | None
    skipped: list[dict[str, str]]
    account: list[str] = field(default_factory=list)  # Of the files in its folders, if any were left out.

    def moved_to(self, root: str) -> "DomainRecord":
        def moved(places: list[str]) -> list[str]:
            return [root if place == self.root else place for place in places]

        return replace(self, root=root, absolute=moved(self.absolute), folders=moved(self.folders))


@dataclass(frozen=True, kw_only=True)
class CheckedRecord:
    """Of the `audited` images, so many were `right`. `sure` counts the predictions that meet the `precision`."""

    images: int
    in_new_classes: int
    audited: int
    right: int
    interval: list[float] | None
    precision: float | None
    sure: int | None
    covers: bool = True  # Whether the audit was drawn from this run's target.
    remembered: int = 0  # Answers about earlier runs' images.
    corrected: int = 0  # Answers that a later one has replaced.
    yielded: int = 0  # Answers of "unknown" that gave way to a later class.
    left_audit: int = 0  # Answers of the audit that now count only as labels.


@dataclass(frozen=True, kw_only=True)
class Changes:
    """Since the `parent`. `shares` has each class's share of the target then and now, and last that of the unknowns.

    Of the `earlier` images that were remembered, so many `flipped`. Of the parent's `answers`, so many are
    `contradicted` by what this run says of their images where it does not look them up.
    """

    parent: str
    same_images: bool
    new_classes: list[str]
    shares: dict[str, list[float]]
    new_groups: list[int]
    earlier: int
    flipped: int
    answers: int
    contradicted: int
    same_head: bool = False  # Whether the method was not fitted again.
    kept_by_serve: bool = False  # Whether the images are only the doubtful ones, so that their shares say nothing.
    flips: list[dict[str, str]] = field(default_factory=list)  # Some that flipped: their file, digest, then and now.
    relabelled: int = 0  # The rows of flipped.csv, which also has the answers that changed and the merged images.
    images: list[int] = field(default_factory=list)  # Of the target then and now.


class GroupName(TypedDict):
    words: list[str]
    guess: bool


class GroupNote(GroupName):
    """A dictionary, since `run.groups` hands it to users. `names` are the attribute table's spare rows that fit."""

    group: int
    images: int
    has: list[str]
    lacks: list[str]
    names: list[str]


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """It holds no times, so that equal runs give equal files."""

    format_version: int = FORMAT_VERSION
    identity: str
    method: str
    method_version: str
    recipe: str
    end_to_end: bool
    settings: dict[str, Any]
    split: str | None
    classes: list[str]
    new_classes: list[str]
    attributes: list[str] | None
    source: DomainRecord
    target: DomainRecord
    features: Provenance | None
    backbone_choice: str | None = None
    architecture: dict[str, Any] | None = None  # Of a tuned backbone.
    processes: int | None = None
    device: str
    versions: dict[str, str]

    finished: bool = False
    search: list[str] = field(default_factory=list)
    cut: float | None = None  # The threshold.
    unknown_images: int = 0
    unknown_share: float = 0.0
    unknown_range: list[float] | None = None
    unknown_score_quantiles: list[float] = field(default_factory=list)
    absent_classes: list[str] = field(default_factory=list)
    groups: list[GroupNote] = field(default_factory=list)
    checked: CheckedRecord | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What else the terminal warned of while it was made.
    head_findings: dict[str, Any] | None = None  # Before any answer, for an update that keeps the head.
    changes: Changes | None = None
    lineage: list[Ancestor] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    oracle_curve: list[dict[str, float]] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # Each one's checksum.

    @property
    def class_names(self) -> list[str]:
        """The source's classes, and then those that answers brought."""
        return [*self.classes, *self.new_classes]

    @property
    def group_names(self) -> dict[int, str]:
        return {note["group"]: note["words"][0] for note in self.groups if note["words"]}

    def write(self, run: Path) -> None:
        saved = asdict(self)
        saved["features"] = self.features.to_json() if self.features else None
        write_json(run / RECORD, saved)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "RunRecord":
        """Keys that a user has added are passed over."""
        values = {name: value for name, value in saved.items() if name in cls.__dataclass_fields__}
        values["source"] = DomainRecord(**saved["source"])
        values["target"] = DomainRecord(**saved["target"])
        values["features"] = Provenance.from_json(saved["features"])
        values["checked"] = CheckedRecord(**saved["checked"]) if saved["checked"] else None
        values["changes"] = Changes(**saved["changes"]) if saved["changes"] else None
        values["lineage"] = [Ancestor(**ancestor) for ancestor in saved["lineage"]]
        return cls(**values)
