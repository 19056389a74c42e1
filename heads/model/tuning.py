"""The constants of the learner in `correction.py`. scripts/fit_learner.py fits them to simulated answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The prior is the head's view of an image. It is scaled by the head's confidence to the power `boldness`.
    boldness: float = 0.738
    runner_up: float = 0.778  # The second class gets this times its odds against the best.
    known_power: float = 0.195  # The classes fade with the chance of being known to this power.
    # Answers within this cosine distance inherit the head's unknown, which keeps as much as `unclaimed` answers would.
    heir_reach: float = 0.0491
    unclaimed: float = 0.61

    # How much the prior counts before any answer, and how firmly that is held against the answers.
    trust: float = 1.62
    firmness: float = 1.07
    lopsided_firmness: float = 47.2  # The firmness is divided by the answers' evenness to this power.

    # The kernel is the cosine, and a peak of this height and width.
    peak: float = 0.527
    peak_width: float = 0.657
    noise: float = 0.468
    # An answer is noisier for each other one within this reach, while much of the target is not covered.
    repeats: float = 2.89
    repeats_reach: float = 0.343
    reach: float = 1.04  # An answer covers the images within about this cosine distance.
    sharpness: float = 4.43  # From the regression to logits.
    unknown_bonus: float = 2.5  # On the logit of unknown, once it has been answered, if all is evenly covered.

    # The votes' weight is this, times the coverage and the evenness to their powers.
    votes: float = 10.2
    votes_coverage: float = 0.543
    votes_evenness: float = 1.92
    penalty: float = 2.29
    # A class's votes are divided by its relative size plus `least_size`, to the power `balance`.
    balance: float = 0.949
    least_size: float = 0.847

    # The logits are divided by a temperature, which makes the confidence true and changes no prediction.
    temperature: float = 2.6
    for_doubt: float = 0.9
    for_trust: float = 0.3
    for_outcomes: float = 0.31


TUNING = Tuning()
