"""Choosing a device, and the precision that suits it."""

import torch

from ..extract.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """The named device, or the GPU when there is one."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))):
        raise InputError(f"This machine has no device '{name}'. Use cpu, or cuda where torch can see a GPU.")
    return torch.device(str(name))


def fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
