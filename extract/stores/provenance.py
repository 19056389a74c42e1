"""What made a set of features, and whether two sets may be used together."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..backbones.preprocessing import Preprocessing
from ..errors import InputError, log

INT8_VERSION = 2  # Raised whenever int8 stops giving the same numbers.


@dataclass(frozen=True)
class Provenance:
    """All that decides the features of an image. A store's manifest calls it the recipe.

    `weights` is the file's SHA-256. `weights_file` is kept only for weights that the user supplied.
    Joined features have their `parts`. Their `weights` is then a digest of all that decides the parts' features.
    """

    backbone: str
    weights: str
    preprocessing: Preprocessing
    precision: str
    weights_file: str | None = None
    parts: tuple["Provenance", ...] = ()
    int8_version: int = INT8_VERSION  # It only counts where the precision is int8.
    revision: str | None = None  # The commit at which the hub has the backbone.

    @classmethod
    def joining(cls, parts: Sequence["Provenance"]) -> "Provenance":
        name = "+".join(dict.fromkeys(part.backbone for part in parts))
        description = json.dumps([[part.weights, part.preprocessing.to_json()] for part in parts])
        digest = hashlib.sha256(description.encode()).hexdigest()
        return cls(name, digest, parts[0].preprocessing, parts[0].precision, parts=tuple(parts))

    @property
    def plain_parts(self) -> list["Provenance"]:
        """The parts that are no negatives. There is one for each backbone, in the order of their features."""
        return [part for part in self.parts or [self] if not part.preprocessing.negative]

    @property
    def refined(self) -> bool:
        return any(part.preprocessing.negative for part in self.parts)

    @property
    def title(self) -> str:
        return f"refined {self.backbone}" if self.refined else self.backbone

    def to_json(self) -> dict[str, Any]:
        saved: dict[str, Any] = {
            "backbone": self.backbone,
            "weights": self.weights,
            "preprocessing": self.preprocessing.to_json(),
            "precision": self.precision,
            "weights_file": self.weights_file,
        }
        if self.precision == "int8":
            saved["int8_version"] = self.int8_version
        if self.revision is not None:
            saved["revision"] = self.revision
        if self.parts:
            saved["parts"] = [part.to_json() for part in self.parts]
        return saved

    @classmethod
    def from_json(cls, saved: dict[str, Any] | None) -> "Provenance | None":
        if saved is None:
            return None
        fields = dict(saved)
        fields["parts"] = tuple(map(cls.from_json, saved.get("parts", ())))
        fields["preprocessing"] = Preprocessing.from_json(saved["preprocessing"])
        return cls(**fields)

    def same_features(self, other: "Provenance | None") -> bool:
        """Whether `other` gives the same numbers, whatever its backbone is called."""
        return other is not None and self.same_recipe(other) and self.int8_version == other.int8_version

    def same_recipe(self, other: "Provenance | None") -> bool:
        """As `same_features`, but another version of int8 will do."""
        return (
            other is not None
            and self.weights == other.weights
            and self.preprocessing == other.preprocessing
            and self.precision == other.precision
        )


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
        ours = provenance.title
        theirs = other.title
        if ours == theirs:
            ours = f"{ours} (weights {provenance.weights[:8]})"
            theirs = f"{theirs} (weights {other.weights[:8]})"
        options = "`backbone=`" if provenance.refined == other.refined else "`backbone=` and `refine=`"
        raise InputError(
            f"{name} holds {ours} features, but {other_name} holds {theirs} ones. Extract both with the same {options}."
        )
    elif provenance.preprocessing != other.preprocessing:
        raise InputError(
            f"{name} was preprocessed with '{provenance.preprocessing}', but {other_name} with "
            f"'{other.preprocessing}'. Extract both with the same `preprocessing=` and `image_size=`. The "
            "backbone's own crop is `preprocessing='backbone'`. A folder that is given beside a store is matched to it."
        )
    elif (provenance.precision == "int8") != (other.precision == "int8"):
        raise InputError(
            f"{name} holds {provenance.precision} features, but {other_name} holds {other.precision} ones. "
            "Extract both with `fast=True`, which is int8, or both with `precision='fp32'`."
        )
    elif provenance.int8_version != other.int8_version:
        rougher, finer = (name, other_name) if provenance.int8_version < other.int8_version else (other_name, name)
        log.warning(
            "%s has int8 features of an earlier version, which are rougher than those of %s. They can be compared, "
            "but it is more accurate to make it again from its images.",
            rougher,
            finer,
        )
