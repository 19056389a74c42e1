"""Watching a training run: the progress bar, TensorBoard and checkpoints."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..extract.errors import InputError, from_extra, log
from ..heads.core.metrics import UNKNOWN, overall_score
from ..heads.core.settings import Settings
from ..heads.core.state import as_one_state, under
from ..heads.core.training import Monitor, Predict, TrainingSettings
from ..runs.record import RunRecord
from ..system.files import read_tensors, write_tensors
from ..system.progress import progress_bar
from ..system.run_files import TENSORBOARD
from ..tasks.pair import DomainPair
from .processes import Processes


def summary_writer() -> Any:
    from_extra("tensorboard", "`tensorboard=True`", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter


@dataclass(frozen=True)
class Watching:
    """`oracle_every` is the steps between scores against the target's labels, which nothing in training may read."""

    tensorboard: bool = False
    oracle_every: int | None = None
    also: Monitor = field(default_factory=Monitor)  # It is told of the progress too.

    def check(self, settings: Settings, scored: bool) -> None:
        if self.tensorboard:
            summary_writer()
        can_look = scored and isinstance(settings, TrainingSettings)
        if self.oracle_every is not None and not (self.oracle_every > 0 and can_look):
            raise InputError(
                "`oracle_every=` needs a number above 0, a labelled target, and a method that takes steps."
            )


UNWATCHED = Watching()


@contextmanager
def training_monitor(
    run: Path, checkpoint: Path | None, watching: Watching, pair: DomainPair, processes: Processes
) -> Iterator["_RunMonitor"]:
    logs: Any = nullcontext()
    if watching.tensorboard and processes.leads:
        logs = summary_writer()(str(run / TENSORBOARD))
    with logs as writer, progress_bar("Training", "steps") as bar:
        yield _RunMonitor(checkpoint, bar if processes.leads else None, writer, processes, watching, pair)


@dataclass
class _RunMonitor(Monitor):
    file: Path | None  # The checkpoint.
    bar: Callable[..., None] | None
    writer: Any
    processes: Processes
    watching: Watching
    pair: DomainPair

    def __post_init__(self) -> None:
        self.keeps_checkpoints = self.file is not None
        self._fitted = dict[str, Tensor]()
        self._saved = None
        self._curve: list[list[float]] = []  # A step and its oracle score in each row.
        if self.file and self.file.exists():
            log.info("Resuming from %s.", self.file)
            self._saved = read_tensors(self.file, str(self.processes.device))
            self._curve = self._saved.get("oracle", torch.empty(0)).tolist()

    def fitted(self, now: dict[str, Tensor]) -> dict[str, Tensor]:
        self._fitted = under("fitted", self._saved or {}) or now
        return self._fitted

    def resume(self) -> dict[str, Tensor] | None:
        saved = self._saved
        self._saved = None
        return saved

    def save(self, checkpoint: dict[str, Tensor]) -> None:
        if self.file and self.processes.leads:
            curve = torch.tensor(self._curve, dtype=torch.float64)
            write_tensors(self.file, checkpoint | as_one_state(fitted=self._fitted) | {"oracle": curve})

    def look(self, step: int, predict: Predict) -> None:
        every = self.watching.oracle_every
        if not every or step % every:
            return
        scored = self.pair.labelled
        truth = self.pair.truth[scored]
        predicted, closest = predict()
        answers = predicted if UNKNOWN in truth else closest  # As the papers' tables score a closed set.
        score = round(overall_score(truth, answers.cpu().numpy()[scored]), 4)
        self._curve.append([step, score])
        if self.writer:
            self.writer.add_scalar("oracle/score", score, step)

    def noted_in(self, record: RunRecord) -> RunRecord:
        return replace(record, oracle_curve=[{"step": int(step), "score": score} for step, score in self._curve])

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        self.watching.also.progress(step, steps, losses)
        if self.bar:
            note = None if losses is None else " ".join(f"{name} {value:.2f}" for name, value in losses.items())
            self.bar(step, steps, note)
        if self.writer and losses:
            for name, value in losses.items():
                self.writer.add_scalar(f"loss/{name}", value, step)

    def agree_on_gradients(self, network: nn.Module) -> None:
        self.processes.average_gradients(network)
