"""Moving small tensors between the host and a device without waiting for the device."""

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def with_host_copy(sent: Tensor, kept: Tensor) -> Tensor:
    sent.host_copy = kept  # type: ignore[attr-defined]
    return sent


def on_host(tensor: Tensor) -> Tensor:
    """A batch's row numbers were drawn on the host, where images that do not fit on the device must be looked up."""
    return tensor.host_copy if hasattr(tensor, "host_copy") else tensor.cpu()
