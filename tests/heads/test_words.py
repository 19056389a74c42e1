from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import attribute_values, make_task
from torch.nn.functional import normalize

from unida.heads.auto.head import Auto
from unida.heads.baselines.text import calibrated_temperature
from unida.heads.core.features import ArrayFeatures
from unida.heads.core.linear import class_means
from unida.heads.core.training import Monitor
from unida.heads.core.words import Words
from unida.heads.model.fitting import fit_model
from unida.heads.model.model import Model
from unida.heads.model.naming import best_names, name_groups, split_by_names
from unida.retrieval.search import Search

CENTRES = torch.from_numpy(np.random.default_rng(0).normal(size=(64, 48))).float()
NAMES = normalize(CENTRES - CENTRES.mean(1, keepdim=True), dim=1)
WORDS = Words(NAMES[:6], NAMES[6:60], NAMES[60:62], None, torch.empty(0, 0))


def fit(task, **settings):
    return fit_model(Auto(Auto.Settings(**settings), torch.device("cpu")), task, Monitor())


def test_groups_get_their_own_names():
    task, _, classes = make_task()
    group = fit(replace(task, words=WORDS))[1].group
    named = name_groups(WORDS, task.target, group)
    assert [named[int(group[classes == label][0])].places for label in (10, 11, 12)] == [[4], [5], [6]]


def test_synonyms_count_as_one_and_a_mixed_or_foreign_group_gets_a_guess():
    axes = torch.eye(8)
    vocabulary = normalize(torch.stack([axes[0], axes[0] + 0.1 * axes[7], axes[1], axes[2], axes[3]]), dim=1)
    words = Words(axes[:0], vocabulary, 0.01 * axes[6:7], None, torch.empty(0, 0))
    groups = [normalize(axes[:1] + 0.99 * axes[1:2]), axes[1:4], axes[5:6]]
    clear, mixed, foreign = best_names(words, groups, 0 * axes[0])
    assert clear.places == [0, 2]
    assert not clear.guess
    assert sorted(mixed.places) == [2, 3, 4]
    assert mixed.guess
    assert foreign.guess
    assert foreign.places


def test_of_two_names_that_fit_alike_the_everyday_one_leads():
    axes = torch.eye(4)
    words = Words(axes[:0], normalize(axes[:1] + torch.tensor([[0.0], [0.1]]) * axes[1]), axes[3:], None, axes[:0])
    firsts = [
        best_names(replace(words, rarity=rarity), [axes[:1]], 0 * axes[0])[0].places[0]
        for rarity in (None, torch.tensor([16.0, 7.0]))
    ]
    assert firsts == [0, 1]


def test_text_reads_its_own_columns_of_joined_features():
    task = make_task()[0]
    wide = [
        ArrayFeatures(torch.cat([-part.array, part.array], 2), parts=[(48, 0)] * 2)
        for part in (task.source, task.target)
    ]
    words = replace(WORDS, columns=(48, 96))
    model, predictions = fit(replace(task, source=wide[0], target=wide[1], words=words))
    trust_in_favour, _ = model.head.text.trust
    assert trust_in_favour > 0.5
    assert sorted(named.places[0] for named in name_groups(words, wide[1], predictions.group).values()) == [4, 5, 6]


def test_text_unmasks_a_look_alike_that_the_images_alone_accept():
    task, truth, _ = make_task(target=[0, 1, 2, 3, 10])
    target = task.target.array.clone()
    target[75:100] = target[75:100].lerp(1 + CENTRES[20], 0.35)
    words = replace(WORDS, vocabulary=torch.cat([NAMES[6:20], normalize(NAMES[3:4].lerp(NAMES[20], 0.35))]))
    task = replace(task, target=ArrayFeatures(target))
    plain = fit(task)[1]
    model, read = fit(replace(task, words=words))
    assert (plain.prediction[75:100] == 3).float().mean() > 0.8
    assert (read.prediction[75:100] == 3).float().mean() < 0.3
    assert (read.prediction[:75].numpy() == truth[:75]).all()
    loaded = Model.from_state(Auto(Auto.Settings(), torch.device("cpu")), model.state())
    torch.testing.assert_close(
        loaded.predict(task.target).scores.unknown_score, read.scores.unknown_score, atol=1e-3, rtol=0
    )


def test_a_vocabulary_with_no_words_for_the_domain_cannot_vouch_for_a_class():
    task, truth, _ = make_task()
    foreign = normalize(0.01 * torch.randn(2500, 48, generator=torch.Generator().manual_seed(0)) - 1, dim=1)
    plain = fit(task)[1]
    read = fit(replace(task, words=replace(WORDS, vocabulary=foreign)))[1]
    gained = plain.scores.unknown_score.logit() - read.scores.unknown_score.logit()
    assert gained.max() < 0.5
    assert (read.prediction[truth == -1] == -1).float().mean() > 0.9


@pytest.mark.parametrize("names", [NAMES[:6].roll(1, 0), NAMES[30:36]], ids=["shuffled", "meaningless"])
def test_names_that_do_not_explain_the_source_change_nothing(names):
    task = make_task()[0]
    with_text = fit(replace(task, words=replace(WORDS, classes=names)))[1]
    assert torch.equal(with_text.scores.unknown_score, fit(task)[1].scores.unknown_score)


def test_words_give_an_attribute_that_no_seen_class_has():
    task, _, classes = make_task()
    table = torch.from_numpy(attribute_values()[:6]).float().index_fill(1, torch.tensor(0), 0)
    traits = torch.cat([NAMES[11:12], NAMES[40:51]])
    task = replace(task, attributes=table, words=replace(WORDS, attributes=traits))
    with_text, without = (fit(task, text=text)[1].attributes[:, 0] for text in (True, False))
    assert with_text[classes == 11].min() > 0.5
    assert with_text[classes != 11].max() < 0.5
    assert without.max() < 0.01


def test_the_calibrated_temperature_follows_the_cosines_scale():
    random = torch.Generator().manual_seed(0)
    labels = torch.arange(400) % 8
    cosines = 0.1 * (torch.eye(8)[labels] + 0.3 * torch.randn(400, 8, generator=random))
    assert calibrated_temperature(4 * cosines, labels) == pytest.approx(
        4 * calibrated_temperature(cosines, labels), rel=0.2
    )


def test_a_group_is_split_only_where_its_halves_have_different_names():
    task, _, classes = make_task(target=[10, 11, 12])
    embedding = normalize(task.target.array[:, 0] - 1, dim=1)
    group = torch.from_numpy(classes == 12).long()
    centres = split_by_names(WORDS, task.target, embedding, group, class_means(embedding, group, 2), Search())
    assert len(centres) == 3
    assert sorted((centres @ NAMES.T).argmax(1).tolist()) == [10, 11, 12]
