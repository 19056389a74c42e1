import copy
import pickle

import joblib
import numpy as np
import pytest
import torch
from samples import attribute_values, clusters
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import unida
from unida.api.estimators import Estimator
from unida.heads.methods import METHODS

(X, Y), (TARGET, CLASSES) = clusters(range(4), 20, 1), clusters([0, 1, 2, 10], 20, 2, 0.3)


@pytest.mark.parametrize("kind", Estimator.__subclasses__())
def test_fit_predict_and_clone_on_arrays_and_tensors(kind):
    # DANCE and UniOT draw a new class into a source class that the target lacks, so their source has none such.
    kept = (3 if kind in (unida.DANCE, unida.UniOT) else 4) > Y
    x, y = X[kept], Y[kept]
    model = kind(reject=0.25, **({} if kind is unida.Auto else {"steps": 60}))
    twin, table = clone(model), attribute_values()[: y.max() + 1]
    assert twin.get_params() == model.get_params()
    assert twin.get_params()["reject"] == 0.25
    predicted = model.fit(x[:, 0], y + 5, TARGET[:, 0], table).predict(TARGET[:, 0])
    assert (predicted == np.where(CLASSES < 4, CLASSES + 5, -1)).mean() > 0.9
    tensors = [torch.from_numpy(array[::-1].copy()) for array in (x, y + 5, TARGET)]
    assert (twin.fit(*tensors, table).predict(TARGET) == predicted).all()
    assert model.predict_attributes(TARGET).shape == (80, 12)
    assert ((model.predict_groups(TARGET) > 0) == (predicted == -1)).all()


def test_every_method_has_an_estimator():
    assert {kind.method for kind in Estimator.__subclasses__()} == {
        name for name in METHODS if not METHODS[name].needs_words
    }


def test_mistakes_are_named():
    with pytest.raises(NotFittedError):
        unida.Auto().predict(X)
    with pytest.raises(TypeError, match="no setting widht"):
        unida.Auto(widht=3)
    for arguments, cause in (
        ((X, Y[1:], TARGET), "one label"),
        ((X, Y, TARGET[..., 1:]), "dimension 47"),
        ((X * np.nan, Y, TARGET), "NaN"),
    ):
        with pytest.raises(unida.InputError, match=cause):
            unida.Auto().fit(*arguments)


@pytest.mark.parametrize("kind", Estimator.__subclasses__())
def test_a_fitted_estimator_survives_pickle_joblib_and_deepcopy(kind):
    model = kind(reject=0.25, **({} if kind is unida.Auto else {"steps": 20})).fit(X, Y, TARGET, attribute_values()[:4])
    wanted = model.unknown_score(TARGET)
    joblib.dump(model, "model.joblib")
    for twin in (pickle.loads(pickle.dumps(model)), joblib.load("model.joblib"), copy.deepcopy(model)):
        assert (twin.unknown_score(TARGET) == wanted).all()
        assert (twin.predict(TARGET) == model.predict(TARGET)).all()


def test_source_only_does_not_depend_on_the_target():
    first, second = (unida.SourceOnly(steps=20).fit(X, Y, target) for target in (TARGET, 3 * TARGET[:7, :, ::-1]))
    assert (first.unknown_score(TARGET) == second.unknown_score(TARGET)).all()
