"""The `report` command: a model, and its errors on some ratings, as one HTML page."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from lowrank_io.app import sections
from lowrank_io.app.handlers import written
from lowrank_io.app.page import Page, require_plots
from lowrank_io.app.summary import Summary
from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.routing import fetch
from lowrank_io.storage.atomic import write_text
from mf_mpi import describe
from mf_mpi.cli.inputs import load, read
from mf_mpi.data.by_user import History
from mf_mpi.model import metrics
from mf_mpi.model.list_scores import judge
from mf_mpi.model.model import Model
from mf_mpi.model.prediction import predict
from mf_mpi.options import RankingOptions

STORED_SAMPLE = 200_000  # training ratings that are scored when no data is given
RATING_BINS = 11
ACTIVITY = np.array([0, 1, 3, 10, 30, 100, 300, 1000, 3000])
MAPPED_ITEMS, NAMED_ITEMS = 1000, 12
APART = 0.12  # of the map's sides, between numbered items
UNMEASURED = "not measured. Give `report` a file of pairs that the model has not seen"
NAMES = {
    "top": "list length",
    "mean_rmse": "rmse of the mean",
    "popular_ndcg": "ndcg of popular items",
}
Bars = dict[str, float]


def run(job: Job, arguments: Namespace) -> Summary:
    require_plots()
    model = load(job, arguments)
    heading, scores, errors, lists = "", {}, None, None
    if arguments.data:
        test = read(job, arguments, model.reading, events=model.options.implicit)
        heading = f"Scores on {', '.join(arguments.data)}"
        scores = metrics.evaluate(job, model, test, RankingOptions())
        if (scores["seen_share"] or 0) > 0.5:
            heading += ", mostly training pairs"
        if model.options.implicit:
            lists = _lists(job, model, metrics.held_out(job, model, test))
        elif test.value is not None:
            errors = _errors(job, model, *model.codes(test), test.value)
    elif (history := model.history) and not model.options.implicit:
        heading = "Errors on the training ratings, which flatter the model"
        some = slice(None, None, 1 + model.summary["ratings"] // STORED_SAMPLE)
        errors = _errors(
            job,
            model,
            history.user_of_each()[some],
            history.items[some],
            history.values[some].astype(float) + history.origin,
        )

    popular = np.argsort(-model.item_counts.astype(np.int64), kind="stable")[:MAPPED_ITEMS]
    factors = fetch(job.comm, model.items.bounds, model.factors.item_factors, popular)
    ids = model.items.take(popular).tolist()

    def draw() -> list[str]:
        title, summary = f"Recommender: {Path(arguments.saved_model).name}", model.summary
        quality = describe.verdict(scores, heading.removeprefix("Scores")) if scores else ""
        lines = describe.model_lines(
            summary, quality or describe.quality(summary) or UNMEASURED, True
        )
        page = Page(title, lines, summary["notes"], metrics.cautions(scores) if scores else ())
        page.section(heading)
        if scores:
            names = ("rows", "unknown_share", *describe.MEASURES, "popular_ndcg")
            page.facts([(NAMES.get(n, n), scores[n]) for n in names if scores.get(n) is not None])
            page.paragraph("")
        if errors:
            page.bars("Error by rating", errors[0], "rating", "RMSE")
            page.bars("Error by how active the user is", errors[1], "ratings, at least", "RMSE")
        if lists:
            measure = f"NDCG@{metrics.USUAL_TOP}"
            page.bars("Lists by how active the user is", lists[0], "items, at least", measure)
            page.bars("Lists by how popular the item is", lists[1], "users, at least", measure)
        if "tuning" in summary:
            sections.trials(page, summary["tuning"])
        page.section("Learning")
        if summary.get("weight_trials"):
            _weight_trials(page, summary["weight_trials"])
        if summary.get("curve"):
            _curve(page, summary)
        if model.factors.item_factors.shape[1] > 1 and len(model.items) > 2:
            _item_map(page, ids, factors, model.item_counts[popular])
        if "stages" in summary:
            sections.times(page, summary, ("partition", "weights", "descent"))
        return [page.html()]

    write_text(job.comm, arguments.output, draw)
    return written(arguments, {}, "the report")


def _errors(job: Job, model: Model, users: Array, items: Array, truth: Array) -> tuple[Bars, Bars]:
    """Return the RMSE by rating, and by the user's number of training ratings. Collective."""
    comm, squares = job.comm, (predict(job, model, users, items)[0] - truth).astype(float) ** 2
    ratings = np.unique(comm.concatenate(np.unique(truth)[: RATING_BINS + 1]))
    if len(ratings) > RATING_BINS:
        ratings = np.linspace(ratings[0], comm.max(truth.max(initial=ratings[0])), RATING_BINS)[:-1]
    activity = fetch(comm, model.bounds, model.user_counts, users.clip(0)) * (users >= 0)
    by_rating, by_activity = (
        {name: mean**0.5 for name, mean in _means(comm, squares, *bins).items()}
        for bins in ((truth, ratings), (activity, ACTIVITY))
    )
    return by_rating, by_activity


