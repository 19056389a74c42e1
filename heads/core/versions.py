"""A method's version, which changes whenever equal settings would no longer give equal results."""

import hashlib

from .head import Head

_EVERY = "seed reject groups attribute_pull attribute_contrast search search_backend "
_TRAINED = _EVERY + (
    "steps epoch_steps batch_size learning_rate augment backbone_learning_rate relative_steps frozen_stages "
    "frozen_batch_norm weight_decay "
)
_SOURCE_ONLY = _TRAINED + "width compaction input_scale input_offset adapter_width adapter_rate momentum "
_OVANET = _SOURCE_ONLY + "ova_weight entropy_weight "
_FIRST = {
    "auto": _EVERY
    + "width whitening compaction neighbours smoothing penalty alignment_rounds anchoring humps strictness",
    "source-only": _SOURCE_ONLY,
    "ovanet": _OVANET,
    "mlnet": _OVANET
    + "nil_weight cmm_weight cc_weight temperature epsilon neighbours max_neighbours confidence mixup consistency",
    "recovery": _TRAINED
    + "raw_features start rounds prototype_step embedding_hidden embedding_width embedding_rate attribute_hidden "
    "attribute_rate attribute_feedback propagation affinity gate attribute_weight class_weight domain_weight "
    "structure_weight push prototype_momentum",
}
# Stored identities hash these settings whatever their values, so the lists are closed. Any other setting counts only
# where it differs from its past value.
FIRST_SETTINGS = {method: frozenset(names.split()) for method, names in _FIRST.items()}


def version_of(method: type[Head]) -> str:
    """A built-in method's number. For any other: that of the method that it extends, and a hash of its source code."""
    sources = [digest for base in method.__mro__ if (digest := vars(base).get("_source_digest"))]
    if not sources:
        return str(method.version)
    built_in = next(base for base in method.__mro__ if issubclass(base, Head) and "_source_digest" not in vars(base))
    return f"{built_in.version}+{hashlib.sha256(' '.join(sources).encode()).hexdigest()[:12]}"
