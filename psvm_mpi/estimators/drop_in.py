"""scikit-learn's SVC, SVR and OneClassSVM, with this solver in the place of LIBSVM.

Parameters, input checks, errors and shapes are inherited. Only the methods through which those
classes call LIBSVM are replaced. Those take and give LIBSVM's signs: a positive decision value
is a vote for the first class of a pair.
"""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_sample_weight, _num_samples

from lowrank_io.app.estimator import OnRanks
from lowrank_io.arrays import Array
from lowrank_io.csr import canonical_csr
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.progress import Verbosity
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.table.frame import Frame, as_frame
from psvm_mpi.data.examples import Examples, own_weights
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.data.labels import Classes
from psvm_mpi.data.target import TargetScale
from psvm_mpi.model.machine import Machine
from psvm_mpi.model.support import Support
from psvm_mpi.model.voting import coupled, sigmoid, vote_scores
from psvm_mpi.options import Options
from psvm_mpi.solver.solution import Solution
from psvm_mpi.training.training_set import TrainingSet

KERNELS = {"rbf": "gaussian", "poly": "polynomial"}
# scikit-learn allows an infinite C and a gamma of 0. These are as good.
LARGEST_COST, LEAST_GAMMA = 1e10, 1e-300
STEPS_PER_ITERATION = 30  # so that a `max_iter` which is enough for LIBSVM is enough here


def _with_comm[T: type](estimator: T) -> T:
    """Add `comm` to the parameters that the installed scikit-learn declares."""
    inherited = estimator.__init__  # type: ignore[misc]

    def init(self: Any, *, comm: Any = None, **parameters: Any) -> None:
        inherited(self, **parameters)
        self.comm = comm

    known, own = (inspect.signature(function).parameters for function in (inherited, init))
    init.__signature__ = inspect.Signature([*known.values(), own["comm"]])  # type: ignore[attr-defined]
    estimator.__init__ = init  # type: ignore[misc]
    return estimator


