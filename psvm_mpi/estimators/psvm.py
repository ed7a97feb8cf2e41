"""scikit-learn estimators that also answer H2O's calls."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from lowrank_io.app.estimator import Estimator
from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.options import collect
from lowrank_io.runtime.comm import Comm, as_comm
from lowrank_io.storage.atomic import PathLike
from lowrank_io.table.frame import Frame, as_frame
from psvm_mpi import describe
from psvm_mpi.data.examples import Examples, checked_weights, own_weights
from psvm_mpi.data.labels import label_column
from psvm_mpi.estimators.attributes import FittedAttributes
from psvm_mpi.model.model import Model
from psvm_mpi.options import (
    ClassOptions,
    CommonOptions,
    CostOptions,
    OneClassOptions,
    Options,
    RegressionOptions,
)
from psvm_mpi.training import fit

# Missing values are imputed, and text is a category.
ARRAY_RULES = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
H2O_DATA_ARGUMENTS = {"training_frame", "validation_frame", "x", "y", "response_column"}
H2O_NAMES = {"aucpr": "pr_auc", "F1": "f1", "nobs": "rows"}


class Performance(dict[str, Any]):
    """`evaluate`'s figures: read one as `performance["auc"]` or `performance.auc()`."""

    def __getattr__(self, name: str) -> Callable[[], Any]:
        key = H2O_NAMES.get(name, name)
        if key not in self:
            raise AttributeError(f"This model has no {name!r}. It has {', '.join(self)}.")
        return lambda: self[key]

    def __repr__(self) -> str:
        return describe.metrics(self)


