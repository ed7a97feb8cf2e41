"""Scores of predictions that are spread over the ranks. All collective; no rank gets all rows."""

from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm

CURVE_POINTS = 256
SPLITTERS_PER_RANK = 64


def metrics_for(classes: int) -> list[str]:
    """Name the scores of so many classes, or with none of values. The usual one is first. Local."""
    if not classes:
        return ["rmse", "mae", "r2"]
    ranking = ["auc", "pr_auc"] if classes == 2 else []
    return [*ranking, "accuracy", "precision", "recall", "f1", "mcc", "logloss"]


def class_metrics(
    comm: Comm, actual: Array, predicted: Array, classes: int, unseen: bool = False
) -> dict[str, Any]:
    """Precision, recall and F1 are the positive class's of two, and plain means of more.

    With `unseen`, some of `actual` are one more class, which is never predicted.
    """
    size = classes + unseen
    cells = np.bincount(actual.astype(np.int64) * size + predicted, minlength=size**2)
    matrix = comm.sum(cells).reshape(size, size)
    right, true, said = (v.astype(float) for v in (matrix.diagonal(), matrix.sum(1), matrix.sum(0)))
    rows = true.sum()
    counted = [1] if classes == 2 else np.flatnonzero(true + said)

    def mean_ratio(part: Array, whole: Array) -> float:
        return float((part / np.maximum(whole, 1))[counted].mean())

    spread = np.sqrt((rows**2 - said @ said) * (rows**2 - true @ true))
    return {
        "accuracy": float(right.sum() / rows),
        "precision": mean_ratio(right, said),
        "recall": mean_ratio(right, true),
        "f1": mean_ratio(2 * right, true + said),
        "mcc": float((right.sum() * rows - true @ said) / spread) if spread else 0.0,
        "majority_accuracy": float(true[:classes].max() / rows),
        "confusion_matrix": matrix.tolist(),
    }


def ranking_metrics(comm: Comm, positive: Array, scores: Array) -> dict[str, Any]:
    """Return ROC AUC, PR AUC (average precision), and points of the curves."""
    counts = _counts_by_score(comm, positive, -scores)
    totals = np.array(comm.allgather(counts.sum(axis=0)))
    negatives, positives = totals.sum(axis=0)
    if not negatives or not positives:
        return {"auc": float("nan"), "pr_auc": float("nan")}
    false, true = (counts.cumsum(axis=0) + totals[: comm.rank].sum(axis=0)).T
    areas = [counts[:, 0] @ (true - counts[:, 1] / 2), counts[:, 1] @ (true / (true + false))]
    auc, pr_auc = comm.sum(np.array(areas)) / (negatives * positives, positives)

    def stretch(false: Array, true: Array) -> Array:
        return np.floor((false / negatives + true / positives) * CURVE_POINTS / 2)

    shown = stretch(false, true) > stretch(false - counts[:, 0], true - counts[:, 1])
    false, true = comm.concatenate(np.column_stack([false, true])[shown]).T
    curves = {
        "false_positive_rate": (false / negatives).tolist(),
        "recall": (true / positives).tolist(),
        "precision": (true / (true + false)).tolist(),
    }
    return {"auc": float(auc), "pr_auc": float(pr_auc), "curves": curves}


def _counts_by_score(comm: Comm, positive: Array, scores: Array) -> Array:
    """Sort across ranks; return (negatives, positives) for each score in this rank's range."""

    def merged(table: Array) -> Array:
        distinct, index = np.unique(table[:, 0], return_inverse=True)
        sums = (np.bincount(index, table[:, k], len(distinct)) for k in (1, 2))
        return np.column_stack([distinct, *sums])

    table = merged(np.column_stack([scores, ~positive, positive]))
    if comm.size > 1:
        sample = np.sort(comm.concatenate(table[:: 1 + len(table) // SPLITTERS_PER_RANK, 0]))
        splitters = sample[len(sample) * np.arange(1, comm.size) // comm.size]
        owners = np.searchsorted(splitters, table[:, 0])
        table = merged(comm.exchange(table, np.bincount(owners, minlength=comm.size))[0])
    return table[:, 1:]


def log_loss(comm: Comm, actual: Array, probabilities: Array) -> float:
    tiny = np.finfo(float).eps
    given = probabilities[np.arange(len(actual)), actual].clip(tiny, 1 - tiny)
    return -comm.sum(float(np.log(given).sum())) / comm.sum(len(actual))


def regression_metrics(comm: Comm, actual: Array, predicted: Array) -> dict[str, Any]:
    errors = predicted - actual
    sums = comm.sum(np.array([len(actual), actual.sum(), errors @ errors, abs(errors).sum()]))
    _, mean, squared, absolute = (sums / sums[0]).tolist()
    variance = comm.sum(float(((actual - mean) ** 2).sum())) / sums[0]
    r2 = float(1 - squared / variance) if variance else float(not squared)
    return {"rmse": squared**0.5, "mae": absolute, "r2": r2, "mean_rmse": variance**0.5}
