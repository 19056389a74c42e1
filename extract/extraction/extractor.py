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
from ..images import Picture, digest_array
from ..inference.encoder import Encoder, Use
from ..inference.feeding import Feeder
from ..inference.negatives import Negatives
from ..inference.views import Request
from ..stores.provenance import Provenance
from .joining import Widths, join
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
    negatives: Negatives | None = None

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

    def new_encoder(self, use: Use = "store") -> Encoder:
        build = partial(self.backbone.build, middle=True)
        made = self.provenance
        return Encoder(build, made.preprocessing, made.precision, self.device, self.compiled_in, use, made.backbone)

    @property
    def compiled_in(self) -> Path | None:
        made = self.provenance
        backbone = self.backbone
        steps = self.provenance.preprocessing
        if not self.cache or (made.precision != "int8" and weights_bytes(backbone.weights) <= _WORTH_COMPILING):
            return None
        network = json.dumps([made.weights, backbone.architecture, steps.size, steps.mean, steps.std, steps.full])
        return self.cache / hashlib.sha256(network.encode()).hexdigest()[:16]

    def _encoder_of(self, place: int) -> Encoder:
        """A negative follows the part that has its network."""
        parts = self.parts or [self]
        return parts[place - parts[place].provenance.preprocessing.negative].encoder

    def feeder(self) -> Feeder:
        return Feeder(
            [part.provenance.preprocessing for part in self.parts or [self]], self._encoder_of, self.negatives
        )

    def joined(self, features: Sequence[np.ndarray | None]) -> np.ndarray:
        """From what the feeder gave for every part."""
        dimensions = [self._encoder_of(place).dimension for place in range(len(features))]
        return join(self.provenance, list(map(torch.from_numpy, features)), dimensions).numpy()

    def encode(self, pictures: Iterable[Picture]) -> Iterator[np.ndarray | UnreadableImage]:
        """For each image in turn, the (1, width) features of its plain view, or the reason why there are none."""
        views = [[0]] * (len(self.parts) or 1)
        for result in self.feeder().encode(Request(file, digest, views) for file, digest in pictures):
            yield result if isinstance(result, UnreadableImage) else self.joined(result)

    def widths(self, other_stores: Sequence[Path]) -> list[Widths]:
        """Those of each backbone. A network is only built if none of the stores can tell."""
        if self.parts:
            plain = [part for part in self.parts if not part.provenance.preprocessing.negative]
            # Compiling takes most memory, so the largest comes first, while no other network is there.
            largest_first = sorted(plain, key=lambda part: -weights_bytes(part.backbone.weights))
            found = {part.provenance.weights: part.widths(other_stores)[0] for part in largest_first}
            return [found[part.provenance.weights] for part in plain]
        known = StoredFeatures(other_stores, self.provenance, digest_array([])).widths
        return [known if known and (known[1] or not self.has_middle) else (self.encoder.dimension, self.encoder.middle)]
