"""What made a set of features, and whether two sets may be used together."""

from dataclasses import asdict, dataclass
from typing import Any

from .errors import InputError
from .preprocessing import Preprocessing


@dataclass(frozen=True)
class Provenance:
    """`weights` is the file's SHA-256. `weights_file` is kept only for weights that the user supplied."""

    backbone: str
    weights: str
    preprocessing: Preprocessing
    precision: str
    weights_file: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any] | None) -> "Provenance | None":
        if saved is None:
            return None
        return cls(**{**saved, "preprocessing": Preprocessing.from_json(saved["preprocessing"])})

    def same_features(self, other: "Provenance | None") -> bool:
        """Whether `other` gives the same numbers, whatever its backbone is called."""
        mine = (self.weights, self.preprocessing, self.precision)
        return other is not None and mine == (other.weights, other.preprocessing, other.precision)


def require_compatible(name: str, provenance: Provenance | None, other_name: str, other: Provenance | None) -> None:
    """Refuse features from different weights or preprocessing. Imported features have the provenance None."""
    if provenance is None or other is None:
        if provenance is not other:
            imported, extracted = (name, other_name) if provenance is None else (other_name, name)
            raise InputError(
                f"{imported} holds imported features of unknown origin, but those of {extracted} come from images. "
                "Import both, or extract both."
            )
    elif provenance.weights != other.weights:
        ours, theirs = provenance.backbone, other.backbone
        if ours == theirs:
            ours, theirs = f"{ours} (weights {provenance.weights[:8]})", f"{theirs} (weights {other.weights[:8]})"
        raise InputError(
            f"{name} holds {ours} features, but {other_name} holds {theirs} ones. "
            "Extract both with the same --backbone."
        )
    elif provenance.preprocessing != other.preprocessing:
        raise InputError(
            f"{name} was preprocessed with '{provenance.preprocessing}', but {other_name} with "
            f"'{other.preprocessing}'. Extract both with the same --preprocessing and --image-size."
        )
    elif (provenance.precision == "int8") != (other.precision == "int8"):
        raise InputError(
            f"{name} holds {provenance.precision} features, but {other_name} holds {other.precision} ones. "
            "Extract both with --fast, which is --precision int8, or neither."
        )