class _Solved(OnRanks, svm._base.BaseLibSVM):
    """`fit` is collective, and takes the whole data set on every rank. The rest is local."""

    task: ClassVar[str]
    silence = Verbosity.SILENT  # the warnings name options that these classes lack

    def _dense_fit(
        self, X: Any, y: Array, weights: Array, solver: int, kernel: str, random_seed: int
    ) -> None:
        # Before the job, which would take scikit-learn's error for a crash and end all ranks.
        weights = _check_sample_weight(weights if len(weights) else None, y)
        with self._job() as job:
            data = self._training_set(job, X, y, weights, kernel, job.comm.broadcast(random_seed))
            cost = 1.0 if self.task == "one-class" else min(self.C, LARGEST_COST)
            ((solution, sigmoids),) = data.solve(job, [cost], Checkpoint())
            self._adopt(job.comm, X, data, solution)
        lines = np.empty((2, 0)) if sigmoids is None else sigmoids
        self._probA, self._probB = -lines[0], lines[1]
        self.fit_status_ = int(not solution.figures["converged"])
        if self.fit_status_:
            advice = "Scale the columns, lower C, or raise max_iter."
            warnings.warn(f"The solver stopped short of tol. {advice}", ConvergenceWarning, 3)

    _sparse_fit = _dense_fit

    def _training_set(
        self, job: Job, X: Any, y: Array, weights: Array, kernel: str, seed: int
    ) -> TrainingSet:
        comm, classes, rows, block = job.comm, None, len(y), job.comm.block(len(y))
        if callable(self.kernel):
            with comm.agree_on_errors():
                values = _called(self.kernel, _safe_indexing(X, block), X)
            frame = Frame.from_local(values, y[block], comm)
        else:
            frame = as_frame(comm, X, y)
        if not (weights > 0).any():
            raise InputError("Invalid input - all samples have zero or negative weights.")
        if self.task == "classify":
            y = y.astype(np.int32)
            if np.ptp(y[weights > 0]) == 0:
                raise InputError(
                    "Invalid input - all samples with positive weights belong to the same class."
                )
            codes = np.arange(len(self.classes_))
            classes = Classes(codes, list(map(str, codes)))
            weights = weights * self.class_weight_[y]
        mine = own_weights(comm, weights)
        numbers = frame.first + np.arange(len(frame))
        examples = Examples(frame, None, classes, y[block], mine, [], numbers, rows)
        if not (weights > 0).all():
            examples = examples.take(weights[block] > 0)
        target = TargetScale.of(examples) if self.task == "regress" else TargetScale()
        options = self._options(kernel, seed, target.spread)
        features = FeatureMap.unchanged(frame)
        return TrainingSet(examples, features, examples.frame.matrix, options, target)

    def _options(self, kernel: str, seed: int, spread: float) -> Options:
        options = Options(
            task=self.task, kernel_type=KERNELS.get(kernel, kernel), refine="on", seed=int(seed),
            gamma=max(float(self._gamma), LEAST_GAMMA), degree=int(self.degree), nu=self.nu,
            coef0=float(self.coef0), epsilon=self.epsilon, tol=self.tol / spread,
            probability=hasattr(self, "predict_proba"),
        )  # fmt: skip
        if kernel == "poly" and not self.degree:  # a constant
            options.gamma, options.degree, options.coef0 = LEAST_GAMMA, 1, 1.0
        if self.max_iter >= 0:
            options.most_steps = STEPS_PER_ITERATION * self.max_iter  # type: ignore[misc]
        return options

    def _adopt(self, comm: Comm, X: Any, data: TrainingSet, solution: Solution) -> None:
        examples, sign = data.examples, -1 if self.task == "classify" else 1
        machine = data.machine(solution)
        support = Support.of(comm, data.ids, examples.strata, solution)
        self.support_ = support.gather(comm, examples.numbers).astype(np.int32)
        self._n_support = support.class_sizes.astype(np.int32)
        self.dual_coef_ = sign * data.target.spread * support.coefficients
        self.intercept_ = sign * machine.biases
        self._num_iter = np.full(len(machine.biases), solution.figures["refinement"]["steps"], "i")
        self.support_vectors_ = np.empty((0, 0))
        if callable(self.kernel):  # which is then called on the support alone
            self._support_rows = _safe_indexing(X, self.support_)
            machine.points = np.arange(len(self.support_))[:, None]
        elif self.kernel != "precomputed":
            shared = self.kernel != "linear" and not self._sparse
            self.support_vectors_ = machine.points if shared else X[self.support_]
        if self._sparse:
            self.dual_coef_ = type(X)(self.dual_coef_)
        self._machine = machine

    def _compute_kernel(self, X: Any) -> Any:
        if not callable(self.kernel):
            return X
        return _called(self.kernel, X, self._support_rows)

    def _decide(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """`finish` gets the solver's own signs."""
        with self._job(Comm()) as job:
            X = canonical_csr(X) if sparse.issparse(X) else X
            return self._machine.decide(X, job.threads, finish)

    def _dense_decision_function(self, X: Any) -> Array:
        return self._decide(X, np.negative if self.task == "classify" else np.asarray)

    def _dense_predict(self, X: Any) -> Array:
        return self._decide(self._compute_kernel(X), self._predictions)

    _sparse_decision_function, _sparse_predict = _dense_decision_function, _dense_predict

    def _predictions(self, decisions: Array) -> Array:
        return decisions[:, 0]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds arrays, and no inner class of this package."""
        state = super().__getstate__()
        return state | {"_machine": self._machine.to_tree()} if "_machine" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_machine" in state:
            self._machine = Machine.from_tree(state["_machine"])


@_with_comm
class SVC(_Solved, svm.SVC):
    """`sklearn.svm.SVC`, on the ranks of `comm`."""

    task = "classify"

    def _predictions(self, decisions: Array) -> Array:
        return vote_scores(decisions, len(self.classes_)).argmax(axis=1)

    def _dense_predict_proba(self, X: Any) -> Array:
        def finish(decisions: Array) -> Array:
            log_odds = self._probB - self._probA * decisions
            if len(self.classes_) == 2:
                return sigmoid(log_odds * [-1, 1])
            return coupled(log_odds, len(self.classes_))

        return self._decide(self._compute_kernel(X), finish)

    _sparse_predict_proba = _dense_predict_proba


@_with_comm
class SVR(_Solved, svm.SVR):
    """`sklearn.svm.SVR`, on the ranks of `comm`."""

    task = "regress"


@_with_comm
class OneClassSVM(_Solved, svm.OneClassSVM):
    """`sklearn.svm.OneClassSVM`, on the ranks of `comm`."""

    task = "one-class"

    def _predictions(self, decisions: Array) -> Array:
        return np.where(decisions[:, 0] > 0, 1, -1)


def _called(kernel: Callable[[Any, Any], Any], X: Any, points: Any) -> Array:
    shape = _num_samples(X), _num_samples(points)
    values: Any = kernel(X, points) if min(shape) else np.empty(shape)
    values = np.asarray(values.toarray() if sparse.issparse(values) else values, float)
    if values.shape != shape:
        raise InputError(f"The kernel must return shape {shape}, not {values.shape}.")
    if not np.isfinite(values).all():
        raise InputError("The kernel returned values that are not finite.")
    return values
