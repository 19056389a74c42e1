"""The constants of the learner in `correction.py`. scripts/fit_learner.py fits them to simulated answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The prior is the head's view of an image. It is scaled by the head's confidence to the power `boldness`.
    boldness: float = 0.654
    runner_up: float = 0.745  # The second class gets this times its odds against the best.
    known_power: float = 0.205  # The classes fade with the chance of being known to this power.

    # How much the prior counts before any answer, and how firmly that is held against the answers.
    trust: float = 1.39
    firmness: float = 1.24
    lopsided_firmness: float = 30.9  # The firmness is divided by the answers' evenness to this power.

    # The kernel is the cosine, and a peak of this height and width.
    peak: float = 0.603
    peak_width: float = 0.83
    noise: float = 0.505
    repeats: float = 1.45  # More noise for each further answer of a class, while much of the target is not covered.
    reach: float = 0.882  # An answer covers the images within about this cosine distance.
    sharpness: float = 5.02  # From the regression to logits.
    unknown_bonus: float = 0.727  # On the logit of unknown, once it has been answered, if all is evenly covered.

    # The votes' weight is this, times the coverage and the evenness to their powers.
    votes: float = 9.63
    votes_coverage: float = 0.576
    votes_evenness: float = 1.11
    penalty: float = 2.28
    # A class's votes are divided by its relative size plus `least_size`, to the power `balance`.
    balance: float = 1.11
    least_size: float = 0.825

    # The logits are divided by a temperature, which makes the confidence true and changes no prediction.
    temperature: float = 2.62
    for_doubt: float = 0.877
    for_trust: float = 0.315
    for_outcomes: float = 0.309


TUNING = Tuning()
