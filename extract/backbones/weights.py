"""Finding, reading and fingerprinting weights files."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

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
# What DataParallel, torch.compile and FSDP add to the names of tensors.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module)\.")


def hub_file(repository: str, revision: str | None, *names: str) -> Path:
    """The first of these files that a Hugging Face model has, without the network once it has been downloaded."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def cached(name: str) -> str | None:
        path = try_to_load_from_cache(repository, name, revision=revision)
        return path if isinstance(path, str) else None

    def fetch(name: str) -> Path:
        return Path(cached(name) or hf_hub_download(repository, name, revision=revision))

    try:
        downloaded = [name for name in names if cached(name)]
        file = fetch(downloaded[0]) if downloaded else _first_on_the_hub(fetch, names)
        for shard in weights_parts(file):
            fetch(shard.name)
        return file
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        at_revision = f" at revision {revision[:8]}" if revision else ""
        raise InputError(
            f"Could not fetch {names[0]} of '{repository}'{at_revision} from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or download the model elsewhere and give its "
            "folder as `backbone=`."
        ) from None


def _first_on_the_hub(fetch: Callable[[str], Path], names: Sequence[str]) -> Path:
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    for name in names[:-1]:
        try:
            return fetch(name)
        except LocalEntryNotFoundError:  # There is no network, so the other names would fail too.
            raise
        except EntryNotFoundError:
            continue
    return fetch(names[-1])


def revision_of(file: Path) -> str:
    """The commit of a `hub_file`. The hub's cache names the file's folder after it."""
    return file.parent.name


def folder_file(folder: Path, *names: str) -> Path:
    """The first of these files that a model's folder has."""
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder} has no {names[0]}. Copy it there from where the model came from.")


def url_file(url: str, backbone: str) -> Path:
    """A torchvision checkpoint, in the folder where torchvision itself keeps it."""
    path = Path(torch.hub.get_dir()) / "checkpoints" / url.rsplit("/", 1)[1]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        hash_prefix = path.stem.rsplit("-", 1)[1]  # As in `resnet50-0676ba61.pth`.
        try:
            torch.hub.download_url_to_file(url, str(path), hash_prefix=hash_prefix)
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
        shard_of_tensor = json.loads(path.read_bytes())["weight_map"]
        names = {Path(shard).name for shard in shard_of_tensor.values()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not an index of shards. Download the model again.") from None
    return [path.with_name(name) for name in sorted(names)]


def weights_bytes(path: Path) -> int:
    return sum(part.stat().st_size for part in weights_parts(path))


class _FileVersion(NamedTuple):
    path: Path
    size: int
    changed_ns: int


def file_digest(path: Path) -> str:
    """The SHA-256 of a weights file, or of its shards in turn."""
    versions = []
    for part in weights_parts(path):
        status = part.stat()
        versions.append(_FileVersion(part.resolve(), status.st_size, status.st_ctime_ns))
    return _digest(tuple(versions))


@functools.cache  # A command asks several times, and a file may have a gigabyte.
def _digest(versions: tuple[_FileVersion, ...]) -> str:
    digest = hashlib.sha256()
    for version in versions:
        with version.path.open("rb") as file:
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
