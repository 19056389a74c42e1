"""Choosing a device, and the precision that suits it."""

import functools
import re

import torch

from ..extract.cores import usable_cores
from ..extract.errors import InputError, log
from ..heads.core.linear import quickest_type

_INSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/"


def choose_device(name: str | None) -> torch.device:
    """The named device, or the GPU when there is one that this torch can use."""
    if torch.get_num_threads() > (cores := usable_cores()):  # torch counts the cores of the whole machine.
        torch.set_num_threads(cores)
    if name in (None, "auto"):
        return torch.device("cuda" if _default_card_works() else "cpu")
    kind, _, index = str(name).partition(":")
    if name == "mps" and torch.backends.mps.is_available():
        _say_once("`device='mps'` is untried. It runs the backbone, and the heads stay on the CPU.")
    elif name != "cpu" and not (kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))):
        raise InputError(f"This machine has no device '{name}'. Use cpu, or cuda or mps where torch can see a GPU.")
    elif kind == "cuda" and (problem := _unusable(int(index or 0))):
        raise InputError(f"{problem} Or use `device='cpu'`.")
    return torch.device(str(name))


def for_heads(device: torch.device) -> torch.device:
    """The heads solve in double precision, which mps lacks."""
    return torch.device("cpu") if device.type == "mps" else device


def every_card(name: str | None) -> list[str]:
    """The GPUs that a sweep may spread over: all that work, unless one device was named."""
    cards = range(torch.cuda.device_count()) if name in (None, "auto", "cuda") else ()
    return [f"cuda:{card}" for card in cards if not _unusable(card)]


def fastest_precision(device: torch.device) -> str:
    """For a frozen backbone. On a GPU, fp16 is as fast as bf16, and has three more bits."""
    return "fp16" if device.type == "cuda" else training_precision(device)


def training_precision(device: torch.device) -> str:
    """Never fp16, in which gradients underflow."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"
    return "bf16" if quickest_type(device) == torch.bfloat16 else "fp32"


def _default_card_works() -> bool:
    if not torch.cuda.device_count():  # This asks the driver's own library, so it counts cards that torch cannot use.
        return False
    if problem := _unusable(0):
        _say_once(f"{problem} Until then, unida uses the CPU.")
    return not problem


def _unusable(card: int) -> str | None:
    if not torch.cuda.is_available():
        return (
            f"The NVIDIA driver is too old for this torch. Update it, or run `{_INSTALL}cu126`. A Blackwell card, such "
            "as a B200 or an RTX 5090, needs cu128 or later in that address."
        )
    major, minor = torch.cuda.get_device_capability(card)
    code = " ".join(torch.cuda.get_arch_list())
    built = [int(number) for number in re.findall(r"sm_(\d+)", code)]
    lacks = f"This torch has no code for the {torch.cuda.get_device_name(card)}."
    if built and 10 * major + minor < min(built):
        return f"{lacks} Run `{_INSTALL}cu126`."
    if built and major > max(built) // 10 and "compute_" not in code:  # The driver can compile that for a newer card.
        return f"{lacks} Run `pip install --force-reinstall torch torchvision`."
    return None


@functools.cache
def _say_once(warning: str) -> None:
    log.warning("%s", warning)
