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
    def joining(cls, extractors: Sequence["Extractor"], refine: bool) -> "Extractor":
        """One extractor of all their features. With `refine`, each is followed by a part that sees the negative."""
        distinct_weights = {extractor.provenance.weights for extractor in extractors}
        if len(distinct_weights) < len(extractors):
            raise InputError("One backbone is named twice. Give each only once.")
        parts = []
        for extractor in extractors:
            parts.append(extractor)
            if refine:
                parts.append(extractor._for_negatives())
        if len(parts) == 1:
            return parts[0]
        provenance = Provenance.joining([part.provenance for part in parts])
        return cls(parts[0].backbone, provenance, parts[0].device, tuple(parts))

    def _for_negatives(self) -> "Extractor":
        preprocessing = replace(self.provenance.preprocessing, negative=True)
        provenance = replace(self.provenance, preprocessing=preprocessing)
        return replace(self, provenance=provenance)

    @property
    def each_part(self) -> Sequence["Extractor"]:
        """An extractor that is not joined is its own only part."""
        return self.parts or (self,)

    def single(self, use: str) -> "Extractor":
        """This extractor, for a `use` that cannot take a joined one."""
        if self.parts:
            raise InputError(f"{use} takes one backbone, unrefined, and not {self.provenance.title}. Name only one.")
        return self

    @property
    def has_middle(self) -> bool:
        return any(part.backbone.has_middle for part in self.each_part)

    @cached_property
    def encoder(self) -> Encoder:
        return self.new_encoder()

    def new_encoder(self, use: Use = "store") -> Encoder:
        return Encoder(
            build=partial(self.backbone.build, middle=True),
            preprocessing=self.provenance.preprocessing,
            precision=self.provenance.precision,
            device=self.device,
            cache=self.compiled_in,
            use=use,
            name=self.provenance.backbone,
        )

    @property
    def compiled_in(self) -> Path | None:
        """The folder for this network's compiled forms, or None if it is not to be compiled."""
        if not self.cache:
            return None
        is_int8 = self.provenance.precision == "int8"
        if not is_int8 and weights_bytes(self.backbone.weights) <= _WORTH_COMPILING:
            return None

        preprocessing = self.provenance.preprocessing
        network = [self.provenance.weights, self.backbone.architecture]
        inputs = [preprocessing.size, preprocessing.mean, preprocessing.std, preprocessing.full]
        key = hashlib.sha256(json.dumps(network + inputs).encode()).hexdigest()
        return self.cache / key[:16]

    def _encoder_of(self, part: int) -> Encoder:
        """A part that sees negatives shares the network of the one before it."""
        if self.each_part[part].provenance.preprocessing.negative:
            part -= 1
        return self.each_part[part].encoder

    def feeder(self) -> Feeder:
        preprocessings = [part.provenance.preprocessing for part in self.each_part]
        return Feeder(preprocessings, self._encoder_of, self.negatives)

    def joined(self, features: Sequence[np.ndarray | None]) -> np.ndarray:
        """One image's (views, width) features, from those that the feeder gave for every part."""
        dimensions = [self._encoder_of(part).dimension for part in range(len(features))]
        tensors = [torch.from_numpy(rows) for rows in features]
        return join(self.provenance, tensors, dimensions).numpy()

    def encode(self, pictures: Iterable[Picture]) -> Iterator[np.ndarray | UnreadableImage]:
        """For each image in turn, the (1, width) features of its plain view, or the reason why there are none."""
        plain_views = [[0] for _ in self.each_part]
        requests = (Request(file, digest, plain_views) for file, digest in pictures)
        for result in self.feeder().encode(requests):
            yield result if isinstance(result, UnreadableImage) else self.joined(result)

    def widths(self, other_stores: Sequence[Path]) -> list[Widths]:
        """The widths of each backbone's features. A network is only built if none of the stores can tell."""
        if not self.parts:
            return [self._own_widths(other_stores)]
        plain = [part for part in self.parts if not part.provenance.preprocessing.negative]
        # Compiling takes most memory, so the largest comes first, while no other network is there.
        largest_first = sorted(plain, key=lambda part: -weights_bytes(part.backbone.weights))
        found = {part.provenance.weights: part._own_widths(other_stores) for part in largest_first}
        return [found[part.provenance.weights] for part in plain]

    def _own_widths(self, other_stores: Sequence[Path]) -> Widths:
        stored = StoredFeatures(other_stores, self.provenance, wanted=digest_array([])).widths
        # A ResNet's store may lack the middle features, and then does not tell how many there are.
        if stored and (stored.middle or not self.has_middle):
            return stored
        return Widths(self.encoder.dimension, self.encoder.middle)
