"""What right answers do to a run, on made-up targets of many shapes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import checked
from sklearn.metrics import recall_score
from torch.nn.functional import normalize

from unida.heads.auto.head import Auto
from unida.heads.core.features import UNCHECKED, ArrayFeatures, Task
from unida.heads.core.linear import class_means
from unida.heads.core.metrics import overall_score
from unida.heads.core.scores import Scores
from unida.heads.core.training import Monitor
from unida.heads.model.asking import Target
from unida.heads.model.candidates import HEAD
from unida.heads.model.correction import THRESHOLD, Corrector
from unida.heads.model.fitting import fit_model
from unida.heads.model.prior import Prior


class Adapted:
    """The default head on Gaussian classes of these sizes."""

    def __init__(self, source, target, noise, shift, dimension=32, seed=0):
        random = np.random.default_rng(seed)
        centres = random.normal(size=(len(target), dimension))
        moved = centres + random.normal(0, shift, centres.shape)
        labels = np.repeat(np.arange(len(source)), source)
        self.truth = torch.from_numpy(random.permutation(np.repeat(np.arange(len(target)), target)))
        ours, theirs = (
            ArrayFeatures(torch.from_numpy(random.normal(means, noise)).float())
            for means in (centres[labels], moved[self.truth])
        )
        task = Task(ours, torch.from_numpy(labels), len(source), theirs)
        model, self.at_first = fit_model(Auto(Auto.Settings(), torch.device("cpu")), task, Monitor())
        self.scores = self.at_first.scores
        self.prior = model.prior(task)
        self.classes = len(target)
        self.target = Target(model, self.scores, self.prior, torch.ones(len(self.truth), dtype=torch.bool))

    def after(self, rows):
        """The predictions after right answers about these rows."""
        if not len(rows):
            return self.at_first.prediction
        return predicted(self.scores, self.prior, rows, self.truth[rows], self.classes)

    def questions(self, count):
        """The rows that the learner asks about, when each question gets the right answer."""
        labels = torch.full_like(self.truth, UNCHECKED)
        for _ in range(count):
            (row,) = self.target.learn(labels, self.classes).question(torch.zeros_like(self.target.askable)).rows
            labels[row] = self.truth[row]
        return (labels != UNCHECKED).nonzero()[:, 0].tolist()


def predicted(scores, prior, rows, labels, classes):
    corrector, _ = Corrector.fit(scores, prior, checked(len(scores.closest), list(rows), labels, classes))
    return corrector.correct(scores).prediction(THRESHOLD)


def worst_fall(curve):
    """The most by which a point lies below an earlier one."""
    return (np.maximum.accumulate(curve) - curve).max()


LONG_TAIL = [600, 120, 60, 40, 20, 20, 10, 10, 10, 10]
# The arguments of `Adapted`: the sizes of the source's and target's classes, the noise, the shift and the dimension.
SHAPES = {
    "two classes": ([40, 40], [450, 450], 2.5, 0.7),
    "five source images a class": ([5, 5], [880, 20], 2.5, 0.2, 128),
    "a rare class": ([40, 40], [875, 25], 1.5, 0.5),
    "a rare new class": ([40] * 3, [295] * 3 + [15], 1.2, 0.5),
    "a long tail": ([20] * 10, LONG_TAIL, 1.5, 0.5),
    "a long tail with new classes": ([20] * 7, LONG_TAIL, 1.5, 0.5),
    "many classes": ([8] * 150, [6] * 150, 1.1, 0.4),
    "many classes that overlap": ([12] * 250, [12] * 250, 2.75, 1.1, 128),
    "a useless source": ([20] * 6, [150] * 6, 5.0, 4.0),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow(after=3)
def test_the_learning_curve_does_not_fall(shape):
    curves = []
    for seed in range(5):
        task = Adapted(*SHAPES[shape], seed=seed)
        truth = task.truth[400:]
        predictions = (task.after(range(count))[400:] for count in (0, 1, 4, 7, 10, 40, 160, 400))
        curves.append([100 * recall_score(truth, one, labels=truth.unique(), average="macro") for one in predictions])
    curve = np.mean(curves, 0)
    assert worst_fall(curve) <= 2
    assert curve[-1] > curve[0]


def test_answers_of_unknown_do_not_lower_the_h_score():
    curves = []
    for seed in range(10):
        task = Adapted([20] * 8, [60] * 12, noise=1.7, shift=0.6, seed=seed)
        truth = torch.where(task.truth < 8, task.truth, -1)
        later = (predicted(task.scores, task.prior, range(count), truth[:count], 8) for count in (4, 10, 40, 160))
        curves.append([overall_score(truth[160:].numpy(), one[160:].numpy()) for one in (task.after([]), *later)])
    curve = np.mean(curves, 0)
    assert worst_fall(curve) <= 2
    assert curve[-1] > curve[0] + 5


def test_a_class_without_an_answer_keeps_what_the_source_taught():
    task = Adapted(*SHAPES["many classes"], seed=0)
    rows = (task.truth < 75).nonzero()[:150, 0].tolist()
    others = task.truth >= 75
    before, after = ((task.after(given) == task.truth)[others].float().mean() for given in ([], rows))
    assert after > before - 0.03


@pytest.mark.parametrize("seed", range(3))
def test_confirming_many_easy_images_of_the_common_class_adds_no_errors(seed):
    task = Adapted([40] * 3, [980, 10, 10], noise=1.0, shift=0.3, seed=seed)
    asked = task.questions(20)
    easiest = [row for row in task.at_first.confidence.argsort(descending=True).tolist() if task.truth[row] == 0]
    errors = [(task.after(sorted({*asked, *easiest[:count]})) != task.truth).sum() for count in (0, 24, 100, 500)]
    assert max(errors) <= errors[0] + 3


def test_questions_turn_to_the_rare_classes():
    tasks = [Adapted(*SHAPES["a long tail with new classes"], seed=seed) for seed in range(3)]
    answers = torch.stack([task.truth[task.questions(40)] for task in tasks])
    assert (answers == 0).float().mean() < 0.55  # It has two thirds of the images.
    assert np.mean([len(row.unique()) for row in answers]) >= 9  # Random questions find about seven.


def clusters(classes, each, spread, dimension=24):
    random = torch.Generator().manual_seed(0)
    truth = torch.arange(classes * each) % classes
    rows = torch.randn(classes, dimension, generator=random)[truth]
    rows = rows + spread * torch.randn(rows.shape, generator=random)
    return truth, normalize(rows - rows.mean(0), dim=1)


def believing(closest, embedding):
    """A head that says this, and a source that would have taught it so."""
    scores = Scores(closest, torch.linspace(0, 0.1, len(closest)), torch.full((len(closest),), 0.9), embedding)
    return scores, Prior(class_means(embedding, closest, int(closest.max()) + 1), threshold=0.5, spread=0.2)


def test_the_answers_say_how_far_the_head_is_trusted():
    truth, embedding = clusters(8, 30, 3.0)
    given = checked(240, list(range(64)), truth[:64], 8)
    guesses = torch.randint(8, (240,), generator=torch.Generator().manual_seed(1))
    good, poor = (Corrector.fit(*believing(closest, embedding), given)[0] for closest in (truth, guesses))
    assert good.for_classes[HEAD] > 1.5
    assert poor.for_classes[HEAD] < 0.5


@pytest.mark.parametrize("dimension", [24, 600])
def test_naming_one_group_leaves_the_other_classes_and_groups_alone(dimension):
    truth, embedding = clusters(8, 40, 0.8, dimension)
    scores, _ = believing(truth.clamp_max(4), embedding)
    scores = replace(scores, unknown_score=(truth >= 5).float())
    prior = Prior(class_means(embedding, truth, 8)[:5], threshold=0.5, spread=0.5)
    rows = (truth == 5).nonzero()[:25, 0].tolist()
    wanted = torch.where(truth > 5, -1, truth)
    assert (predicted(scores, prior, rows, truth[rows], 6) == wanted).float().mean() > 0.98


@pytest.mark.parametrize("exceptions", [1, 3])
def test_a_few_unknown_answers_among_a_named_groups_do_not_undo_it(exceptions):
    task = Adapted([20] * 5, [60] * 8, noise=0.8, shift=0.3)
    group = (task.truth == 5).nonzero()[:, 0]
    rows = [*group[:25].tolist(), *(task.truth < 5).nonzero()[:15, 0].tolist()]
    labels = task.truth[rows].index_fill(0, torch.arange(exceptions), -1)
    assert (predicted(task.scores, task.prior, rows, labels, 6)[group[25:]] == 5).all()


def test_a_rare_new_class_of_a_large_target_is_learnt_among_hundreds_of_other_answers():
    truth, embedding = clusters(6, 2000, 0.7)
    kept = (truth < 5) | (torch.arange(len(truth)) < 180)
    truth = truth[kept]
    embedding = embedding[kept]
    scores, prior = believing(truth.clamp_max(4), embedding)
    rows = [*range(30), *range(200, 600)]
    found = predicted(replace(scores, unknown_score=(truth == 5).float()), prior, rows, truth[rows], 6)
    assert (found[truth == 5] == 5).float().mean() > 0.85
    assert (found == truth).float().mean() > 0.99


def test_neither_the_classes_numbers_nor_the_answers_order_count():
    truth, embedding = clusters(5, 30, 2.5)
    scores, prior = believing(truth, embedding)
    rows = list(range(3, 40))
    numbers = torch.tensor([3, 0, 4, 1, 2])
    corrector, _ = Corrector.fit(scores, prior, checked(150, rows, truth[rows], 5))
    wanted = corrector.correct(scores).probabilities
    scores = scores.renumbered(numbers, 5)
    prior = replace(prior, means=class_means(prior.means, numbers, 5))
    fitted_again, _ = Corrector.fit(scores, prior, checked(150, rows[::-1], numbers[truth[rows[::-1]]], 5))
    for other in (fitted_again, corrector.renumbered(numbers)):
        torch.testing.assert_close(other.correct(scores).probabilities[:, numbers], wanted, atol=1e-3, rtol=0)
