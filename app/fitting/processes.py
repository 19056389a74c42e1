"""The processes that share an end-to-end run: one, or those that torchrun started.

Each runs the backbone on its slice of the global batch. All then see the whole batch's features and compute the same
loss, so every process holds the same heads and the same bank.
"""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn

from ..backbones.options import ImageOptions
from ..extract.errors import InputError
from ..extract.files.writing import locked

# The others wait while one process decodes, or writes the run. If one dies, torchrun stops them all.
_PATIENCE = timedelta(days=1)


def started_by_torchrun() -> bool:
    """Whether this is one of several processes."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @classmethod
    @contextmanager
    def joined(cls, options: ImageOptions, end_to_end: bool) -> Iterator["Processes"]:
        if end_to_end and options.device == "mps":
            raise InputError(
                "`end_to_end=True` cannot run on mps, which lacks double precision. Use `device='cpu'` or cuda."
            )
        device = options.torch_device
        if not end_to_end or not started_by_torchrun():
            yield cls(device)
            return
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(device)
        ours = not distributed.is_initialized()
        if ours:
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        try:
            yield cls(device, distributed.get_rank(), distributed.get_world_size())
        finally:
            if ours:
                distributed.destroy_process_group()

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes and prints."""
        return self.rank == 0

    def wait(self) -> None:
        if self.count > 1:
            distributed.barrier()

    def in_the_leader(self, work: Callable[[], None]) -> None:
        """Do the work in the leader alone. The others wait before and after."""
        self.wait()
        if self.leads:
            work()
        self.wait()

    @contextmanager
    def locking(self, path: Path) -> Iterator[None]:
        """The leader holds the lock for all."""
        with locked(path) if self.leads else nullcontext():
            self.wait()
            yield
            self.wait()

    def share(self, total: int) -> slice:
        """This process's part of so many rows."""
        return slice(total * self.rank // self.count, total * (self.rank + 1) // self.count)

    def gather(self, mine: Tensor, total: int) -> Tensor:
        """Everyone's share of `total` rows, with gradients flowing into this process's share."""
        if self.count == 1:
            return mine
        whole = mine.new_zeros(total, mine.shape[1])
        whole[self.share(total)] = mine.detach()
        distributed.all_reduce(whole)
        if mine.requires_grad:  # DistributedDataParallel takes the mean of the shares' gradients, and we need the sum.
            mine.register_hook(lambda gradient: gradient * self.count)
            whole[self.share(total)] = mine
        return whole

    def parallel(self, backbone: nn.Module, example: Tensor, batch: int) -> nn.Module:
        """The backbone, wrapped so that all processes add up their gradients."""
        if batch < self.count:
            raise InputError(f"A batch of {batch} cannot be shared by {self.count} processes. Start fewer of them.")
        trained = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
        if self.count == 1 or not trained:
            return backbone
        # A weight that the features do not use, such as a mask token, would stall the exchange of gradients.
        gradients = torch.autograd.grad(backbone.eval()(example).sum(), trained, allow_unused=True)
        for parameter, gradient in zip(trained, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)
        wrapper: Any = nn.parallel.DistributedDataParallel
        is_renamed = "forward_sync_buffers" in inspect.signature(wrapper).parameters  # Not yet in torch 2.11.
        if is_renamed:
            return wrapper(backbone, forward_sync_buffers=False)
        return wrapper(backbone, broadcast_buffers=False)

    def copy_leaders_buffers(self, module: nn.Module) -> None:
        """Batch-norm statistics differ between processes. Those of the leader are the ones that are saved."""
        if self.count > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, 0)

    def average_gradients(self, module: nn.Module) -> None:
        """The heads' gradients are equal up to a GPU's rounding, which must not add up."""
        if self.count > 1:
            for parameter in module.parameters():
                if parameter.grad is not None:
                    distributed.all_reduce(parameter.grad)
                    parameter.grad /= self.count
