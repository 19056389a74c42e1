"""Fit the learner's constants to simulated answers: on all the fields, and again without each in turn."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from evaluation.answering import Fitted, Given, whole_tasks
from evaluation.data_sets import DataSet, every_field, parser
from evaluation.field_tasks import FieldTask, Labelled
from evaluation.fitting import save
from torch import Tensor

from unida.heads.core.features import UNCHECKED, Checked
from unida.heads.core.scores import Scores
from unida.heads.model.correction import Corrector
from unida.heads.model.tuning import Tuning

# No fit starts from the shipped constants, which have seen every field.
START = replace(Tuning(**dict.fromkeys(asdict(Tuning()), 1.0)), sharpness=5.0, votes=10.0, lopsided_firmness=10.0)
START = replace(START, repeats_reach=0.3, heir_reach=0.2, unclaimed=0.3, for_doubt=0.0, for_trust=0.0, for_outcomes=0.0)
CALIBRATION = {"temperature": 2.0, "for_doubt": 0.5, "for_trust": 0.5, "for_outcomes": 0.2}
MOST_IMAGES = 600
LEAST_CHANCE = 0.05  # Added to each image's probability, so that the hopeless ones do not steer the fit.
STEPS, BATCH, RATE = 800, 8, 0.08


@dataclass(frozen=True)
class Habit:
    """A way of answering: so many `questions`, after which the user labels most of so many `groups`."""

    questions: int = 0
    groups: int = 0
    names: bool = True
    at_random: bool = False
    slips: bool = False
    condition: str | None = None

    def answers(self, task: Fitted, random: np.random.Generator) -> Given:
        count = min(self.questions, 2 * len(task.truth) // 3)
        if self.at_random:
            return task.rightly(random.permutation(len(task.truth))[:count].tolist())
        given = task.review(count, max(10, count // 5), random if self.slips else None)
        in_a_group = np.isin(task.truth, random.permutation(np.unique(task.truth))[: self.groups])
        return given | task.rightly(np.flatnonzero(in_a_group & (random.random(len(task.truth)) < 0.6)).tolist())


HABITS = (
    *[Habit(40)] * 5,
    *(Habit(count) for count in (1, 3, 10, 100, 200)),
    *(Habit(count, names=False) for count in (3, 10, 40)),
    *(Habit(questions, groups) for questions, groups in ((0, 1), (0, 3), (20, 2))),
    Habit(groups=2, names=False),
    Habit(2, groups=1, names=False),
    *(Habit(20, condition=condition) for condition in ("long-tail", "one-big-class", "one-big-new-class")),
    Habit(20, at_random=True),
    Habit(40, slips=True),
)


@dataclass(frozen=True)
class Episode:
    """`wanted` is each image's right outcome, which is unknown for a class that no answer has reached."""

    field: str
    habit: Habit
    scores: Scores
    threshold: float
    checked: Checked
    wanted: Tensor

    def chances(self, tuning: Tuning) -> tuple[Tensor, Tensor]:
        """For each image without an answer: the probability of its right outcome, and whether that is unknown."""
        left = self.checked.labels == UNCHECKED
        logits = Corrector.fit(self.scores, self.threshold, self.checked, tuning)[0].logits(self.scores[left])
        wanted = self.wanted[left]
        return logits.softmax(1).gather(1, wanted[:, None])[:, 0], wanted == self.checked.classes

    def error(self, tuning: Tuning) -> Tensor:
        """For a user who calls images unknown, those count as much as all the others, as they do in H."""
        chances, unknown = self.chances(tuning)
        losses = -(chances + LEAST_CHANCE).log()
        if self.habit.names or unknown.all() or not unknown.any():
            return losses.mean()
        return (losses[unknown].mean() + losses[~unknown].mean()) / 2

    def surprise(self, tuning: Tuning) -> Tensor:
        return -(self.chances(tuning)[0] + 1e-6).log().mean()


