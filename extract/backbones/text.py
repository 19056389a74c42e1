"""The text side of a vision-language backbone: SigLIP, CLIP and their like, as transformers saves them."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..errors import InputError
from .backbones import TEXT_BACKBONE, backbone_names, read_config
from .building import Backbone, load_transformers_model

_KINDS = ("siglip", "clip")
# A hub id with one of those kinds in its name. timm has only the vision towers.
_HUB_ID = re.compile(rf"(?!timm/)[\w.-]+/[\w.-]*({'|'.join(_KINDS)})[\w.-]*", re.IGNORECASE)
_CPU_BATCH = 8  # Small, since each core runs batches of its own.
_GPU_BATCH = 256


def reads_text(name: str) -> bool:
    """Whether the backbone, or one of several that are joined, has a text tower.

    It is told from a folder's config or a hub id, so that a store of any other backbone never needs a download.
    """
    names = backbone_names(name)
    if len(names) > 1:
        return any(map(reads_text, names))
    config = Path(name, "config.json").expanduser()
    if config.is_file():
        return read_config(config).get("model_type") in _KINDS
    return bool(_HUB_ID.fullmatch(name))


class TextTower:
    """Embeds text in the space that it shares with images. Nothing is loaded until it is needed."""

    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        if backbone.architecture.get("config", {}).get("model_type") not in _KINDS:
            raise InputError(f"{backbone.name} cannot read text. Use a SigLIP or CLIP model, such as {TEXT_BACKBONE}.")
        self.backbone = backbone
        self.device = device

    @cached_property
    def _model(self) -> Any:
        with torch.random.fork_rng(devices=[]):
            model = load_transformers_model(self.backbone).model.eval()
        del model.vision_model
        return model.to(self.device)

    @cached_property
    def _tokeniser(self) -> Any:
        from tokenizers import Tokenizer

        tokeniser = Tokenizer.from_file(str(self.backbone.file("tokenizer.json")))
        tokeniser.no_padding()
        tokeniser.enable_truncation(self._model.config.text_config.max_position_embeddings)
        return tokeniser

    def pieces(self, word: str) -> list[int]:
        """The numbers of the tokens that the word is cut into."""
        return self._tokeniser.encode(word, add_special_tokens=False).ids

    def image_projection(self) -> Tensor:
        """What takes stored features to the joint space, (dimension, joint). It is empty if they are there already."""
        layer = getattr(self._model, "visual_projection", None)
        if layer is None:
            return torch.empty(0, 0)
        return layer.weight.detach().T.cpu().contiguous()

    def embed(self, prompts: Sequence[str]) -> Iterator[Tensor]:
        """A row of unit length for each prompt, a batch at a time. On the CPU each core runs its own batches."""
        size = _GPU_BATCH if self.device.type == "cuda" else _CPU_BATCH
        cores = torch.get_num_threads()
        batches = [self._tokens(prompts[start : start + size]) for start in range(0, len(prompts), size)]
        threads = cores if self.device.type == "cpu" else 1
        pool = ThreadPoolExecutor(threads, "text", initializer=torch.set_num_threads, initargs=(1,))
        try:
            yield from pool.map(self._forward, batches)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    def _tokens(self, prompts: Sequence[str]) -> Tensor:
        """The (prompts, length) tokens, padded as the model needs them."""
        config = self._model.config
        rows = [self._tokeniser.encode(prompt).ids for prompt in prompts]
        if config.model_type == "clip":  # It looks only back, so it never sees the padding.
            longest = max(map(len, rows))
            return torch.tensor([_padded(row, longest, row[-1]) for row in rows])

        # SigLIP reads its last position and attends to the padding, so it needs its full length.
        length = config.text_config.max_position_embeddings
        # It pads with its end token, but SigLIP 2, whose tokeniser starts with <pad> and <eos>, pads with <pad>.
        is_siglip_2 = self._tokeniser.token_to_id("<eos>") is not None
        pad = self._tokeniser.token_to_id("<pad>")
        return torch.tensor([_padded(row, length, pad if is_siglip_2 else row[-1]) for row in rows])

    def _forward(self, tokens: Tensor) -> Tensor:
        with torch.no_grad():
            pooled = self._model.text_model(input_ids=tokens.to(self.device)).pooler_output
            if hasattr(self._model, "text_projection"):
                pooled = self._model.text_projection(pooled)
            return normalize(pooled.float(), dim=1).cpu()


def _padded(tokens: list[int], length: int, pad: int) -> list[int]:
    return tokens + [pad] * (length - len(tokens))
