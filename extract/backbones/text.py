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
from .building import Backbone, transformers_model

_KINDS = ("siglip", "clip")
_BATCH = {"cpu": 8, "cuda": 256}


def reads_text(name: str) -> bool:
    """Told from a folder's config or a hub id, so that a store of any other backbone never needs the network."""
    if len(names := backbone_names(name)) > 1:
        return any(map(reads_text, names))
    config = Path(name, "config.json").expanduser()
    if config.is_file():
        return read_config(config).get("model_type") in _KINDS
    return bool(re.fullmatch(rf"(?!timm/)[\w.-]+/[\w.-]*({'|'.join(_KINDS)})[\w.-]*", name, re.IGNORECASE))


class TextTower:
    """Nothing is loaded until it is needed."""

    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        if backbone.architecture.get("config", {}).get("model_type") not in _KINDS:
            raise InputError(f"{backbone.name} cannot read text. Use a SigLIP or CLIP model, such as {TEXT_BACKBONE}.")
        self.backbone = backbone
        self.device = device

    @cached_property
    def _model(self) -> Any:
        with torch.random.fork_rng(devices=[]):
            model = transformers_model(self.backbone)[0].eval()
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
        return self._tokeniser.encode(word, add_special_tokens=False).ids

    def image_projection(self) -> Tensor:
        """What takes stored features to the joint space, (dimension, joint). It is empty if they are there already."""
        layer = getattr(self._model, "visual_projection", None)
        return torch.empty(0, 0) if layer is None else layer.weight.detach().T.cpu().contiguous()

    def embed(self, prompts: Sequence[str]) -> Iterator[Tensor]:
        """Unit-length rows, a batch at a time. On the CPU each core runs its own batches."""
        size = _BATCH.get(self.device.type, _BATCH["cpu"])
        cores = torch.get_num_threads()
        batches = [self._tokens(prompts[start : start + size]) for start in range(0, len(prompts), size)]
        pool = ThreadPoolExecutor(cores if self.device.type == "cpu" else 1, "text", torch.set_num_threads, (1,))
        try:
            yield from pool.map(self._forward, batches)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    def _tokens(self, prompts: Sequence[str]) -> Tensor:
        # SigLIP reads its last position and attends to the padding, so it needs its full length. CLIP looks only back.
        config = self._model.config
        rows = [self._tokeniser.encode(prompt).ids for prompt in prompts]
        if config.model_type == "clip":
            return torch.tensor([row + row[-1:] * (max(map(len, rows)) - len(row)) for row in rows])
        length = config.text_config.max_position_embeddings
        pad = self._tokeniser.token_to_id("<pad>")
        # SigLIP pads with its end token, and SigLIP 2, whose tokeniser starts with <pad> and <eos>, with <pad>.
        own_pad = self._tokeniser.token_to_id("<eos>") is not None
        return torch.tensor([row + [pad if own_pad else row[-1]] * (length - len(row)) for row in rows])

    def _forward(self, tokens: Tensor) -> Tensor:
        with torch.no_grad():
            pooled = self._model.text_model(input_ids=tokens.to(self.device)).pooler_output
            if hasattr(self._model, "text_projection"):
                pooled = self._model.text_projection(pooled)
            return normalize(pooled.float(), dim=1).cpu()