def generated_tasks() -> list[FieldTask]:
    """Clear clusters, and many classes in families. The fields have few tasks of either kind."""
    random = np.random.default_rng(0)

    def task(classes: int, each: int, spread: float, family: int = 1) -> FieldTask:
        centres = random.normal(size=(classes, 64))
        centres = centres[np.arange(classes) // family] + random.normal(0, 0.6, centres.shape) * (family > 1)
        order, own = random.permutation(classes), 1 + classes // 8

        def domain(present: np.ndarray) -> Labelled:
            labels = random.permutation(np.repeat(present, each))
            looks = centres + random.normal(0, 0.3, 64) + random.normal(0, 0.4, centres.shape) * (family > 1)
            rows = looks[labels] + random.normal(0, spread, (len(labels), 64))
            return Labelled(torch.from_numpy(rows).float()[:, None], labels.astype(str))

        return FieldTask(domain(order[own:]), domain(order[:-own]))

    clear = [task(classes, 30, spread) for classes in (7, 14) for spread in (0.4, 1.0)]
    return clear + [task(classes, 12, spread, 3) for classes, spread in ((25, 1.0), (40, 0.9), (55, 1.0))]


def episodes(images: DataSet, count: int, generated: bool = False) -> Iterator[Episode]:
    """Generated tasks take only the head's weights from the set."""
    tasks, random = generated_tasks() if generated else whole_tasks(images), np.random.default_rng(0)
    for number in range(count):
        habit, task = HABITS[number % len(HABITS)], tasks[number % len(tasks)]
        order = random.permutation(len(task.target.labels))
        task = FieldTask(task.source, task.target[np.sort(order[: min(MOST_IMAGES, len(order) * 9 // 10)])])
        if habit.condition and set(task.target.classes) - set(task.source.classes):
            task = task.under(habit.condition, number)
        fitted = replace(Fitted.of(images, task, habit.names), tuning=START)
        checked, outcomes = fitted.checked(habit.answers(fitted, random))
        matches = torch.from_numpy(fitted.truth).to(outcomes.device)[:, None] == outcomes
        wanted = torch.where(matches.any(1), matches.int().argmax(1), checked.classes)
        yield Episode(
            "generated" if generated else images.name, habit, fitted.scores, fitted.model.threshold, checked, wanted
        )


def descend(
    practice: Sequence[Episode],
    start: Tuning,
    names: Collection[str],
    loss: Callable[[Episode, Tuning], Tensor],
    steps: int,
) -> Tuning:
    """Gradient descent on the logarithms of the constants with these names."""
    logarithms = {name: torch.tensor(getattr(start, name)).log().requires_grad_() for name in names}
    optimiser, random = torch.optim.Adam(logarithms.values()), np.random.default_rng(0)
    for step in range(steps):
        tuning = replace(start, **{name: value.exp() for name, value in logarithms.items()})
        batch = (practice[place] for place in random.choice(len(practice), BATCH))
        optimiser.zero_grad()
        torch.stack([loss(episode, tuning) for episode in batch]).sum().backward()
        torch.nn.utils.clip_grad_norm_(logarithms.values(), 2)
        optimiser.param_groups[0]["lr"] = RATE * (1 - step / steps)
        optimiser.step()
    return replace(start, **{name: float(f"{value.exp().item():.3g}") for name, value in logarithms.items()})


def fit(practice: Sequence[Episode]) -> Tuning:
    """First the constants that decide the predictions, and then those that make the confidence true."""
    tuning = descend(practice, START, [name for name in asdict(START) if name not in CALIBRATION], Episode.error, STEPS)
    return descend(practice, replace(tuning, **CALIBRATION), CALIBRATION, Episode.surprise, STEPS // 3)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--episodes", type=int, default=4 * len(HABITS), help="for each field")
    options.add_argument(
        "--left-out", type=Path, help="for the fits without each, such as scripts/evaluation/left_out_learner.json"
    )
    arguments = options.parse_args()
    fields = every_field(arguments)
    practice = [episode for images in fields for episode in episodes(images, arguments.episodes)]
    practice += episodes(fields[0], 2 * arguments.episodes, generated=True)
    print(f"The constants to ship are {fit(practice)}", flush=True)
    if arguments.left_out:
        without = {images.name: [one for one in practice if one.field != images.name] for images in fields}
        save(arguments.left_out, {name: asdict(fit(others)) for name, others in without.items()})


if __name__ == "__main__":
    main()
