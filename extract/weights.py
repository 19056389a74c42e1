"""Finding, reading and fingerprinting weights files."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from .errors import InputError, some

_CLASSIFIERS = ("fc.", "classifier.", "head.", "heads.")


def hub_file(repository: str, name: str) -> Path:
    """A file of a Hugging Face model, without touching the network once it has been downloaded."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        raise InputError(
            f"Could not fetch {name} of '{repository}' from the Hugging Face hub ({type(error).__name__}). Check the "
            "name and the network, or download the model elsewhere and give its folder as --backbone."
        ) from None


def url_file(url: str, backbone: str) -> Path:
    """A torchvision checkpoint, in the folder where torchvision itself keeps it."""
    path = Path(torch.hub.get_dir()) / "checkpoints" / url.rsplit("/", 1)[1]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rsplit("-", 1)[1])
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"Could not fetch the weights of {backbone} ({error}). Download {url} elsewhere, then "
                f"give that file with --weights or put it in {path.parent}."
            ) from None
    return path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors or PyTorch file. The latter is read with `weights_only`, so no code in it runs."""
    try:
        if path.suffix.lower() == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        tensors: Any = state.get("state_dict", state)
        return {name.removeprefix("module."): tensor.detach() for name, tensor in tensors.items()}
    except Exception:
        raise InputError(
            f"{path} is not a plain file of weights. Save the model's state_dict with safetensors or torch.save."
        ) from None


def misfits(network: nn.Module, state: dict[str, Tensor]) -> list[str]:
    """The tensors that are missing, spare or of the wrong shape. The classifier does not count."""
    wanted = network.state_dict()
    wrong = [name for name, tensor in wanted.items() if name not in state or state[name].shape != tensor.shape]
    wrong += [name for name in state if name not in wanted and not name.startswith(_CLASSIFIERS)]
    return [name for name in wrong if not name.endswith("num_batches_tracked")]


def load_into(network: nn.Module, state: dict[str, Tensor], path: Path, backbone: str) -> nn.Module:
    if wrong := misfits(network, state):
        raise InputError(f"{path} does not fit {backbone}: see {some(wrong, 3)}. Name its network with --backbone.")
    network.load_state_dict(state, strict=False)
    return network
