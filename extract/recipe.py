"""What made a set of features, and whether two sets may be used together."""

from dataclasses import asdict, dataclass
from typing import Any

from .errors import InputError
from .preprocessing import Preprocessing


@dataclass(frozen=True)
class Recipe:
    """`weights` is the file's SHA-256. `weights_file` is kept only for weights that the user supplied."""

    backbone: str
    weights: str
    preprocessing: Preprocessing
    precision: str
    weights_file: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any] | None) -> "Recipe | None":
        if saved is None:
            return None
        return cls(**{**saved, "preprocessing": Preprocessing.from_json(saved["preprocessing"])})

    def same_features(self, other: "Recipe | None") -> bool:
        """Whether `other` gives the same numbers, whatever its backbone is called."""
        mine = (self.weights, self.preprocessing, self.precision)
        return other is not None and mine == (other.weights, other.preprocessing, other.precision)


def require_compatible(name: str, recipe: Recipe | None, other_name: str, other: Recipe | None) -> None:
    """Refuse features from different weights or preprocessing. Imported features have the recipe None."""
    if recipe is None or other is None:
        if recipe is not other:
            imported, extracted = (name, other_name) if recipe is None else (other_name, name)
            raise InputError(
                f"{imported} holds imported features of unknown origin, but those of {extracted} come from images. "
                "Import both, or extract both."
            )
    elif recipe.weights != other.weights:
        ours, theirs = recipe.backbone, other.backbone
        if ours == theirs:
            ours, theirs = f"{ours} (weights {recipe.weights[:8]})", f"{theirs} (weights {other.weights[:8]})"
        raise InputError(
            f"{name} holds {ours} features, but {other_name} holds {theirs} ones. "
            "Extract both with the same --backbone."
        )
    elif recipe.preprocessing != other.preprocessing:
        raise InputError(
            f"{name} was preprocessed with '{recipe.preprocessing}', but {other_name} with '{other.preprocessing}'. "
            "Extract both with the same --preprocessing and --image-size."
        )
    elif (recipe.precision == "int8") != (other.precision == "int8"):
        raise InputError(
            f"{name} holds {recipe.precision} features, but {other_name} holds {other.precision} ones. "
            "Extract both with --precision int8, or neither."
        )
