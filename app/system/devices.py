"""Choosing a device, and the precision that suits it."""

import functools
import re

import torch

from ..extract.cores import usable_cores
from ..extract.errors import InputError, log
from ..heads.core.linear import quickest_type

_INSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/"
_FIRST_WITH_BF16 = (8, 0)  # The compute capability of Ampere.


def choose_device(name: str | None) -> torch.device:
    """The named device, or the GPU when there is one that this torch can use."""
    cores = usable_cores()
    if torch.get_num_threads() > cores:  # torch counts the cores of the whole machine.
        torch.set_num_threads(cores)
    if name is None or name == "auto":
        return torch.device("cuda" if _default_card_works() else "cpu")
    _require_usable(name)
    return torch.device(str(name))


def _require_usable(name: str) -> None:
    if name == "cpu":
        return
    if name == "mps" and torch.backends.mps.is_available():
        _say_once("`device='mps'` is untried. It runs the backbone, and the heads stay on the CPU.")
        return
    kind, _, index = str(name).partition(":")
    card = index or "0"
    if kind != "cuda" or card not in map(str, range(torch.cuda.device_count())):
        raise InputError(f"This machine has no device '{name}'. Use cpu, or cuda or mps where torch can see a GPU.")
    if problem := _unusable(int(card)):
        raise InputError(f"{problem} Or use `device='cpu'`.")


def for_heads(device: torch.device) -> torch.device:
    """The device for the heads. They solve in double precision, which mps lacks."""
    return torch.device("cpu") if device.type == "mps" else device


def every_card(name: str | None) -> list[str]:
    """The GPUs that a sweep may spread over: all that work, unless one device was named."""
    if name not in (None, "auto", "cuda"):
        return []
    return [f"cuda:{card}" for card in range(torch.cuda.device_count()) if not _unusable(card)]


def fastest_precision(device: torch.device) -> str:
    """The precision for a frozen backbone. On a GPU, fp16 is as fast as bf16, and has three more bits."""
    return "fp16" if device.type == "cuda" else training_precision(device)


def training_precision(device: torch.device) -> str:
    """The precision for a backbone that trains. It is never fp16, in which gradients underflow."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= _FIRST_WITH_BF16 else "fp32"
    return "bf16" if quickest_type(device) == torch.bfloat16 else "fp32"


def _default_card_works() -> bool:
    if not torch.cuda.device_count():  # This asks the driver's own library, so it counts cards that torch cannot use.
        return False
    if problem := _unusable(0):
        _say_once(f"{problem} Until then, unida uses the CPU.")
    return not problem


def _unusable(card: int) -> str | None:
    """Why this torch cannot use the GPU and what to do about it, or None if it can."""
    if not torch.cuda.is_available():
        return (
            f"The NVIDIA driver is too old for this torch. Update it, or run `{_INSTALL}cu126`. A Blackwell card, such "
            "as a B200 or an RTX 5090, needs cu128 or later in that address."
        )
    major, minor = torch.cuda.get_device_capability(card)
    architectures = " ".join(torch.cuda.get_arch_list())  # Such as "sm_80 sm_90 compute_90", for 8.0 and 9.0.
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", architectures)]
    if not built_for:
        return None
    no_code = f"This torch has no code for the {torch.cuda.get_device_name(card)}."
    if 10 * major + minor < min(built_for):
        return f"{no_code} Run `{_INSTALL}cu126`."
    has_ptx = "compute_" in architectures  # The driver can compile that for a newer card.
    if major > max(built_for) // 10 and not has_ptx:
        return f"{no_code} Run `pip install --force-reinstall torch torchvision`."
    return None


@functools.cache
def _say_once(warning: str) -> None:
    log.warning("%s", warning)
