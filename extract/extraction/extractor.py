"""A backbone, or several joined, that is ready to give features."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from ..backbones.building import Backbone
from ..backbones.weights import weights_bytes
from ..errors import InputError
from ..files.decoding import UnreadableImage
from ..images import digest_array
from ..inference.encoder import Encoder, Request
from ..stores.provenance import Provenance
from .joining import Widths, encode_joined
from .reuse import StoredFeatures

_WORTH_COMPILING = 8 << 20  # Bytes of weights. With fewer, decoding takes longer than the network does.


@dataclass(frozen=True)
class Extractor:
    """A network is only built if some image needs it. A joined extractor has `parts`, and the first one's backbone."""

    backbone: Backbone
    provenance: Provenance
    device: torch.device
    parts: tuple["Extractor", ...] = ()
    cache: Path | None = None  # Where compiled networks are kept.

    @classmethod
    def joining(cls, parts: Sequence["Extractor"], refine: bool) -> "Extractor":
        if len({part.provenance.weights for part in parts}) < len(parts):
            raise InputError("One backbone is named twice. Give each only once.")
        parts = [one for part in parts for one in ([part, part._negative()] if refine else [part])]
        if len(parts) == 1:
            return parts[0]
        provenance = Provenance.joining([part.provenance for part in parts])
        return cls(parts[0].backbone, provenance, parts[0].device, tuple(parts))

    def _negative(self) -> "Extractor":
        steps = replace(self.provenance.preprocessing, negative=True)
        return replace(self, provenance=replace(self.provenance, preprocessing=steps))

    def single(self, use: str) -> "Extractor":
        if self.parts:
            raise InputError(f"{use} takes one backbone, unrefined, and not {self.provenance.title}. Name only one.")
        return self

    @property
    def has_middle(self) -> bool:
        return any(part.backbone.has_middle for part in self.parts or [self])

    @cached_property
    def encoder(self) -> Encoder:
        return self.new_encoder()

    def new_encoder(self, alone: bool = False) -> Encoder:
        made, backbone, cache = self.provenance, self.backbone, None
        steps = made.preprocessing
        if self.cache and (made.precision == "int8" or weights_bytes(backbone.weights) > _WORTH_COMPILING):
            network = json.dumps([made.weights, backbone.architecture, steps.size, steps.mean, steps.std, steps.full])
            cache = self.cache / hashlib.sha256(network.encode()).hexdigest()[:16]
        return Encoder(partial(backbone.build, middle=True), steps, made.precision, self.device, cache, alone)

    def encode(self, requests: Iterable[Request]) -> Iterator[np.ndarray | UnreadableImage]:
        if self.parts:
            return encode_joined(self.provenance, [part.encoder for part in self.parts], requests)
        return self.encoder.encode(requests)

    def widths(self, other_stores: Sequence[Path]) -> list[Widths]:
        """Those of each backbone. A network is only built if none of the stores can tell."""
        if self.parts:
            return [part.widths(other_stores)[0] for part in self.parts if not part.provenance.preprocessing.negative]
        known = StoredFeatures(other_stores, self.provenance, digest_array([])).widths
        return [known if known and (known[1] or not self.has_middle) else (self.encoder.dimension, self.encoder.middle)]
