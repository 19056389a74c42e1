"""What has changed between a run and the one that it updates."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from ..answers.finding import OWN
from ..domains.class_names import UNKNOWN_NAME
from ..formats.run_record import Changes
from ..heads.core.features import UNCHECKED, ArrayFeatures
from ..heads.model.model import Model
from ..heads.model.predictions import Predictions
from ..runs.columns import Columns
from ..runs.memory import Memory
from ..tasks.pair import DomainPair


def earlier_groups(pair: DomainPair, predictions: Predictions, before: Memory) -> dict[int, int]:
    """For each group, the parent's group that it goes on from: that of most of its remembered members, if any."""
    then, members = dict(zip(map(bytes, before.past.digests), before.groups, strict=True)), defaultdict[int, list](list)
    groups = (predictions.group + 1).cpu().numpy()
    for row in np.flatnonzero(groups).tolist():
        if (digest := bytes(pair.target.digests[row])) in then:
            members[int(groups[row])].append(then[digest])
    commonest = {group: Counter(own).most_common(1)[0] for group, own in members.items()}
    return {group: was for group, (was, count) in commonest.items() if was and 2 * count >= len(members[group])}


def changes_since(
    parent: Path,
    table: Columns,
    before: Memory,
    pair: DomainPair,
    model: Model,
    predictions: Predictions,
    groups: Mapping[int, int],
    same_images: bool,
) -> Changes:
    assert pair.ages is not None
    names, own = [*pair.classes, *pair.new_classes, UNKNOWN_NAME], pair.ages == OWN
    predicted = predictions.prediction.cpu().numpy()
    now = Counter(np.array(names, object)[predicted[own]])
    then = Counter(np.array([*table.names, UNKNOWN_NAME], object)[table.prediction])
    shares = {name: [round(counts[name] / counts.total(), 4) for counts in (then, now)] for name in names}

    unaided = model.label(ArrayFeatures(torch.from_numpy(before.past.features).to(model.head.device)))
    said = dict(zip(map(bytes, before.past.digests), (names[n] for n in unaided.prediction.tolist()), strict=True))
    answers, answered = (
        before.standing(),
        np.flatnonzero(pair.checked.labels != UNCHECKED) if pair.checked else predicted[:0],
    )
    final = said | {bytes(pair.target.digests[row]): names[predicted[row]] for row in answered}
    earlier = {
        d: label
        for d, label in zip(map(bytes, before.past.digests), before.past.labels, strict=True)
        if d not in answers
    }
    present = set((predictions.group.cpu().numpy()[own] + 1).tolist()) - {0}
    return Changes(
        parent=str(parent),
        same_images=same_images,
        new_classes=[name for name in names[:-1] if name not in table.names],
        shares=shares,
        new_groups=sorted(present - groups.keys()),
        earlier=len(earlier),
        flipped=sum(final[digest] != label for digest, label in earlier.items()),
        answers=len(answers),
        contradicted=sum(said[digest] != label for digest, label in answers.items()),
    )
