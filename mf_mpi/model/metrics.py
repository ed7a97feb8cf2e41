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
from mf_mpi.data.events import Events
from mf_mpi.data.ratings import Ratings
from mf_mpi.data.scale import sampled
from mf_mpi.model.list_scores import judge
from mf_mpi.model.model import Model
from mf_mpi.model.prediction import predict, warn_of_unknown
from mf_mpi.model.ranking import Request, best_items, most_popular
from mf_mpi.options import RankingOptions

USUAL_TOP = 10
ERROR_METRICS = ("rmse", "mae")
LIST_METRICS = ("ndcg", "precision", "recall")
# The last digits of a sum depend on how the rows were split among the ranks.
DIGITS = 9
LEAST_GAIN = 0.0005  # of the mean's RMSE; a smaller one does not show in the printed digits
SEEN_SHARE = 0.05  # up to this, training pairs among the test pairs are taken for repeats


def evaluate(job: Job, model: Model, test: Ratings, ranking: RankingOptions) -> dict[str, Any]:
    """Measure a model on rows as they were read, and warn of figures that mislead. Collective."""
    figures = evaluate_rows(job, model, test, ranking)
    warn_of_unknown(job, model, figures["unknown"]["rows"], figures["rows"])
    if figures.get("top") and not ranking.include_seen and (figures["seen_share"] or 0) > 0.5:
        job.progress.warn(
            f"{figures['seen_share']:.0%} of these pairs are in the training data. Lists leave out "
            "what a user has already, so those are not measured. Evaluate on held-out pairs, or "
            "use cv; to measure repeats too, give --include-seen."
        )
    return figures


def evaluate_rows(job: Job, model: Model, test: Ratings, ranking: RankingOptions) -> dict[str, Any]:
    """Like `evaluate`, with no warnings. Collective."""
    top = list_length(model.options.implicit, ranking)
    if test.value is None and (not top or ranking.relevant_from is not None):
        raise InputError(
            "The data has users and items but no ratings. Name their column with --rating, or "
            "measure lists with --top alone."
        )
    users, items = model.codes(test)
    figures = _errors(job, model, users, items, test.value)
    figures["seen_share"] = _seen_share(job.comm, model.history, users, items)
    if top:
        figures = _with_lists(job, model, figures, held_out(job, model, test), top, ranking)
    return figures


def evaluate_fold(job: Job, model: Model, test: History, ranking: RankingOptions) -> dict[str, Any]:
    """Measure a model on ratings that have its codes and its blocks. Collective."""
    truth = test.values.astype(float) + test.origin if test.origin else test.values
    figures = _errors(job, model, test.user_of_each(), test.items, truth)
    if top := list_length(model.options.implicit, ranking):
        figures = _with_lists(job, model, figures, test, top, ranking)
    return figures


def held_out(job: Job, model: Model, test: Ratings) -> History:
    """Sort test rows by the model's codes and blocks. Collective."""
    ids, events = (model.users, model.items), model.options.implicit
    return lined_up(job, test, *ids, model.bounds, model.scale.origin, events).history


def cautions(figures: dict[str, Any]) -> list[str]:
    """Say what a reader of these errors should know. Local."""
    notes, rmse, mean_rmse = [], figures["rmse"], figures["mean_rmse"]
    if rmse is not None and (seen := figures.get("seen_share") or 0) > SEEN_SHARE:
        notes.append(f"{seen:.0%} of these pairs were trained on, which flatters the errors.")
    if mean_rmse and rmse > (1 - LEAST_GAIN) * mean_rmse:
        notes.append(f"The model is no better than the mean rating, whose RMSE is {mean_rmse:.4g}.")
    if figures.get("ndcg") is not None and figures["ndcg"] <= figures["popular_ndcg"]:
        notes.append("The lists are no better than those of the most popular items.")
    return notes


def list_length(implicit: bool, ranking: RankingOptions) -> int | None:
    """Return the length of the lists to measure, if any are."""
    wanted = implicit or ranking.include_seen or ranking.relevant_from is not None
    return ranking.top or (USUAL_TOP if wanted else None)


