"""Each method as a scikit-learn-style estimator on plain arrays or tensors."""

import dataclasses
import inspect
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import InputError, some
from ..extract.files.decoding import digest_of
from ..extract.files.tensor_files import as_array
from ..fitting.advice import FOR_AN_ESTIMATOR, worded
from ..heads.core.features import ArrayFeatures, Task, gathered
from ..heads.core.metrics import UNKNOWN
from ..heads.core.training import Monitor
from ..heads.methods import METHODS
from ..heads.model.fitting import fit_model
from ..heads.model.model import Model, Predictions
from ..system.devices import choose_device, for_heads


class Estimator(BaseEstimator):
    """The constructor takes `device` and the method's settings. Unknown is -1 among numeric labels, else "unknown"."""

    method: ClassVar[str]
    device: str | None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "method" not in vars(cls):
            return
        defaults = {field.name: field.default for field in dataclasses.fields(METHODS[cls.method].Settings)}
        defaults["device"] = None

        def __init__(self: Estimator, **settings: Any) -> None:
            if unknown := sorted(settings.keys() - defaults.keys()):
                raise TypeError(f"{cls.__name__} has no setting {some(unknown)}. See `unida settings {cls.method}`.")
            for name, value in (defaults | settings).items():
                setattr(self, name, value)

        # scikit-learn reads an estimator's parameters from this signature.
        parameter = inspect.Parameter
        named = [parameter(name, parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
        __init__.__signature__ = inspect.Signature([parameter("self", parameter.POSITIONAL_ONLY), *named])  # type: ignore
        cls.__init__ = __init__  # type: ignore

    def fit(self, X: Any, y: Any, X_target: Any, attributes: Any = None) -> Self:
        """`X` and `X_target` are (images, dimension) or (images, views, dimension).

        `attributes` is (classes, attributes) in 0 to 1, with its rows in the order of the sorted labels.
        """
        values = self.get_params()
        device = for_heads(choose_device(values.pop("device")))
        method = METHODS[self.method]
        head = method(method.Settings.build(method.name, values), device)
        source = _features(X, "X")
        names = as_array(y)
        target = _features(X_target, "X_target", source.shape[2])
        if names.shape != source.shape[:1]:
            raise InputError(f"X has {len(source)} rows but y has shape {names.shape}. Give one label for each row.")
        classes, labels = np.unique(names, return_inverse=True)
        unknown = UNKNOWN if classes.dtype.kind in "iufb" else UNKNOWN_NAME
        if unknown in classes.tolist():
            raise InputError(
                f"y holds the label {unknown!r}, which is the prediction for unknown images. Rename that class."
            )
        table = None if attributes is None else torch.tensor(as_array(attributes).astype(np.float32), device=device)
        if table is not None and (
            table.ndim != 2 or len(table) != len(classes) or not (table == table.clamp(0, 1)).all()
        ):
            raise InputError(f"attributes needs one row for each of the {len(classes)} classes, with values in 0 to 1.")
        order = np.lexsort([_digests(source), labels])
        source_features = ArrayFeatures(torch.from_numpy(source[order]).to(device))
        target_features = ArrayFeatures(torch.from_numpy(target[_digests(target).argsort()]).to(device))
        task = Task(source_features, torch.from_numpy(labels[order]).to(device), len(classes), target_features, table)
        self._model, _ = fit_model(head, task, Monitor())
        self._names = np.append(classes.astype(np.int64) if classes.dtype.kind == "u" else classes, unknown)
        self.classes_ = classes
        self.n_features_in_ = source.shape[2]
        self.unknown_share_ = head.findings.unknown_share
        self.warnings_ = worded(head.findings.warnings, FOR_AN_ESTIMATOR)
        self.absent_classes_ = classes[head.findings.absent_classes]
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle is on the CPU, so that it loads on any machine."""
        state = dict(super().__getstate__())
        if (model := state.get("_model")) and model.head.device.type != "cpu":
            head = type(model.head)(model.head.settings, torch.device("cpu"))
            state["_model"] = Model.from_state(head, model.state())
        return state

    def predict(self, X: Any) -> np.ndarray:
        """A source label, or unknown, for each row."""
        prediction = self._predictions(X).prediction
        return self._names[prediction.cpu().numpy()]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(images, classes + 1) probabilities: a column for each of `classes_`, and last one for unknown."""
        features = self._new_features(X)
        parts = ((rows, {"": table}) for rows, table in self._model.chances(features))
        return gathered(parts, features.rows)[""].cpu().numpy()

    def unknown_score(self, X: Any) -> np.ndarray:
        """Higher is more likely unknown."""
        return self._predictions(X).scores.unknown_score.cpu().numpy()

    def predict_groups(self, X: Any) -> np.ndarray:
        """The group of each unknown row, counting from 1, and 0 for a known row or a stray."""
        return self._predictions(X).group.cpu().numpy() + 1

    def predict_attributes(self, X: Any) -> np.ndarray:
        """(images, attributes) probabilities."""
        attributes = self._predictions(X).attributes
        if attributes is None:
            raise InputError("This estimator was fitted without attributes. Give them to fit.")
        return attributes.cpu().numpy()

    def _predictions(self, X: Any) -> Predictions:
        features = self._new_features(X)
        return self._model.predict(features)

    def _new_features(self, X: Any) -> ArrayFeatures:
        check_is_fitted(self)
        return ArrayFeatures(torch.tensor(_features(X, "X", self.n_features_in_)[:, 0], device=self._model.head.device))


class Auto(Estimator):
    """The default head, which need not be told the setting."""

    method = "auto"


class MLNet(Estimator):
    """MLNet (Lu et al., 2024)."""

    method = "mlnet"


class OVANet(Estimator):
    """OVANet (Saito and Saenko, 2021)."""

    method = "ovanet"


class SourceOnly(Estimator):
    """A classifier whose training never sees the target."""

    method = "source-only"


class Recovery(Estimator):
    """Semantic recovery (Jing, Liu and Ding, 2021). `fit` needs `attributes`."""

    method = "recovery"


class DANCE(Estimator):
    """DANCE (Saito et al., 2020)."""

    method = "dance"


class UniOT(Estimator):
    """UniOT (Chang et al., 2022)."""

    method = "uniot"


class GLC(Estimator):
    """GLC (Qu et al., 2023)."""

    method = "glc"


class LEAD(Estimator):
    """LEAD (Qu et al., 2024)."""

    method = "lead"


def _features(values: Any, name: str, dimension: int | None = None) -> np.ndarray:
    array = as_array(values)
    if array.dtype.kind not in "fiub" or array.ndim not in (2, 3) or not array.size:
        raise InputError(f"{name} is {array.dtype} of shape {array.shape}. It must be numbers, as images × dimension.")
    array = (array[:, None] if array.ndim == 2 else array).astype(np.float32, copy=False)
    if dimension not in (None, array.shape[2]):
        raise InputError(
            f"{name} has dimension {array.shape[2]}, but the source has {dimension}. Use the same network for both."
        )
    if bad := np.flatnonzero(~np.isfinite(array).all(axis=(1, 2))).tolist():
        raise InputError(f"{name} has NaN or infinite values in rows {some(list(map(str, bad)))}. Remove or fix them.")
    return array


def _digests(rows: np.ndarray) -> np.ndarray:
    """Sorting by these gives the order that an imported store has, whatever order the rows came in."""
    return np.array([digest_of(row.tobytes()).hex() for row in rows])
