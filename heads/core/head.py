"""What a method must provide, and how its scores are taken so that no image's depend on its company."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor

from ...retrieval.search import Search
from .errors import MethodError
from .features import Features, Task
from .findings import Findings
from .scores import Scores
from .settings import Settings
from .source_code import source_digest
from .training import Monitor

S = TypeVar("S", bound=Settings)
SCORED_TOGETHER = 256


class Head(ABC, Generic[S]):
    """A method. Subclass it, and give it a `Settings` dataclass. docs/own-methods.md shows how."""

    name: ClassVar[str]
    version: ClassVar[int] = 1  # Raised whenever equal settings stop giving equal results.
    Settings: ClassVar[type[Any]] = Settings
    views_wanted: ClassVar[int] = 1
    second_view: ClassVar[bool] = False  # Whether its batches are to hold another view of each image.
    needs_attributes: ClassVar[bool] = False
    reads_words: ClassVar[bool] = False  # Whether it uses `Task.words`, where the backbone reads text.
    needs_words: ClassVar[bool] = False
    paper_protocol: ClassVar[str | None] = None  # Whose weights and preprocessing `--recipe paper` brings with it.
    stacks: ClassVar[bool] = False  # Whether `fit_stack` is quicker than one `fit` after another.
    _source_digest: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.is_built_in():
            return
        # Taken now, so that it describes the code that runs even if the file is edited meanwhile.
        cls._source_digest = source_digest(cls)
        cls.name = vars(cls).get("name", cls.__name__)
        cls.stacks = vars(cls).get("stacks", False)  # A stack would go round an overridden `fit`.

    def __init__(self, settings: S, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        self.search = Search(settings.search_backend, settings.search, device)
        self.threshold = 0.5
        self.findings = Findings()

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("unida.")

    @property
    def learns_from_the_target(self) -> bool:
        return True

    @classmethod
    def reads_middle(cls, settings: Any) -> bool:
        """Whether its features are to end with the backbone's middle ones, where there are any."""
        return False

    @abstractmethod
    def fit(self, task: Task, monitor: Monitor) -> Scores:
        """Learn, set `threshold`, and return the target's scores, which are those that `score` would give."""

    @abstractmethod
    def score(self, features: Tensor) -> Scores:
        """Score (images, dimension) plain views. No row may depend on another."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """Everything that `score` needs, apart from the settings."""

    @abstractmethod
    def load_state(self, state: dict[str, Tensor]) -> None:
        """Undo `state`."""

    @classmethod
    def fit_stack(cls, heads: Sequence[Self], task: Task, monitor: Monitor) -> Sequence[Scores | Exception]:
        """Fit heads whose settings have the same `stack_key`. A run that fails alone gives its error."""
        return [head.fit(task.of_run(run), monitor) for run, head in enumerate(heads)]

    def threshold_for(self, unknown_score: Tensor) -> float:
        """The threshold for a whole target, of which the head was fitted on a sample."""
        return self.threshold

    def embed_source(self, features: Tensor) -> Tensor:
        """Source images in the space of `Scores.embedding`."""
        return self.score(features).embedding

    def decisions(self, features: Tensor) -> dict[str, Tensor]:
        """The differentiable logits behind the closed-set and open-set decisions, (images,) each, for Grad-CAM."""
        raise MethodError(f"{self.name} has no gradients to show. Use a run of mlnet, ovanet or recovery.")

    def score_all(self, features: Features) -> Scores:
        return Scores.gather(self.score_parts(features), features.rows)

    def score_parts(self, features: Features) -> Iterator[tuple[Tensor, Scores]]:
        """Row numbers and their scores, a few at a time."""
        return ((rows, self.score_block(block)) for rows, block in small_blocks(features))

    def predict_all(self, features: Features) -> tuple[Tensor, Tensor]:
        """Each image's class or -1, by the head's own threshold, and its closest class."""
        scores = self.score_all(features)
        return scores.prediction(self.threshold), scores.closest

    def score_block(self, block: Tensor) -> Scores:
        return in_one_shape(lambda rows: self.sound(self.score(rows), len(rows)), block)

    def sound(self, scores: Scores, images: int, classes: int | None = None) -> Scores:
        """The scores, unless a method of one's own has broken a rule in them."""
        if self.is_built_in():
            return scores
        if not isinstance(scores, Scores):
            raise MethodError(f"{self.name} must return unida.Scores, and not {type(scores).__name__}. Fix the method.")
        if rule := scores.broken_rule(images, classes):
            raise MethodError(f"{self.name} broke a rule: {rule}. Fix the method.")
        return scores


def version_of(method: type[Head]) -> str:
    """A built-in method's number. For any other: that of the method that it extends, and a hash of its source code."""
    sources = [digest for base in method.__mro__ if (digest := vars(base).get("_source_digest"))]
    if not sources:
        return str(method.version)
    built_in = next(base for base in method.__mro__ if issubclass(base, Head) and "_source_digest" not in vars(base))
    return f"{built_in.version}+{hashlib.sha256(' '.join(sources).encode()).hexdigest()[:12]}"


def small_blocks(features: Features) -> Iterator[tuple[Tensor, Tensor]]:
    """Row numbers and their plain views, a few at a time."""
    for numbers, block in features.blocks():
        yield from zip(numbers.split(SCORED_TOGETHER), block[:, 0].split(SCORED_TOGETHER), strict=True)


def in_one_shape(row_wise: Callable[..., Any], *blocks: Tensor) -> Any:
    """Fill small blocks up. One shape means one set of kernels, so not even rounding depends on an image's company."""
    lacking = SCORED_TOGETHER - len(blocks[0])
    filled = (torch.cat([block, block[:1].expand(lacking, -1)]) for block in blocks)
    with torch.no_grad():
        return row_wise(*filled)[: len(blocks[0])]
