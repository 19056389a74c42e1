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
        """Give the subclass a constructor with a keyword for each of its method's settings."""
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
        settings = self.get_params()
        device = for_heads(choose_device(settings.pop("device")))
        method = METHODS[self.method]
        head = method(method.Settings.build(method.name, settings), device)

        source = _features(X, "X")
        dimension = source.shape[2]
        target = _features(X_target, "X_target", dimension)
        classes, labels = _classes_and_labels(y, len(source))
        names = _names_with_unknown(classes)
        table = None if attributes is None else _attribute_table(attributes, len(classes), device)

        source_order = np.lexsort([_digests(source), labels])
        target_order = _digests(target).argsort()
        source_features = ArrayFeatures(torch.from_numpy(source[source_order]).to(device))
        source_labels = torch.from_numpy(labels[source_order]).to(device)
        target_features = ArrayFeatures(torch.from_numpy(target[target_order]).to(device))
        task = Task(source_features, source_labels, len(classes), target_features, table)
        self._model, _ = fit_model(head, task, Monitor())

        self._names = names
        self.classes_ = classes
        self.n_features_in_ = dimension
        self.unknown_share_ = head.findings.unknown_share
        self.warnings_ = worded(head.findings.warnings, FOR_AN_ESTIMATOR)
        self.absent_classes_ = classes[head.findings.absent_classes]
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle is on the CPU, so that it loads on any machine."""
        state = dict(super().__getstate__())
        model = state.get("_model")
        if model and model.head.device.type != "cpu":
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
        blocks = ((rows, {"chances": table}) for rows, table in self._model.chances(features))
        return gathered(blocks, features.rows)["chances"].cpu().numpy()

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
        first_views = _features(X, "X", self.n_features_in_)[:, 0]
        return ArrayFeatures(torch.tensor(first_views, device=self._model.head.device))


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
    """The checked values as (images, views, dimension). `name` is the argument's, for the messages."""
    array = as_array(values)
    if array.dtype.kind not in "fiub" or array.ndim not in (2, 3) or not array.size:
        raise InputError(f"{name} is {array.dtype} of shape {array.shape}. It must be numbers, as images × dimension.")
    if array.ndim == 2:
        array = array[:, None]
    array = array.astype(np.float32, copy=False)
    if dimension not in (None, array.shape[2]):
        raise InputError(
            f"{name} has dimension {array.shape[2]}, but the source has {dimension}. Use the same network for both."
        )
    is_finite = np.isfinite(array).all(axis=(1, 2))
    if not is_finite.all():
        rows = some([str(row) for row in np.flatnonzero(~is_finite)])
        raise InputError(f"{name} has NaN or infinite values in rows {rows}. Remove or fix them.")
    return array


def _classes_and_labels(y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's number among them."""
    names = as_array(y)
    if names.shape != (rows,):
        raise InputError(f"X has {rows} rows but y has shape {names.shape}. Give one label for each row.")
    return np.unique(names, return_inverse=True)


def _names_with_unknown(classes: np.ndarray) -> np.ndarray:
    """What `predict` gives for each class, and last for unknown."""
    is_numeric = classes.dtype.kind in "iufb"
    unknown = UNKNOWN if is_numeric else UNKNOWN_NAME
    if unknown in classes.tolist():
        raise InputError(
            f"y holds the label {unknown!r}, which is the prediction for unknown images. Rename that class."
        )
    if classes.dtype.kind == "u":  # Unsigned integers cannot hold -1.
        classes = classes.astype(np.int64)
    return np.append(classes, unknown)


def _attribute_table(attributes: Any, classes: int, device: torch.device) -> torch.Tensor:
    table = torch.tensor(as_array(attributes).astype(np.float32), device=device)
    is_in_range = ((table >= 0) & (table <= 1)).all()
    if table.ndim != 2 or len(table) != classes or not is_in_range:
        raise InputError(f"attributes needs one row for each of the {classes} classes, with values in 0 to 1.")
    return table


def _digests(rows: np.ndarray) -> np.ndarray:
    """Sorting by these gives the order that an imported store has, whatever order the rows came in."""
    return np.array([digest_of(row.tobytes()).hex() for row in rows])
