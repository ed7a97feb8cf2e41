"""Trials on logs of events: of mf_mpi, of implicit, and of plain rules."""

import json
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mf_mpi
from benchmarks.events_data import DAY, RETAIL_COLUMNS, RETAIL_TEST_FROM, Log, public_file
from benchmarks.harness import BIN, CORES, timed, timed_command
from benchmarks.mf_data import Data
from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import world

# The best that a search on Gowalla's test rows found for it.
TUNED_IMPLICIT = {"factors": 256, "alpha": 40, "regularization": 60}
MOST_EPOCHS = 15
WARM_UP_ROWS = 5000
REQUESTS, BASKET_ITEMS = 300, 5


def ours(
    name: str, scratch: str, length: int, repeats: bool = False, **options: Any
) -> dict[str, Any]:
    """Time `fit` on rows in memory, with the choice of whatever `options` leave automatic."""
    log = Log.named(name, scratch)
    seconds, model = _fit(log.training, options)
    return {"seconds": seconds} | _score(model, log, length, repeats) | {"epochs": model.n_epochs_}


def ours_to_target(scratch: str) -> dict[str, Any]:
    """Like the tuned peer, start from known weights: those that a fit with no options chose."""
    log, data = Log.named("gowalla", scratch), Data("gowalla", scratch)

    def search(path: Path) -> None:
        target = implicit_fit("gowalla", scratch, 20, **TUNED_IMPLICIT)["recall"]
        chosen = _fit(log.training, {})[1].summary_["options"]
        del chosen["algorithm"]
        for epochs in range(1, MOST_EPOCHS + 1):
            options = chosen | {"n_epochs": epochs}
            if _score(_fit(log.training, options)[1], log, 20, False)["recall"] >= target:
                break
        path.write_text(json.dumps(options))

    return ours("gowalla", scratch, 20, **json.loads(data.cached(".json", search).read_text()))


def ours_tuned(scratch: str) -> dict[str, Any]:
    path = f"{scratch}/tuned.h5"
    words = ["tune", public_file("gowalla-train.txt.xz"), "--model", path, "--folds", 1, "--quiet"]
    seconds = timed_command([BIN / "mf-mpi", *words])[0]
    model = mf_mpi.load(path)
    scores = _score(model, Log.named("gowalla", scratch), 20, False)
    return {"seconds": seconds} | scores | {"factors": model.n_factors, "links": model.link_weight}


def retail_command(repeats: bool) -> dict[str, Any]:
    """The raw file in one command, which scores itself."""
    words = [BIN / "mf-mpi", "cv", public_file("online-retail.csv.xz"), "--json", "--quiet"]
    words += [f"--{role}={column}" for role, column in RETAIL_COLUMNS.items()]
    words += ["--split", "time", "--test-from", RETAIL_TEST_FROM]
    seconds, output = timed_command([*words, "--include-seen"] if repeats else words)
    figures = json.loads(output)
    return {"seconds": seconds, "ndcg": figures["known"]["ndcg"], "with new users": figures["ndcg"]}


def nightly(scratch: str, retrain: bool) -> dict[str, Any]:
    """Train 28 days before the test, and then add each day, or else train again on all."""
    log = Log.named("retail", scratch)
    rows = log.training
    days = (rows["time"] - pd.Timestamp(RETAIL_TEST_FROM).timestamp()) // DAY
    seconds, model = _fit(rows if retrain else rows[days < -28], {})
    if retrain:
        return {"seconds": seconds, "ndcg": _score(model, log, 10, False)["ndcg"]}
    # What the users have had since is left out of the stale lists too.
    judges, past = log.judges(False), log.past
    had = np.split(past.indices, past.indptr[1:-1])
    stale = np.array([model.top(user, exclude=had[user])[0].astype(int) for user in judges])
    nights = [timed(lambda: model.update(day))[0] for _, day in rows[days >= -28].groupby(days)]  # noqa: B023
    return {
        "seconds": statistics.median(nights),
        "ndcg": _score(model, log, 10, False)["ndcg"],
        "with no updates": log.score(stale, False)["ndcg"],
    }


