"""Which columns matter: how much worse a model scores when one column is shuffled.

All ranks get one sample of the rows, and each shuffles its share of the columns.
"""

import math

import numpy as np

from lowrank_io.app import search
from lowrank_io.app.summary import Figures
from lowrank_io.arrays import Array, Matrix
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.table.frame import Frame
from psvm_mpi.kernel.matrix import WORK_OF_EXP
from psvm_mpi.model.metrics import metrics_for
from psvm_mpi.model.model import Model
from psvm_mpi.options import ImportanceOptions

SAMPLE_ROWS, LEAST_ROWS = 5000, 200
WORK = 1e12  # multiplications that an automatic sample may cost
MOST_SHUFFLES = 10  # of a small sample, so that SAMPLE_ROWS are scored in all
MOST_COLUMNS = 1000  # of more, those that vary most are shuffled
CHANGE = "decision_change"  # one class has no labels: the mean change of its decision values
SAMPLE_STREAM, SHUFFLE_STREAM = 11, 12


def importance(
    job: Job, model: Model, frame: Frame, y: Array, metric: str | None, options: ImportanceOptions
) -> Figures:
    """`frame` and `y` are `Model.labelled`'s. Collective."""
    if model.machine.kernel.name == "precomputed":
        raise InputError("A precomputed kernel has no columns of its own to judge.")
    known = [CHANGE] if model.task == "one-class" else metrics_for(len(model.classes or ()))
    known = [name for name in known if name != "logloss" or model.sigmoids is not None]
    if model.classes and job.comm.any(bool((y == len(model.classes)).any())):
        known = [name for name in known if name not in ("auc", "pr_auc", "logloss")]
    metric, inputs = search.checked_metric(metric, known), model.features.inputs_of_outputs()
    X, y = _sample(job, model, frame, y, options)
    columns = _varied(X, inputs)
    shuffles = min(MOST_SHUFFLES, math.ceil(SAMPLE_ROWS / len(y))) if len(y) == frame.nrows else 1
    scores = model.scores(job, X)

    def measure(found: Array) -> float:
        if metric == CHANGE:
            return float(abs(found - scores).mean())
        return model.metrics(Comm(), y, found)[metric]

    if math.isnan(whole := measure(scores)):
        raise InputError(f"{metric} is undefined: the rows scored are all of one class.")
    orders = [
        uniform(np.arange(len(y)), options.seed, SHUFFLE_STREAM, k).argsort()
        for k in range(shuffles)
    ]
    mine = columns[job.comm.block(len(columns))]
    found = np.empty((len(mine), shuffles))
    with job.stage("importance", "Shuffling columns") as advance:
        for done, column in enumerate(mine):
            outputs = np.flatnonzero(inputs == column)
            found[done] = [measure(model.scores(job, _shuffled(X, outputs, o))) for o in orders]
            advance((done + 1) / len(mine))
    sign = 1 if metric in (CHANGE, *search.LOWER_IS_BETTER) else -1
    losses, names = sign * (job.comm.concatenate(found) - whole) + 0.0, model.features.layout.names
    listed = [
        {"column": names[column], "importance": float(loss.mean())}
        for column, loss in zip(columns, losses, strict=True)
    ]
    return {
        "metric": metric,
        "score": whole,
        "rows": len(y),
        "shuffles": shuffles,
        "not_shuffled": model.features.count - len(columns),
        "columns": sorted(listed, key=lambda entry: -entry["importance"]),
    }


def _sample(
    job: Job, model: Model, frame: Frame, y: Array, options: ImportanceOptions
) -> tuple[Matrix, Array]:
    rows, points = options.sample, model.machine.points
    if rows < 0:
        per_row = points.size + WORK_OF_EXP * points.shape[0]
        affordable = WORK / max(1, per_row * min(MOST_COLUMNS, model.features.count))
        rows = int(np.clip(affordable, LEAST_ROWS, SAMPLE_ROWS))
    draws = uniform(frame.first + np.arange(len(frame)), options.seed, SAMPLE_STREAM)
    kept = np.flatnonzero(draws * frame.nrows < rows)
    some = frame.take(kept)
    job.require_more(
        2 * job.comm.sum(model.features.bytes_for(some)), "The sample", "Lower --sample."
    )
    if some.nrows < 2:
        raise InputError("Shuffling needs two rows at least. Give more, or raise --sample.")
    X = model.features.transform(some, job.progress.warn)
    return job.comm.concatenate(X), job.comm.concatenate(y[kept])


def _varied(X: Matrix, inputs: Array) -> Array:
    """Return the positions in the layout of the columns to shuffle."""
    if isinstance(X, np.ndarray):
        variances = X.var(axis=0, dtype=float) * (np.ptp(X, axis=0) > 0)
    else:
        X = X[:, : len(inputs)].astype(float)
        variances = (X * X).mean(axis=0) - X.mean(axis=0) ** 2
    spread = np.bincount(inputs, variances[: len(inputs)])
    return np.sort(np.argsort(-spread, kind="stable")[: min(MOST_COLUMNS, (spread > 0).sum())])


def _shuffled(X: Matrix, outputs: Array, order: Array) -> Matrix:
    if isinstance(X, np.ndarray):
        X = X.copy()
        X[:, outputs] = X[:, outputs][order]
        return X
    cells = X.tocoo()
    rows = np.where(np.isin(cells.col, outputs), order.argsort()[cells.row], cells.row)
    return type(X)((cells.data, (rows, cells.col)), X.shape).sorted_indices()
