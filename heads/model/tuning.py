"""The constants of the learner in `correction.py`. scripts/fit_learner.py fits them to simulated answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The prior is the head's view of an image. It is scaled by the head's confidence to the power `boldness`.
    boldness: float = 0.535
    runner_up: float = 0.693  # The second class gets this times its odds against the best.
    known_power: float = 0.295  # The classes fade with the chance of being known to this power.

    # How much the prior counts before any answer, and how firmly that is held against the answers.
    trust: float = 1.26
    firmness: float = 0.993
    lopsided_firmness: float = 18.5  # The firmness is divided by the answers' evenness to this power.

    # The kernel is the cosine, and a peak of this height and width.
    peak: float = 0.714
    peak_width: float = 1.45
    noise: float = 0.641
    repeats: float = 1.03  # More noise for each further answer of a class, while much of the target is not covered.
    reach: float = 0.682  # An answer covers the images within about this cosine distance.
    sharpness: float = 4.49  # From the regression to logits.
    unknown_bonus: float = 1.8  # On the logit of unknown, once it has been answered, if all is evenly covered.

    # The votes' weight is this, times the coverage and the evenness to their powers.
    votes: float = 9.1
    votes_coverage: float = 0.348
    votes_evenness: float = 0.738
    penalty: float = 1.36
    # A class's votes are divided by its relative size plus `least_size`, to the power `balance`.
    balance: float = 1.04
    least_size: float = 0.903

    temperature: float = 1.75  # It only calibrates the probabilities.


TUNING = Tuning()
