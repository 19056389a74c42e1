"""The constants of the learner in `correction.py`. scripts/fit_learner.py fits them to simulated answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The prior is the head's view of an image. It is scaled by the head's confidence to the power `boldness`.
    boldness: float = 0.761
    runner_up: float = 0.765  # The second class gets this times its odds against the best.
    known_power: float = 0.172  # The classes fade with the chance of being known to this power.
    # Answers within this cosine distance inherit the head's unknown, which keeps as much as `unclaimed` answers would.
    heir_reach: float = 0.0585
    unclaimed: float = 0.784

    # How much the prior counts before any answer, and how firmly that is held against the answers.
    trust: float = 1.51
    firmness: float = 0.851
    lopsided_firmness: float = 44.0  # The answers count by their evenness to this power.

    # The kernel is the cosine, and a peak of this height and width.
    peak: float = 0.342
    peak_width: float = 1.22
    noise: float = 0.452
    # An answer is noisier for each other one within this reach, while much of the target is not covered.
    repeats: float = 3.57
    repeats_reach: float = 0.421
    reach: float = 1.08  # An answer covers the images within about this cosine distance.
    sharpness: float = 5.96  # From the regression to logits.
    unknown_bonus: float = 2.92  # On the logit of unknown, once it has been answered, if all is evenly covered.

    # The votes' weight is this, times the coverage and the evenness to their powers.
    votes: float = 10.5
    votes_coverage: float = 1.0
    votes_evenness: float = 2.24
    penalty: float = 3.3
    # A class's votes are divided by its relative size plus `least_size`, to the power `balance`.
    balance: float = 1.22
    least_size: float = 0.713

    # The logits are divided by a temperature, which makes the confidence true and changes no prediction.
    temperature: float = 2.73
    for_doubt: float = 0.709
    for_trust: float = 0.346
    for_outcomes: float = 0.296


TUNING = Tuning()
