"""A backbone, or several joined, that is ready to give features."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ..errors import InputError
from ..files.decoding import UnreadableImage
from ..inference.encoder import Encoder, Request
from ..networks.backbones import Backbone
from .joining import Widths, encode_joined
from .provenance import Provenance
from .survey import Donors


@dataclass(frozen=True)
class Extractor:
    """A network is only built if some image needs it. A joined extractor has `parts`, and the first one's backbone."""

    backbone: Backbone
    provenance: Provenance
    device: torch.device
    parts: tuple["Extractor", ...] = ()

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
        network = self.backbone.build(middle=True)
        return Encoder(network, self.provenance.preprocessing, self.provenance.precision, self.device)

    def encode(self, requests: Iterable[Request]) -> Iterator[np.ndarray | UnreadableImage]:
        if self.parts:
            return encode_joined(self.provenance, [part.encoder for part in self.parts], requests)
        return self.encoder.encode(requests)

    def widths(self, donors: Sequence[Path]) -> list[Widths]:
        """Those of each backbone. A network is only built if none of the stores can tell."""
        if self.parts:
            return [part.widths(donors)[0] for part in self.parts if not part.provenance.preprocessing.negative]
        known = Donors(donors, self.provenance, np.empty(0)).widths
        return [known if known and (known[1] or not self.has_middle) else (self.encoder.dimension, self.encoder.middle)]