@dataclass(kw_only=True, repr=False, eq=False)
class _PSVM(CommonOptions, FittedAttributes, Estimator):
    task: ClassVar[str]
    model_type = Model

    def __new__(cls, *_: Any, **parameters: Any) -> Self:
        if misplaced := sorted(H2O_DATA_ARGUMENTS & parameters.keys()):
            raise TypeError(
                f"{cls.__name__} takes no {misplaced[0]}. Pass the data to train: "
                f"{cls.__name__}().train(x=..., y=..., training_frame=..., validation_frame=...)."
            )
        return super().__new__(cls)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the whole data set, the same on every rank, or from a frame. Collective.

        With a frame, `y` names the label column and `sample_weight` is for this rank's rows.
        """
        if isinstance(X, Frame):
            with X.comm.agree_on_errors():
                weights = checked_weights(sample_weight, len(X))
            return self._fit(X, y, weights)
        if self.task == "one-class":
            y = None
        elif y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        elif not hasattr(y, "dtype") or np.ndim(y) > 1:
            y = column_or_1d(y, warn=True)
        comm = as_comm(self.comm)
        frame = as_frame(comm, _checked(X), y)
        with comm.agree_on_errors():
            weights = checked_weights(sample_weight, frame.nrows)
        self._fit(frame, None, own_weights(comm, weights))
        validate_data(self, X, skip_check_array=True)
        return self

    def train(
        self,
        x: Any = None,
        y: Any = None,
        training_frame: Any = None,
        validation_frame: Any = None,
        **options: Any,
    ) -> Self:
        """H2O's call: `x` and `y` name columns, and `options` are set first. Collective."""
        if training_frame is None:
            raise InputError("train needs a training_frame, such as import_file returns.")
        self.set_params(**options)
        comm = as_comm(self.comm)
        validation = None if validation_frame is None else as_frame(comm, validation_frame)
        return self._fit(as_frame(comm, training_frame), y, None, x, validation)

    def _fit(
        self, frame: Frame, y: Any, weights: Array | None, x: Any = None, validation: Any = None
    ) -> Self:
        options = collect(Options, self)
        if x is not None:
            label = None if y is None else label_column(frame, y)
            x = [x] if isinstance(x, str | int) else x
            used = {
                frame.names[name] if isinstance(name, int) else frame.resolve(name) for name in x
            }
            roles = label, frame.label_name, options.weights_column, options.id_column
            used.update(frame.resolve(name) for name in roles if name)
            unused = [name for name in frame.names if name not in used]
            options = dataclasses.replace(
                options, ignored_columns=[*(options.ignored_columns or ()), *unused]
            )
        with self._job(frame.comm) as job:
            examples = Examples.of(job, frame, y, options, weights)
            model = fit.train(job, examples, *fit.begin(job, examples, options), validation)
            job.checkpoint_file.remove()
        return self._adopt(model)

    def _adopt(self, model: Model) -> Self:
        self.model_, self.summary_ = model, model.summary
        self.n_features_in_ = len(model.features.layout.inputs)
        return self

    def predict(self, X: Any, threshold: float | None = None) -> Any:
        """Return an array for an array (local); for a frame, a frame (collective).

        `threshold` is on the positive class's decision value, or its probability if there is one.
        """
        check_is_fitted(self)
        model = self.model_.with_threshold(threshold)
        if not isinstance(X, Frame):
            return model.predictions(self._scores(X))
        with self._job(X.comm) as job:
            return Frame.from_columns(X.comm, model.columns(job, X, as_written=False))

    def _scores(self, X: Any) -> Array:
        """For a frame, those of this rank's rows."""
        check_is_fitted(self)
        frame = X
        if not isinstance(X, Frame):
            frame = as_frame(Comm(), _checked(X))
            if frame.matrix is not None and frame.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
        with self._job(frame.comm) as job:
            return self.model_.scores_of(job, frame)

    def model_performance(
        self, test_data: Any = None, train: bool = False, valid: bool = False
    ) -> Performance:
        """Return the metrics of `test_data` (collective), or those stored by training."""
        check_is_fitted(self)
        if test_data is not None:
            frame = as_frame(as_comm(self.comm), test_data)
            count_unseen = collect(Options, self).count_unseen_labels
            with self._job(frame.comm) as job:
                return Performance(self.model_.evaluate(job, frame, count_unseen))
        name = "validation_metrics" if valid and not train else "training_metrics"
        if name not in self.summary_:
            fix = "a validation_frame" if valid else "disable_training_metrics=False"
            raise InputError(f"The model has no {name}. Train with {fix}, or pass test_data.")
        return Performance(self.summary_[name])

    def summary(self, verbose: bool = False) -> str:
        """Return what `psvm-mpi show` prints; `summary_` holds the figures."""
        check_is_fitted(self)
        return describe.model(self.summary_, verbose)

    def save(self, path: PathLike) -> None:
        """Collective."""
        check_is_fitted(self)
        self.model_.save(as_comm(self.comm), path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.pairwise = self.kernel_type == "precomputed"
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class PSVMClassifier(ClassifierMixin, _PSVM, ClassOptions, CostOptions):
    """C-support vector classification; one against one for more than two classes."""

    task: ClassVar[str] = "classify"
    hyper_param: float = 1.0  # what automatic means for classes, and H2O's default

    @property
    def classes_(self) -> Array:
        """In np.unique's order, which scikit-learn assumes, whichever class is positive."""
        assert self.model_.classes
        return self.model_.classes.values[self._places()]

    def decision_function(self, X: Any) -> Array:
        """Positive for `classes_[1]`; with more classes, a column each, highest for the winner."""
        scores = self._scores(X)
        if scores.ndim > 1:
            return scores[:, self._places()]
        return scores if self._places()[1] == 1 else -scores

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> Array:
        scores = self._scores(X)
        if self.model_.sigmoids is None:
            raise InputError("The model was fitted with probability=False. Fit it again.")
        return self.model_.probabilities(scores)[:, self._places()]


@dataclass(kw_only=True, repr=False, eq=False)
class PSVMRegressor(RegressorMixin, _PSVM, RegressionOptions, CostOptions):
    """Epsilon-support vector regression."""

    task: ClassVar[str] = "regress"


@dataclass(kw_only=True, repr=False, eq=False)
class PSVMOneClass(OutlierMixin, _PSVM, OneClassOptions):
    """Outlier detection: `predict` gives −1 for an outlier, and 1 otherwise."""

    task: ClassVar[str] = "one-class"

    def decision_function(self, X: Any) -> Array:
        """Negative for an outlier."""
        return self._scores(X)

    def score_samples(self, X: Any) -> Array:
        return self._scores(X) + self.offset_

    @property
    def offset_(self) -> float:
        return -float(self.model_.machine.biases[0])


def load(path: PathLike, comm: Any = None) -> Any:
    """Open a model that `save` or the command wrote; `comm` serves its later calls. Local."""
    model = Model.load(Comm(), path)
    kind = next(k for k in (PSVMClassifier, PSVMRegressor, PSVMOneClass) if k.task == model.task)
    stored = model.summary["options"]
    parameters = {entry.name: stored[entry.name] for entry in fields(kind) if entry.name in stored}
    return kind(**parameters, comm=comm)._adopt(model)


def _checked(X: Any) -> Any:
    """Give scikit-learn's own errors for what is no table at all."""
    return X if hasattr(X, "columns") or isinstance(X, list) else check_array(X, **ARRAY_RULES)