def _seen_share(comm: Comm, history: History | None, users: Array, items: Array) -> float | None:
    """Estimate the share of some pairs that the model has learned."""
    if history is None:
        return None
    users, items = (sampled(comm, codes).astype(np.int32) for codes in (users, items))
    own = (users >= history.users.start) & (users < history.users.stop)
    rows, starts = users[own] - history.users.start, history.starts
    seen = sum(
        item in history.items[starts[row] : starts[row + 1]]
        for row, item in zip(rows, items[own], strict=True)
    )
    return comm.sum(seen) / len(users)


def _errors(
    job: Job, model: Model, users: Array, items: Array, truth: Array | None
) -> dict[str, Any]:
    estimates, known = predict(job, model, users, items)
    truth = None if model.options.implicit else truth
    # Of unknown and of known pairs: rows, squared and absolute errors, and the mean's squared ones.
    sums = np.zeros((4, 2))
    for rows in tiles(len(known), 2**18):
        true = np.full(len(known[rows]), np.nan) if truth is None else truth[rows].astype(float)
        errors = np.abs(estimates[rows] - true)
        terms = None, errors**2, errors, (model.scale.mean - true) ** 2
        sums += [np.bincount(known[rows], weights, 2) for weights in terms]
    unknown_sums, known_sums = job.comm.sum(sums).T

    def describe(rows: float, squares: float, absolutes: float, flat: float) -> dict[str, Any]:
        if truth is None or not rows:
            return {"rows": int(rows), "rmse": None, "mae": None, "mean_rmse": None}
        rmse, mae = _rounded(math.sqrt(squares / rows)), _rounded(absolutes / rows)
        return {
            "rows": int(rows),
            "rmse": rmse,
            "mae": mae,
            "mean_rmse": _rounded(math.sqrt(flat / rows)),
        }

    figures = describe(*(unknown_sums + known_sums))
    return figures | {
        "unknown_share": float(unknown_sums[0] / figures["rows"]),
        "known": describe(*known_sums),
        "unknown": describe(*unknown_sums),
    }


def judged_lists(
    job: Job, model: Model, test: History, top: int, ranking: RankingOptions
) -> tuple[History, Array, Array]:
    """Return the relevant pairs, their users' lists, and which of those are known. Collective.

    A pair that no list may hold, because its user has had the item, is not relevant.
    """
    if isinstance(test, Events):
        test = test.summed()
    least = "is above 0"
    if ranking.relevant_from is not None:
        test = test.select(test.values >= np.float32(ranking.relevant_from - test.origin))
        least = f"reaches --relevant-from {ranking.relevant_from:g}"
    elif model.options.implicit:
        test = test.positive()
    if not job.comm.any(len(test.items) > 0):
        raise InputError(f"No test rating {least}, so no list can be measured.")
    if model.history and not ranking.include_seen:
        test = test.select(~test.among(model.history))
    lists, known = best_items(job, model, _users(test), Request(top, ranking.include_seen))
    return test, lists.columns, known


def _users(test: History) -> Array:
    return np.flatnonzero(test.user_counts()) + test.users.start


def _with_lists(
    job: Job, model: Model, figures: dict[str, Any], test: History, top: int,
    ranking: RankingOptions,
) -> dict[str, Any]:  # fmt: skip
    """Add means over the users who have a relevant item: of all, the known, and the unknown."""
    test, lists, known = judged_lists(job, model, test, top, ranking)
    popular = most_popular(job, model, _users(test), Request(top, ranking.include_seen))
    each = judge(lists, test, top)
    each |= {f"popular_{name}": scores for name, scores in judge(popular, test, top).items()}
    sums = np.array([np.bincount(known, terms, 2) for terms in (None, *each.values())], float)
    unknown_sums, known_sums = job.comm.sum(sums).T

    def describe(users: float, *totals: float) -> dict[str, Any]:
        means = (_rounded(total / users) if users else None for total in totals)
        return {"top": top, "lists": int(users)} | dict(zip(each, means, strict=True))

    return figures | describe(*(unknown_sums + known_sums)) | {
        "known": figures["known"] | describe(*known_sums),
        "unknown": figures["unknown"] | describe(*unknown_sums),
    }  # fmt: skip


def _rounded(figure: float) -> float:
    return float(f"{figure:.{DIGITS}g}")
