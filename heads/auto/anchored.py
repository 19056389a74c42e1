"""What the rules share that place each image among the target's own: the search and the stored state."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from ..core.batching import SCORED_TOGETHER, in_one_shape, small_blocks
from ..core.features import Features
from ..core.head import Head
from ..core.scores import Scores, runner_up
from ..core.training import under
from .neighbour_graph import Placed, Surroundings
from .settings import AutoSettings
from .space import Space
from .warnings import TEMPERATURE

_BLOCK = 2048
_SEARCHED_TOGETHER = 256  # Small blocks.
_STEEPNESS = 3  # A strictness of 0.6 in place of 0.5 asks for about three times the odds.


class AnchoredRule(Head[AutoSettings]):
    space: Space
    surroundings: Surroundings

    @abstractmethod
    def judge(self, images: Placed) -> tuple[Tensor, Tensor]:
        """Each image's (images, classes) scores, and the log-odds that it is of its best class and not unknown."""

    def embedding(self, images: Placed) -> Tensor:
        return images.blend

    def project(self, features: Tensor, of_source: bool = False) -> Tensor:
        return self.space.project(features, of_source)

    @property
    def smoothing(self) -> float:
        return self.settings.smoothing

    def score_target(self, anchor_of: Tensor) -> Scores:
        """The last step of fitting: set the threshold that `strictness` asks for, and score."""
        anchors, strictness = self.surroundings.anchors, self.settings.strictness
        self.threshold = (1 - strictness) ** _STEEPNESS / ((1 - strictness) ** _STEEPNESS + strictness**_STEEPNESS)
        rows = torch.arange(len(anchor_of), device=self.device).split(_BLOCK)
        return Scores.gather(((part, self._scores(anchors[anchor_of[part]])) for part in rows), len(anchor_of))

    def place(self, features: Tensor) -> Placed:
        rows = self.project(features)
        return self._placed(rows, *self._nearest(rows))

    def score(self, features: Tensor) -> Scores:
        return self._scores(self.place(features))

    def score_parts(self, features: Features) -> Iterator[tuple[Tensor, Scores]]:
        """As `score` block by block, but many images are searched at once, which an index does far more quickly."""

        def scored(rows: Tensor, cosines: Tensor, found: Tensor) -> Scores:
            return self._scores(self._placed(rows, cosines, found))

        blocks, size = (
            small_blocks(features),
            (min(features.rows, _SEARCHED_TOGETHER * SCORED_TOGETHER), self.space.compaction.shape[1]),
        )
        held = torch.empty(size, device=self.device)  # Small results that were kept apart would fragment the heap.
        while True:
            numbers: list[torch.Tensor] = []
            count = 0
            for own, block in islice(blocks, _SEARCHED_TOGETHER):
                held[count : count + len(own)] = in_one_shape(self.project, block)
                numbers, count = [*numbers, own], count + len(own)
            if not count:
                return
            tables = held[:count], *self._nearest(held[:count], features.rows)
            for own, *parts in zip(numbers, *(table.split(list(map(len, numbers))) for table in tables), strict=True):
                yield own, in_one_shape(scored, *parts)

    def embed_source(self, features: Tensor) -> Tensor:
        return self.project(features, of_source=True)

    def _placed(self, rows: Tensor, cosines: Tensor, found: Tensor) -> Placed:
        return self.surroundings.place(rows, cosines, found, self.settings, self.smoothing)

    def _nearest(self, rows: Tensor, in_all: int = 0) -> tuple[Tensor, Tensor]:
        anchors = self.surroundings.anchors.own
        found = self.search.among(rows, anchors, self.settings.neighbours, in_all)[1]
        # Worked out again row by row, because a search rounds differently with the number of its queries.
        parts = zip(rows.split(_BLOCK), found.split(_BLOCK), strict=True)
        return torch.cat([(anchors[own] * part[:, None]).sum(2) for part, own in parts]), found

    def _scores(self, images: Placed) -> Scores:
        fits, odds = self.judge(images)
        closest, confidence = fits.argmax(1), (fits / TEMPERATURE).softmax(1).amax(1)
        second, unsmoothed = runner_up(fits, closest), images.own.half()  # Half precision, to save memory.
        return Scores(
            closest, (-odds).sigmoid(), confidence, self.embedding(images), None, second, unsmoothed=unsmoothed
        )

    def state_with(self, **own: object) -> dict[str, Tensor]:
        """The shared state, and the tensors of a rule's `own` parts."""
        around = self.surroundings
        parts = {"space": self.space, "anchors": around.anchors} | {name: part for name, part in own.items() if part}
        state = {f"{prefix}.{name}": value for prefix, part in parts.items() for name, value in vars(part).items()}
        return state | {"reach": around.reach, "own_weight": around.own_weight}

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.space = Space(**under("space", state))
        self.surroundings = Surroundings(Placed(**under("anchors", state)), state["reach"], state["own_weight"])
