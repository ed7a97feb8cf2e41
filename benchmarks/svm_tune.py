"""`tune` with no options beside an exhaustive grid, on raw public tables.

The grid's score is that of its best cell on the test rows, which no search can know. Its time is
that of `tune --grid`, which is stopped once the goal is passed. The whole suite takes over an hour.
"""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import CORES, LIMIT, Comparison, Settings, Trial, timed
from benchmarks.svm_data import svm_file
from benchmarks.svm_trials import OURS, Figures
from lowrank_io.job import start_job
from lowrank_io.runtime.comm import world
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.table.frame import as_frame
from psvm_mpi.data.examples import Examples
from psvm_mpi.options import FoldOptions, Options
from psvm_mpi.selection.tuning import tune
from psvm_mpi.training.training_set import TrainingSet

COSTS, GAMMAS = np.logspace(-1, 3, 9), 2.0 ** np.arange(-3, 6)  # times the automatic ones
PATIENCE, FLIGHTS_HELD = 12, 200_000
TABLES = ("letter", "adult", "elevation", "covertype")


def comparisons(settings: Settings) -> Iterator[Comparison]:
    for name in TABLES if "LOWRANK_DATA" in os.environ else ():
        ours, grid, best = (
            Trial(system, search, {"name": name, "how": system}, CORES)
            for system in (OURS, "grid", "best cell")
        )
        yield Comparison("Tune", name, ours, [grid], PATIENCE)
        yield Comparison("Every cell", name, best, [])
    if settings.flights:
        given = {"name": str(settings.flights)}
        ours = Trial(OURS, search, given | {"how": OURS}, CORES)
        yield Comparison("Tune", "flights", ours, [Trial("gradient boosting", boosting, given)])


def tables(name: str) -> tuple[Any, Any]:
    """Return the rows to learn from and to score, with the label `y`."""
    if name == "adult":
        names = [*(f"x{number}" for number in range(14)), "y"]
        read = {"names": names, "skipinitialspace": True, "comment": "|"}
        parts = (pd.read_csv(svm_file(f"adult.{part}.gz"), **read) for part in ("data", "test"))
        seen, held = (part.assign(y=part["y"].str.rstrip(".")) for part in parts)
        return seen, held
    if name == "letter":
        table, sizes = (
            pd.read_csv(svm_file("letter.csv")).rename(columns={"Letter": "y"}),
            (16_000, 4000),
        )
    elif name in ("covertype", "elevation"):  # the second is a regression on the same table
        table = pd.read_csv(svm_file("covtype.data.xz"), header=None).add_prefix("x")
        table = table.rename(columns={"x54" if name == "covertype" else "x0": "y"})
        sizes = 100_000 if name == "covertype" else 15_000, 20_000
    else:
        table = pd.read_parquet(name)
        table["y"] = table.pop("delay") > 0
        sizes = len(table) - FLIGHTS_HELD, FLIGHTS_HELD
    table = table.sample(sum(sizes), random_state=0)
    return table[: sizes[0]], table[sizes[0] :]


def search(name: str, how: str) -> Figures:
    options = Options(task="regress" if name == "elevation" else "classify")
    limit = os.environ.pop(LIMIT, "0")
    with start_job(world()) as job:
        seen, held = (as_frame(job.comm, table) for table in tables(name))
        examples = Examples.of(job, seen, "y", options)
        tune(
            job,
            examples.take(examples.numbers < 3000),
            options,
            {"gamma": [0.1]},
            None,
            FoldOptions(),
        )
        data = TrainingSet.of(job, examples, options)
        costs = (data.cost(-1) * COSTS).tolist()
        gammas = (data.options.gamma * GAMMAS).tolist()
        os.environ[LIMIT] = limit

        def scores(model: Any) -> Figures:
            figures = model.evaluate(job, held)
            chosen = {name: model.summary[name] for name in ("hyper_param", "gamma")}
            return {k: figures[k] for k in ("r2", "accuracy", "auc") if figures.get(k)} | chosen

        def cells() -> list[Figures]:
            sets = (data.varied(dataclasses.replace(options, gamma=gamma)) for gamma in gammas)
            return [scores(model) for one in sets for model in one.fit(job, costs, Checkpoint())]

        if how == "best cell":
            seconds, found = timed(cells)
            measures = [name for name in ("auc", "accuracy", "r2") if name in found[0]]
            best = max(found, key=lambda figures: figures[measures[0]])
            return {"seconds": seconds} | best | {m: max(f[m] for f in found) for m in measures}
        grid = {"hyper_param": costs, "gamma": gammas} if how == "grid" else {}
        options = data.options if grid else options
        seconds, model = timed(lambda: tune(job, examples, options, grid, None, FoldOptions()))
        return {"seconds": seconds, "trials": len(model.summary["tuning"]["trials"])} | scores(
            model
        )


def boosting(name: str) -> Figures:
    """scikit-learn's, with no options, and with the calendar's columns made by hand."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score

    seen, held = tables(name)
    table = pd.concat([seen, held])
    y, date = table.pop("y"), table.pop("date").dt
    table = table.assign(
        hour=date.hour + date.minute / 60, weekday=date.weekday, day=date.dayofyear
    )
    table = table.astype({"origin": "category", "destination": "category"})
    model, rows = HistGradientBoostingClassifier(random_state=0), len(seen)
    seconds, _ = timed(lambda: model.fit(table[:rows], y[:rows]))
    auc = roc_auc_score(y[rows:], model.decision_function(table[rows:]))
    return {"seconds": seconds, "accuracy": model.score(table[rows:], y[rows:]), "auc": auc}
