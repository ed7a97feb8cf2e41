"""How well a model predicts held-out ratings, and ranks held-out items."""

import math
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from mf_mpi.data.by_user import History
from mf_mpi.data.dataset import lined_up
from mf_mpi.data.ratings import Ratings
from mf_mpi.model.model import Model
from mf_mpi.model.prediction import predict, predict_rows
from mf_mpi.model.ranking import best_items
from mf_mpi.options import RankingOptions

USUAL_TOP = 10
ERROR_METRICS = ("rmse", "mae")
LIST_METRICS = ("ndcg", "precision", "recall")
# The last digits of a sum depend on how the rows were split among the ranks.
DIGITS = 9


def evaluate(job: Job, model: Model, test: Ratings, ranking: RankingOptions) -> dict[str, Any]:
    """Measure a model on rows as they were read. Collective."""
    top = list_length(model.options.implicit, ranking)
    if test.value is None and (not top or ranking.relevant_from is not None):
        raise InputError(
            "The data has users and items but no ratings. Name their column with --rating, or "
            "measure lists with --top alone."
        )
    truth = None if model.options.implicit else test.value
    figures = _errors(job.comm, *predict_rows(job, model, test), truth)
    if top:
        held = lined_up(job, test, model.users, model.items, model.bounds).history
        figures |= _ranking(job, model, held, top, ranking.relevant_from)
    return figures


def evaluate_fold(job: Job, model: Model, test: History, ranking: RankingOptions) -> dict[str, Any]:
    """Measure a model on ratings that have its codes and its blocks. Collective."""
    truth = None if model.options.implicit else test.values
    figures = _errors(job.comm, *predict(job, model, test.user_of_each(), test.items), truth)
    if top := list_length(model.options.implicit, ranking):
        figures |= _ranking(job, model, test, top, ranking.relevant_from)
    return figures


def list_length(implicit: bool, ranking: RankingOptions) -> int | None:
    """Return the length of the lists to measure, if any are."""
    return ranking.top or (USUAL_TOP if implicit or ranking.relevant_from is not None else None)


def _errors(comm: Comm, estimates: Array, known: Array, truth: Array | None) -> dict[str, Any]:
    sums = np.zeros((3, 2))  # rows, squares and absolute values; of unknown and of known pairs
    for rows in tiles(len(known), 2**18):
        errors = np.abs(estimates[rows] - (np.nan if truth is None else truth[rows].astype(float)))
        sums += [np.bincount(known[rows], weights, 2) for weights in (None, errors**2, errors)]
    unknown_sums, known_sums = comm.sum(sums).T

    def describe(rows: float, squares: float, absolutes: float) -> dict[str, Any]:
        if truth is None or not rows:
            return {"rows": int(rows), "rmse": None, "mae": None}
        rmse, mae = _rounded(math.sqrt(squares / rows)), _rounded(absolutes / rows)
        return {"rows": int(rows), "rmse": rmse, "mae": mae}

    figures = describe(*(unknown_sums + known_sums))
    return figures | {
        "unknown_share": float(unknown_sums[0] / figures["rows"]),
        "known": describe(*known_sums),
        "unknown": describe(*unknown_sums),
    }


def _ranking(
    job: Job, model: Model, test: History, top: int, relevant_from: float | None
) -> dict[str, Any]:
    """Average over the users who have a relevant item, judging the lists that they would get."""
    if relevant_from is not None:
        test = test.select(test.values >= np.float32(relevant_from))
    counts = test.user_counts()
    users, relevant = np.flatnonzero(counts) + test.users.start, counts[counts > 0]
    lists = best_items(job, model, users, top)[0].columns
    pairs = test.user_of_each().astype(np.int64) * test.item_count + test.items
    hits = np.isin(users[:, None] * test.item_count + lists, pairs) & (lists >= 0)
    gains = 1 / np.log2(2 + np.arange(min(top, test.item_count)))
    ideal, found = gains.cumsum()[np.minimum(relevant, top) - 1], hits.sum(axis=1)
    each = found / top, found / relevant, hits @ gains[: hits.shape[1]] / ideal
    measured, *sums = job.comm.sum(np.array([len(users), *map(np.sum, each)]))
    if not measured:
        raise InputError(f"No test rating reaches --relevant-from {relevant_from:g}.")
    means = dict(zip(("precision", "recall", "ndcg"), sums, strict=True))
    return {"top": top} | {name: _rounded(total / measured) for name, total in means.items()}


def _rounded(figure: float) -> float:
    return float(f"{figure:.{DIGITS}g}")