def _lists(job: Job, model: Model, test: History) -> tuple[Bars, Bars]:
    """Return the NDCG by the training pairs of the user, and of the items to find. Collective."""
    top = metrics.USUAL_TOP
    test, lists, _ = metrics.judged_lists(job, model, test, top, RankingOptions())
    users = np.flatnonzero(test.user_counts())
    activity = np.append(model.user_counts, 0)[np.minimum(users, len(model.user_counts))]
    popularity = np.append(model.item_counts, 0)[np.minimum(test.items, len(model.item_counts))]
    by_item: Bars = {}
    for number, least in enumerate(ACTIVITY):
        some = test.select(ACTIVITY.searchsorted(popularity, "right") == number + 1)
        scores = judge(lists[some.user_counts()[users] > 0], some, top)["ndcg"]
        by_item |= _means(job.comm, scores, np.full(len(scores), least), ACTIVITY)
    return _means(job.comm, judge(lists, test, top)["ndcg"], activity, ACTIVITY), by_item


def _means(comm: Comm, terms: Array, values: Array, edges: Array) -> Bars:
    """Average the terms whose values fall into each bin. Collective."""
    bins = np.maximum(np.searchsorted(edges, values, side="right") - 1, 0)
    rows, sums = comm.sum(
        np.array([np.bincount(bins, w, len(edges)) for w in (None, terms)], float)
    )
    return {
        f"{e:,.10g}" if e == int(e) else f"{e:,.6g}": s / n
        for e, s, n in zip(edges, sums, rows, strict=True)
        if n
    }


def _weight_trials(page: Page, trials: list[dict[str, Any]]) -> None:
    lines = [(f"{t['varied']} {t[t['varied']]:g}", t["ndcg"]) for t in trials]
    page.facts(lines, "Held-out NDCG of each trial, in order")


def _curve(page: Page, summary: dict[str, Any]) -> None:
    with page.chart("Learning curves", "epoch", summary["loss"]) as axes:
        for name in ("training", "held_out"):
            if points := [(e["epoch"], e[name]) for e in summary["curve"] if e[name] is not None]:
                axes.plot(*np.transpose(points), ".-", label=name.replace("_", " "))


def _item_map(page: Page, ids: list[str], factors: Array, counts: Array) -> None:
    """The most rated items, on the two directions in which their factors vary most."""
    left, lengths, _ = np.linalg.svd(factors - factors.mean(axis=0), full_matrices=False)
    places = left[:, :2] * lengths[:2]
    with page.chart("Map of the most rated items", "first direction", "second direction") as axes:
        axes.scatter(*places.T, 3 + 40 * counts / counts.max(), alpha=0.35, linewidths=0)
        sides, named = 1e-9 + np.ptp(places, axis=0), [0]
        for item, place in enumerate(places):  # apart, so that their numbers do not collide
            if (
                len(named) < NAMED_ITEMS
                and (abs(places[named] - place) / sides).max(1).min() > APART
            ):
                named.append(item)
        for number, item in enumerate(named, 1):
            axes.annotate(number, places[item], weight="bold")
    page.facts([(number, ids[item]) for number, item in enumerate(named, 1)], "Items on the map")
