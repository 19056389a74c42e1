"""Finding, reading and fingerprinting weights files."""

import functools
import hashlib
import json
import re
from pathlib import Path

import torch
from torch import Tensor

from ..errors import InputError
from ..files.tensor_files import read_tensor_file

WEIGHTS_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_WRAPPERS = re.compile(
    r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module)\."
)  # Of DataParallel, torch.compile and FSDP.


def hub_file(repository: str, revision: str | None, *names: str) -> Path:
    """The first of these files that a Hugging Face model has, without the network once it has been downloaded."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    def fetch(name: str) -> Path:
        return Path(cached(name) or hf_hub_download(repository, name, revision=revision))

    def cached(name: str) -> str | None:
        return path if isinstance(path := try_to_load_from_cache(repository, name, revision=revision), str) else None

    try:
        *firsts, last = [name for name in names if cached(name)][:1] or names
        for name in firsts:
            try:
                file = fetch(name)
                break
            except EntryNotFoundError as error:
                if isinstance(error, LocalEntryNotFoundError):  # No network.
                    raise
        else:
            file = fetch(last)
        for shard in weights_parts(file):
            fetch(shard.name)
        return file
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        model = f"'{repository}'" + (f" at revision {revision[:8]}" if revision else "")
        raise InputError(
            f"Could not fetch {names[0]} of {model} from the Hugging Face hub ({type(error).__name__}). Check "
            "the name and the network, or download the model elsewhere and give its folder as `backbone=`."
        ) from None


def revision_of(file: Path) -> str:
    """Of a `hub_file`, which the hub's cache keeps in a folder that is named after its commit."""
    return file.parent.name


def folder_file(folder: Path, *names: str) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder} has no {names[0]}. Copy it there from where the model came from.")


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
                f"give that file with `weights=` or put it in {path.parent}."
            ) from None
    return path


def weights_parts(path: Path) -> list[Path]:
    """The file, or the shards that it is the index of."""
    if not path.name.endswith(".index.json"):
        return [path]
    try:
        names = {Path(name).name for name in json.loads(path.read_bytes())["weight_map"].values()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not an index of shards. Download the model again.") from None
    return [path.with_name(name) for name in sorted(names)]


def weights_bytes(path: Path) -> int:
    return sum(part.stat().st_size for part in weights_parts(path))


def file_digest(path: Path) -> str:
    return _digest(
        tuple((part.resolve(), part.stat().st_size, part.stat().st_ctime_ns) for part in weights_parts(path))
    )


@functools.cache
def _digest(parts: tuple[tuple[Path, int, int], ...]) -> str:
    """A command asks several times, and a file may have a gigabyte."""
    digest = hashlib.sha256()
    for part, *_ in parts:
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def read_weights(path: Path) -> dict[str, Tensor]:
    """Every tensor of a safetensors or PyTorch file, or of its shards, less the names that wrappers add."""
    state: dict[str, Tensor] = {}
    for part in weights_parts(path):
        tensors = read_tensor_file(part)
        if not tensors:
            raise InputError(
                f"{part} is not a plain file of weights. Save the model's state_dict with safetensors or torch.save."
            )
        state |= {_WRAPPERS.sub("", name): value for name, value in tensors.items() if isinstance(value, Tensor)}
    return state
