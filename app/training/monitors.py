"""Watching a training run: the progress bar, TensorBoard and checkpoints."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..extract.errors import InputError
from ..heads.training import Monitor
from ..storage.files import read_tensors, write_tensors
from ..storage.run_format import CHECKPOINT, TENSORBOARD
from ..system.progress import progress_bar
from .processes import Processes

log = logging.getLogger("unida")


def summary_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError("--tensorboard needs the tensorboard package. Run: pip install tensorboard") from None
    return SummaryWriter


@contextmanager
def training_monitor(run: Path, tensorboard: bool, processes: Processes | None = None) -> Iterator[Monitor]:
    """Checkpoints are kept for end-to-end runs, which are those that have `processes`."""
    leads = processes is None or processes.leads
    logs = summary_writer()(str(run / TENSORBOARD)) if tensorboard and leads else nullcontext()
    with logs as writer, progress_bar("Training", "steps") as bar:
        yield _RunMonitor(run / CHECKPOINT, bar if leads else None, writer, processes)


class _RunMonitor(Monitor):
    def __init__(self, file: Path, bar: Callable[..., None] | None, writer: Any, processes: Processes | None) -> None:
        self.file, self.bar, self.writer, self.processes = file, bar, writer, processes
        self.keeps_checkpoints = processes is not None

    def resume(self) -> dict[str, Tensor] | None:
        if self.processes is None or not self.file.exists():
            return None
        log.info("Resuming from %s.", self.file)
        return read_tensors(self.file, str(self.processes.device))

    def save(self, checkpoint: dict[str, Tensor]) -> None:
        if self.processes and self.processes.leads:
            write_tensors(self.file, checkpoint)

    def progress(self, step: int, steps: int, losses: Mapping[str, float] | None) -> None:
        if self.bar:
            self.bar(step, steps, losses and " ".join(f"{name} {value:.2f}" for name, value in losses.items()))
        for name, value in (losses or {}).items() if self.writer else ():
            self.writer.add_scalar(f"loss/{name}", value, step)

    def agree_on_gradients(self, network: nn.Module) -> None:
        if self.processes:
            self.processes.average_gradients(network)