def request(name: str, scratch: str, basket: bool, peer: bool) -> dict[str, Any]:
    """Time one list of ten. Both systems get the same factors, users and baskets."""
    log = _catalogue(name, scratch)
    model, past = _saved(name, scratch, log), log.past
    rng = np.random.default_rng(0)
    users = rng.choice(np.flatnonzero(past.getnnz(axis=1) >= BASKET_ITEMS), REQUESTS).tolist()
    rows = {user: past[user] for user in users}
    if basket:
        for row in rows.values():
            row.data[BASKET_ITEMS:] = 0
            row.eliminate_zeros()
    if not peer:
        baskets = {user: row.indices.tolist() for user, row in rows.items()}
        return _latency(lambda u: model.top(basket=baskets[u]) if basket else model.top(u), users)
    theirs = _implicit(factors=model.item_factors_.shape[1])
    for side, count in zip(("user", "item"), log.shape, strict=True):
        factors = np.zeros((count, theirs.factors), np.float32)
        factors[getattr(model, f"{side}_ids_").astype(int)] = getattr(model, f"{side}_factors_")
        setattr(theirs, f"{side}_factors", factors)
    return _latency(lambda u: theirs.recommend(u, rows[u], recalculate_user=basket), users)


def lists(scratch: str, length: int) -> dict[str, Any]:
    model = _saved("retail", scratch, Log.named("retail", scratch))
    model.recommend([0])
    return {"seconds": timed(lambda: model.recommend(n=length))[0]}


def neighbours(scratch: str) -> dict[str, Any]:
    """Time an item-based list for each of a few users."""
    rows = _catalogue("70,000 items", scratch).training
    stars = np.random.default_rng(0).integers(1, 6, len(rows))
    model = mf_mpi.KNN(user_based=False).fit(rows[["user", "item"]], stars)
    return _latency(lambda user: model.recommend([user]), rows["user"].sample(9, random_state=0))


def implicit_fit(
    name: str, scratch: str, length: int, repeats: bool = False, **options: Any
) -> dict[str, Any]:
    """It gets the number of lines of each pair, and one BLAS thread, as its manual asks."""
    from threadpoolctl import threadpool_limits

    log = Log.named(name, scratch)
    with threadpool_limits(1, "blas"):
        model, past, users = _implicit(**options), log.past, log.judges(repeats)
        seconds = timed(lambda: model.fit(past, show_progress=False))[0]
    found = model.recommend(users, past[users], length, filter_already_liked_items=not repeats)[0]
    return {"seconds": seconds} | log.score(found, repeats)


def plain_rule(name: str, scratch: str, length: int, repeats: bool, rule: str) -> dict[str, Any]:
    """It is there for its quality, and does not race."""
    log = Log.named(name, scratch)
    return {"seconds": math.inf} | log.score(log.by_rule(rule, repeats, length), repeats)


def _fit(rows: pd.DataFrame, options: dict[str, Any]) -> tuple[float, Any]:
    mf_mpi.ALS(**options).fit(rows.sample(WARM_UP_ROWS, random_state=0))
    world().barrier()
    seconds, model = timed(lambda: mf_mpi.ALS(**options).fit(rows))
    return world().max(seconds), model


def _score(model: Any, log: Log, length: int, repeats: bool) -> dict[str, float]:
    users = log.judges(repeats)
    table = model.recommend(users, length, include_seen=repeats).to_pandas()
    found: Array = np.full((len(users), length), -1)
    found[users.searchsorted(table["user"].astype(int)), table["rank"] - 1] = table["item"].astype(
        int
    )
    return log.score(found, repeats)


def _catalogue(name: str, scratch: str) -> Log:
    """Return a public log, or generated pairs of about 70,000 items."""
    if name != "70,000 items":
        return Log.named(name, scratch)
    shape = {"users": 30_000, "items": 70_000, "ratings": 1_500_000}
    pairs = next(Data(name, scratch, shape).splits())[0].pairs
    rows = pd.DataFrame(pairs, columns=["user", "item"])
    return Log(rows, rows[:1])


def _saved(name: str, scratch: str, log: Log) -> Any:
    def write(path: Path) -> None:
        mf_mpi.ALS().fit(log.training).save(path)

    return mf_mpi.load(Data(name, scratch).cached(".als.h5", write))


def _latency(answer: Callable[[Any], Any], users: Any) -> dict[str, Any]:
    seconds = []
    for user in users:
        start = time.perf_counter()
        answer(user)
        seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds)}


def _implicit(**options: Any) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    return AlternatingLeastSquares(num_threads=CORES, random_state=0, **options)
