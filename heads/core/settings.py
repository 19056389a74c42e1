"""A method's settings are one frozen dataclass. `--set`, sweep plans, help and saved runs all read it."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from .errors import MethodError

Mode = Literal["cached", "top", "whole"]  # How much of the backbone trains: none of it, its last block, or more.
GROUP_REACH = "The least cosine within a group. A farther unknown is in no group; 0 puts every unknown in one."
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def setting(
    default: Any, help: str, choices: Sequence[str] = (), least: float = 0, most: float = math.inf, stacks: bool = False
) -> Any:
    """Declare a setting. Its type is the default's. Runs that differ only where `stacks` is set can share a stack."""
    rules = {"help": help, "choices": tuple(choices), "least": least, "most": most, "stacks": stacks}
    return dataclasses.field(default=default, metadata=rules)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every method has. Values may be given as text, and are checked on construction."""

    # Changes to the defaults for `--recipe paper`, for that recipe in one mode, and for end-to-end training. None means
    # that the method has no paper, or no gradient steps. A subclass's changes add to those of its bases.
    PAPER: ClassVar[Mapping[str, Any] | None] = None
    PAPER_BY_MODE: ClassVar[Mapping[Mode, Mapping[str, Any]]] = {}
    END_TO_END: ClassVar[Mapping[str, Any] | None] = None

    seed: int = setting(0, "Seeds every random draw.", most=2**32 - 1, stacks=True)
    reject: str = setting("auto", "Which images are unknown: auto, never, or a share such as 0.3.", stacks=True)
    groups: int = setting(0, "The number of groups among the unknowns; 0 estimates it.", most=10_000, stacks=True)
    group_reach: float = setting(0.0, GROUP_REACH, most=1, stacks=True)
    attribute_pull: float = setting(0.8, "How far attributes move to the class's or group's.", most=1, stacks=True)
    attribute_contrast: float = setting(1.5, "How bold the unknowns' attributes are; 0 leaves them.", stacks=True)
    text: bool = setting(True, "With a backbone that reads text: use the classes' names, and name the groups.")
    fit_on: int = setting(0, "The most target images to fit on; 0 is all of up to 200,000, or else 60,000.")
    search: str = setting("auto", "Neighbour graphs: auto is exact up to a size.", ["auto", "exact", "approximate"])
    search_backend: str = setting("auto", "What runs searches and K-means.", ["auto", "faiss", "torch"])

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        object.__setattr__(self, "reject", _checked_reject(self.reject.lower()))

    @classmethod
    def build(cls, method: str, values: Mapping[str, Any], recipe: str | None = None, end_to_end: bool = False) -> Self:
        """The defaults, changed by the mode, then the recipe, then the optimiser, then `values`."""
        values = {cls.spelt(name): value for name, value in values.items()}
        cls._require_known_names(method, values)
        cls._require_support(method, recipe, end_to_end)

        changes: dict[str, Any] = {}
        if end_to_end:
            for base in reversed(cls.__mro__):
                changes |= vars(base).get("END_TO_END") or {}
        if recipe == "paper":
            # The recipe depends on the mode, which depends on the settings, so they are built twice.
            provisional = cls(**(changes | cls.paper("whole") | values))
            changes |= cls.paper(provisional.mode(end_to_end))
        if "optimiser" in values:
            changes |= cls(**(changes | values)).for_its_optimiser()
        return cls(**(changes | values))

    @classmethod
    def _require_known_names(cls, method: str, values: Mapping[str, Any]) -> None:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in values.keys() - set(names):
            if name == "expect_unknown":
                raise MethodError(f"{method} takes no expected share of unknowns. Fix the share with `reject=`.")
            nearest = difflib.get_close_matches(name, names, n=1, cutoff=0)[0]
            raise MethodError(
                f"{method} has no setting '{name}'. The nearest is '{nearest}'; `unida settings {method}` lists all."
            )

    @classmethod
    def _require_support(cls, method: str, recipe: str | None, end_to_end: bool) -> None:
        if recipe not in (None, "default", "paper"):
            raise MethodError(f"There is no recipe '{recipe}'. Use paper, or leave it out.")
        if recipe == "paper" and cls.PAPER is None:
            raise MethodError(
                f"{method} has no paper, so no `recipe='paper'`. Leave that out, or use `method='mlnet'`."
            )
        if end_to_end and cls.END_TO_END is None:
            raise MethodError(f"{method} has no gradient steps, so it cannot run end to end. Use `method='mlnet'`.")

    def for_its_optimiser(self) -> Mapping[str, Any]:
        """The defaults that change when the user names the optimiser."""
        return {}

    @classmethod
    def paper(cls, mode: Mode) -> dict[str, Any]:
        """What `--recipe paper` changes."""
        changes: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            changes |= vars(base).get("PAPER") or {}
            changes |= vars(base).get("PAPER_BY_MODE", {}).get(mode, {})
        if misspelt := changes.keys() - {field.name for field in dataclasses.fields(cls)}:
            raise MethodError(f"{cls.__name__}.PAPER names '{min(misspelt)}', which is not a setting. Correct it.")
        return changes

    def mode(self, end_to_end: bool) -> Mode:
        return "whole" if end_to_end else "cached"

    @staticmethod
    def spelt(name: str) -> str:
        return name.strip().lower().replace("-", "_")

    def stack_key(self) -> tuple[Any, ...]:
        """Equal for runs that can train as one stack."""
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self) if not field.metadata["stacks"])


def _checked(field: dataclasses.Field, given: Any) -> Any:
    """The value of a setting, in the type of its default. It may be `given` as text."""
    kind = type(field.default)
    if kind is bool:
        return _checked_truth(field, given)
    if kind is str:
        return _checked_text(field, given)
    return _checked_number(field, given)


def _checked_truth(field: dataclasses.Field, given: Any) -> bool:
    word = str(given).strip().lower()
    if word not in _TRUTH:
        raise _refusal(field, given, "true or false")
    return _TRUTH[word]


def _checked_text(field: dataclasses.Field, given: Any) -> str:
    choices = field.metadata["choices"]
    text = str(given).strip()
    if not choices:
        return text
    if text.lower() not in choices:
        raise _refusal(field, given, "one of " + ", ".join(choices))
    return text.lower()


def _checked_number(field: dataclasses.Field, given: Any) -> float | int:
    kind: Any = type(field.default)
    least = field.metadata["least"]
    most = field.metadata["most"]
    is_number = isinstance(given, numbers.Real) and not isinstance(given, bool)
    try:
        value = float(given if is_number else str(given).strip())
    except (ValueError, OverflowError):
        value = math.nan

    in_range = math.isfinite(value) and least <= value <= most
    if in_range and (kind is float or value.is_integer()):
        return kind(value)
    noun = "a whole number" if kind is int else "a number"
    limits = f"{least} or more" if most == math.inf else f"{least} to {most}"
    raise _refusal(field, given, f"{noun}, {limits}")


def _refusal(field: dataclasses.Field, given: Any, wanted: str) -> MethodError:
    return MethodError(f"The setting {field.name} cannot be '{given}'. It must be {wanted}.")


def _checked_reject(text: str) -> str:
    if text in ("auto", "never"):
        return text
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise MethodError(f"reject cannot be '{text}'. It must be auto, never, or a share from 0 to 1, such as 0.3.")
    return str(share)
