"""What a method must provide, and how its scores are taken so that no image's depend on the rest of its batch."""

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
SCORED_TOGETHER = 256  # The one size of a scored block. A larger one would waste more on a single image.


class Head(ABC, Generic[S]):
    """A method. Subclass it, and give it a `Settings` dataclass. docs/own-methods.md shows how."""

    name: ClassVar[str]
    version: ClassVar[int] = 1  # Raised whenever equal settings stop giving equal results.
    Settings: ClassVar[type[Any]] = Settings
    views_wanted: ClassVar[int] = 1  # How many views of each image are extracted for it.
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
        """Map (images, dimension) features of source images into the space of `Scores.embedding`."""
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
        """Score at most `SCORED_TOGETHER` images."""

        def checked_scores(features: Tensor) -> Scores:
            return self.checked_scores(self.score(features), len(features))

        return in_one_shape(checked_scores, block)

    def checked_scores(self, scores: Scores, images: int, classes: int | None = None) -> Scores:
        """Return the scores, or raise if a method of one's own has broken a rule in them."""
        if self.is_built_in():
            return scores
        if not isinstance(scores, Scores):
            raise MethodError(f"{self.name} must return unida.Scores, and not {type(scores).__name__}. Fix the method.")
        if rule := scores.broken_rule(images, classes):
            raise MethodError(f"{self.name} broke a rule: {rule}. Fix the method.")
        return scores


def version_of(method: type[Head]) -> str:
    """A built-in method's number. For any other: that of the method that it extends, and a hash of its source code."""
    lineage = [base for base in method.__mro__ if issubclass(base, Head)]
    users_classes = [base for base in lineage if "_source_digest" in vars(base)]
    if not users_classes:
        return str(method.version)
    built_in = next(base for base in lineage if base not in users_classes)
    sources = " ".join(base._source_digest for base in users_classes)
    digest = hashlib.sha256(sources.encode()).hexdigest()
    return f"{built_in.version}+{digest[:12]}"


def small_blocks(features: Features) -> Iterator[tuple[Tensor, Tensor]]:
    """Row numbers and their plain views, a few at a time."""
    for numbers, block in features.blocks():
        yield from zip(numbers.split(SCORED_TOGETHER), block[:, 0].split(SCORED_TOGETHER), strict=True)


def in_one_shape(row_wise: Callable[..., Any], *blocks: Tensor) -> Any:
    """Call `row_wise` on blocks that are padded to `SCORED_TOGETHER` rows, and cut the padding off its result.

    One shape means one set of kernels, so not even an image's rounding depends on how many others there are.
    """
    rows = len(blocks[0])
    lacking = SCORED_TOGETHER - rows
    with torch.no_grad():
        padded = [torch.cat([block, block[:1].expand(lacking, -1)]) for block in blocks]
        return row_wise(*padded)[:rows]
