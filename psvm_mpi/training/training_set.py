"""From labelled rows to models: features, the kernel's scale, the solver, and calibration."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, Matrix
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.reading.pieces import REMEDY
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Tree
from lowrank_io.table.frame import Frame
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.data.folds import assign_folds
from psvm_mpi.data.target import TargetScale, rounded
from psvm_mpi.kernel.definitions import Kernel, prepare
from psvm_mpi.kernel.gamma import nearly_diagonal
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.precomputed import Precomputed
from psvm_mpi.model.machine import Machine
from psvm_mpi.model.model import Model
from psvm_mpi.options import Options
from psvm_mpi.solver.path import solve_path
from psvm_mpi.solver.problem import Problem, for_task
from psvm_mpi.solver.route import stages_asked
from psvm_mpi.solver.solution import Solution
from psvm_mpi.training.calibration import fit_sigmoids, pairs_of_class
from psvm_mpi.training.one_vs_one import OneAgainstOne, Targets
from psvm_mpi.training.scaling import fit_features

CALIBRATION_FOLDS = 5
SETUP_BYTES_PER_ROW = 100  # until a route is chosen, which then asks for its own memory
EPSILON = 0.1  # the automatic one, in spreads of the target


@dataclass
class TrainingSet:
    """All methods are collective."""

    examples: Examples
    features: FeatureMap
    X: Matrix
    options: Options  # with gamma, scaling and epsilon decided
    target: TargetScale

    @classmethod
    def of(cls, job: Job, examples: Examples, options: Options) -> TrainingSet:
        staged = options.refine == "off" or stages_asked(options)
        if staged and not Kernel(options.kernel_type).factorable:
            raise InputError(
                f"A {options.kernel_type} kernel is not factored, so it takes neither "
                "--refine off nor the options of the factor and the interior point method."
            )
        features, X, options = fit_features(job, examples, options)
        target = TargetScale.of(examples) if options.task == "regress" else TargetScale()
        if options.task == "regress" and options.epsilon < 0:
            options.epsilon = rounded(EPSILON * target.spread)
        return cls(examples, features, X, options, target)

    def varied(self, options: Options) -> TrainingSet:
        """Return the same features with the class weights of `options`, and its gamma. Local."""
        gamma = options.gamma if options.gamma > 0 else self.options.gamma
        options = dataclasses.replace(self.options, gamma=gamma, class_weight=options.class_weight)
        return dataclasses.replace(self, options=options)

    def cost(self, hyper_param: float) -> float:
        """Return C in the target's units. Local."""
        return self.target.spread if hyper_param < 0 else hyper_param

    def problem(self, labels: Array, weights: Array) -> Problem:
        """Return the problem at C = 1, with a regression's target standardized. Local."""
        if self.options.task != "regress":
            return for_task(self.options, labels, weights)
        options = dataclasses.replace(
            self.options, epsilon=self.options.epsilon / self.target.spread
        )
        return for_task(options, self.target.standardized(labels), weights)

    @property
    def kernel(self) -> Kernel:
        options = self.options
        return Kernel(options.kernel_type, options.gamma, options.degree, options.coef0)

    @property
    def ids(self) -> Array:
        """Local."""
        return self.examples.frame.first + np.arange(len(self.examples.y))

    def fit(self, job: Job, hyper_params: list[float], checkpoint: Checkpoint) -> list[Model]:
        """Return a model for each C in `hyper_params`, which should ascend."""
        hyper_params, models = [self.cost(given) for given in hyper_params], []
        solved = self.solve(job, hyper_params, checkpoint)
        for cost, (solution, sigmoids) in zip(hyper_params, solved, strict=True):
            machine = self.machine(solution)
            summary = self._describe(cost) | solution.summary() | machine.figures()
            models.append(self._model(machine, summary, sigmoids))
        return models

    def solve(
        self, job: Job, hyper_params: list[float], checkpoint: Checkpoint
    ) -> list[tuple[Solution, Array | None]]:
        """Return the solution at each C, and its sigmoids if it is calibrated."""
        values = self.X if isinstance(self.X, np.ndarray) else self.X.data
        need = SETUP_BYTES_PER_ROW * self.X.shape[0] + values.nbytes
        job.require_more(need, f"Training on {self.examples.frame.nrows:,} rows", REMEDY)
        costs = [cost / self.target.spread for cost in hyper_params]
        table = Targets(self.ids, self.examples.y, self.examples.costs(self.options))
        K = self._prepare(job, table, costs)
        sigmoids: Any = [None] * len(costs)
        if self.options.probability:
            calibrate = functools.partial(self._calibrate, job, K, table, costs)
            sigmoids = checkpoint.once("calibration", calibrate)["sigmoids"]
        path = self._solve(job, K, table, costs, checkpoint)
        return list(zip(path, sigmoids, strict=True))

    def machine(self, solution: Solution) -> Machine:
        examples, kernel = self.examples, self.kernel
        X = self._own_columns[:, None] if kernel.name == "precomputed" else self.X
        machine = Machine.assemble(
            examples.frame.comm, kernel, X, self.ids, examples.strata, examples.numbers, solution
        )
        regress = self.options.task == "regress"
        return machine.in_units(self.target.centre, self.target.spread) if regress else machine

    @functools.cached_property
    def _own_columns(self) -> Array:
        """Where a precomputed kernel has each row's value with itself."""
        frame, columns, width = self.examples.frame, self.examples.numbers, self.X.shape[1]
        if getattr(frame.matrix_names, "first_index", None) == 0:  # LIBSVM's "0:serial number"
            columns = self.X[:, 0].astype(np.intp)
        elif width != self.examples.given_rows:
            raise InputError(
                f"A precomputed kernel must be square, and {frame.source.name} has "
                f"{self.examples.given_rows:,} rows of {width:,} values."
            )
        frame.refuse(
            (columns < 0) | (columns >= width),
            lambda row: f"the precomputed kernel has no column {columns[row]:,}.",
        )
        return columns

    def held_out(self, job: Job, frame: Frame) -> tuple[Matrix, Array]:
        """Return other rows' features and labels, so that bad ones are refused before the work."""
        frame, y = self._model(None, {}).labelled(job, frame, self.options.count_unseen_labels)
        return self.features.transform(frame, job.progress.warn), y

    def _model(self, machine: Any, summary: dict[str, Any], sigmoids: Array | None = None) -> Model:
        label, classes = self.examples.label, self.examples.classes
        return Model(self.options.task, label, classes, self.features, machine, sigmoids, summary)

    def rounding_weight(self, weights: Array, cost: float) -> float:
        """Return the largest norm that β can have, which multiplies rounding errors."""
        if self.options.pivoting == "greedy":  # its exact sequence hangs on small differences
            return math.inf
        stricter = max(1.0, Options.tol / self.options.tol)
        return stricter * cost * math.sqrt(self.examples.frame.comm.sum(weights @ weights))

    def _describe(self, cost: float) -> dict[str, Any]:
        examples, options = self.examples, dataclasses.replace(self.options, hyper_param=cost)
        named = {"model_id", "task", "kernel_type", "hyper_param", "gamma", "seed"}
        stored = options.stored()
        return {name: value for name, value in stored.items() if name in named} | {
            "rows": examples.frame.nrows,
            "features": self.features.count,
            "label": examples.label,
            "classes": examples.classes and examples.classes.texts,
            "notes": [*examples.notes, *self.features.notes],
            "options": stored,
        }

    def _prepare(self, job: Job, table: Targets, costs: list[float]) -> KernelMatrix:
        comm = job.comm
        if self.kernel.name == "precomputed":
            return KernelMatrix(*Precomputed.of(comm, self.X, self._own_columns), job.threads)
        _, rows = prepare(
            comm, self.kernel, self.X, self.rounding_weight(table.weights, max(costs))
        )
        with np.errstate(over="ignore"):
            largest = comm.max(abs(self.kernel.diagonal(rows)).max(initial=0))
        if not largest < 1e100:
            raise InputError(
                "The kernel's values overflow. Use --standardize on, or lower --gamma or --degree."
            )
        if nearly_diagonal(comm, KernelMatrix(self.kernel, rows, job.threads)):
            job.progress.warn(
                f"With gamma {self.kernel.gamma:g} the kernel is nearly diagonal: most rows have "
                "no near neighbour. Use --standardize on, or a smaller or automatic gamma."
            )
        return KernelMatrix(self.kernel, rows, job.threads)  # the probed one holds an index

    def _solve(
        self, job: Job, K: KernelMatrix, table: Targets, costs: list[float], checkpoint: Checkpoint
    ) -> list[Solution]:
        options, classes, kernel, rows = self.options, self.examples.classes, K.kernel, K.rows
        if classes:
            return OneAgainstOne(kernel, costs, options, len(classes)).solve(
                job, rows, table, checkpoint
            )
        ids, problem = table.ids, self.problem(table.labels, table.weights)
        return solve_path(job, kernel, rows, ids, problem, costs, options, checkpoint)

    def _calibrate(
        self, job: Job, K: KernelMatrix, table: Targets, costs: list[float], checkpoint: Checkpoint
    ) -> Tree:
        """Fit the sigmoids to each row's decision values in a model that did not see it."""
        comm, codes = job.comm, self.examples.y
        own_pairs = pairs_of_class(len(self.examples.classes or ()))
        fold_of = assign_folds(comm, codes, CALIBRATION_FOLDS, self.options.seed)
        decisions = np.zeros((len(costs), len(codes), own_pairs.shape[1]))
        with job.stage("calibration", "Calibration") as advance:
            for fold in range(CALIBRATION_FOLDS):
                seen, held = np.flatnonzero(fold_of != fold), fold_of == fold
                step, part = checkpoint.part(f"fold-{fold}"), table.take(seen)
                path = self._solve(job.subtask(), K.on(K.rows.take(seen)), part, costs, step)
                for values, solution in zip(decisions, path, strict=True):
                    machine = self.machine(solution)
                    for code, pairs in enumerate(own_pairs):
                        members = np.flatnonzero(held & (codes == code))
                        values[members] = machine.decide(
                            self.X[members],
                            job.threads,
                            functools.partial(np.take, indices=pairs, axis=1),
                        )
                advance((fold + 1) / CALIBRATION_FOLDS, f"fold {fold + 1}")
            return {
                "sigmoids": np.array(
                    [fit_sigmoids(comm, d, codes, table.weights) for d in decisions]
                )
            }
