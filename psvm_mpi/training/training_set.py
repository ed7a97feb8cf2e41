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
from lowrank_io.options import refuse_unused
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Tree
from lowrank_io.table.frame import Frame
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.data.folds import assign_folds
from psvm_mpi.data.weights import row_costs
from psvm_mpi.kernel.definitions import Kernel, prepare
from psvm_mpi.kernel.gamma import automatic_gamma, nearly_diagonal
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import Rows
from psvm_mpi.model.machine import Machine
from psvm_mpi.model.model import Model
from psvm_mpi.options import Options
from psvm_mpi.solver.problem import for_task
from psvm_mpi.solver.route import solve_path
from psvm_mpi.solver.solution import Solution
from psvm_mpi.training.calibration import fit_sigmoids, pairs_of_class
from psvm_mpi.training.figures import combine
from psvm_mpi.training.one_vs_one import OneAgainstOne, Targets

CALIBRATION_FOLDS = 5


def fit_features(
    job: Job, examples: Examples, options: Options
) -> tuple[FeatureMap, Matrix, Options]:
    """Return the feature map, the local rows, and the options with gamma and scaling decided."""
    scale = options.standardize == "on" or (options.standardize == "auto" and options.gamma < 0)
    frame, weights = examples.frame, examples.weights
    # A linear one-class model separates the rows from the origin, so they must not surround it.
    centre = (options.task, options.kernel_type) != ("one-class", "linear")
    features = FeatureMap.fit(job, frame, options, examples.label, scale, centre, weights)
    X = features.transform(frame)
    decided = dataclasses.replace(options, standardize="on" if scale else "off")
    if options.gamma < 0:
        decided.gamma = automatic_gamma(job.comm, X, weights, options.kernel_type)
    return features, X, decided


@dataclass
class TrainingSet:
    """All methods are collective."""

    examples: Examples
    features: FeatureMap
    X: Matrix
    options: Options

    @classmethod
    def of(cls, job: Job, examples: Examples, options: Options) -> "TrainingSet":
        refuse_unused(options, options.unused_by_task(), f"--task {options.task}")
        return cls(examples, *fit_features(job, examples, options))

    @property
    def kernel(self) -> Kernel:
        options = self.options
        return Kernel(options.kernel_type, options.gamma, options.degree, options.coef0)

    def fit(self, job: Job, costs: list[float], checkpoint: Checkpoint) -> list[Model]:
        """Return a model for each C in `costs`, which should ascend."""
        examples, comm = self.examples, job.comm
        ids = examples.frame.first + np.arange(len(examples.y))
        table = Targets(ids, examples.y, row_costs(examples, self.options))
        rows = self._prepare(job, table, costs)
        sigmoids: Any = [None] * len(costs)
        if self.options.probability:
            sigmoids = checkpoint.once(
                "calibration", lambda m: self._calibrate(job, rows, table, costs, m)
            )
            sigmoids = sigmoids["sigmoids"]

        models = []
        for cost, lines, solutions in zip(
            costs, sigmoids, self._solve(job, rows, table, costs, checkpoint), strict=True
        ):
            machine = Machine.assemble(comm, self.kernel, self.X, ids, examples.strata, solutions)
            summary = self._describe(cost) | combine(solutions) | machine.figures()
            models.append(self._model(machine, summary, lines))
        return models

    def held_out(self, job: Job, frame: Frame) -> tuple[Matrix, Array]:
        """Return other rows' features and labels, so that bad ones are refused before the work."""
        frame, y = self._model(None, {}).labelled(job, frame)
        return self.features.transform(frame), y

    def _model(self, machine: Any, summary: dict[str, Any], sigmoids: Array | None = None) -> Model:
        label, classes = self.examples.label, self.examples.classes
        return Model(self.options.task, label, classes, self.features, machine, sigmoids, summary)

    def rounding_weight(self, weights: Array, cost: float) -> float:
        """Return the largest norm that β can have, which multiplies rounding errors."""
        if self.options.pivoting == "greedy":  # its exact sequence hangs on small differences
            return math.inf
        return cost * math.sqrt(self.examples.frame.comm.sum(weights @ weights))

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

    def _prepare(self, job: Job, table: Targets, costs: list[float]) -> Rows:
        comm = job.comm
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
        return rows

    def _solve(
        self, job: Job, rows: Rows, table: Targets, costs: list[float], checkpoint: Checkpoint
    ) -> list[list[Solution]]:
        options, classes = self.options, self.examples.classes
        if classes:
            return OneAgainstOne(self.kernel, costs, options).solve(
                job, rows, table, len(classes), checkpoint
            )
        ids, problem = table.ids, for_task(options, table.labels, table.weights)
        return [
            [s]
            for s in solve_path(job, self.kernel, rows, ids, problem, costs, options, checkpoint)
        ]

    def _calibrate(
        self, job: Job, rows: Rows, table: Targets, costs: list[float], checkpoint: Checkpoint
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
                path = self._solve(job.subtask(), rows.take(seen), part, costs, step)
                for values, solutions in zip(decisions, path, strict=True):
                    machine = Machine.assemble(
                        comm, self.kernel, self.X, table.ids, codes, solutions
                    )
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
