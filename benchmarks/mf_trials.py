"""Trials of mf_mpi. Each runs its work once before timing it, as a second run would find it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

import mf_mpi
from benchmarks.harness import BIN, timed, timed_command
from benchmarks.mf_data import Data, Rows, means, ndcg, rmse
from benchmarks.mf_peers import FACTORS, implicit_ndcg, libmf_best
from lowrank_io.runtime.comm import world
from lowrank_io.runtime.memory import BASE_BYTES, peak_bytes

MOST_EPOCHS = 40
STEADY_FITS = 3
WARM_UP_ROWS = 200_000


def fit(data: dict[str, Any], name: str = "SVD", folds: int = 1, **options: Any) -> dict[str, Any]:
    """Time `fit` on rows in memory: ids, partition and training. Neighbours also predict."""
    results = [_fit(*split, name, options) for split in Data(**data).splits(folds)]
    return means(results)


def steady_fit(data: dict[str, Any], **options: Any) -> dict[str, Any]:
    """The median of several fits in one process: a virtual machine's first page faults are slow."""
    split = next(Data(**data).splits())
    results = [_fit(*split, "SVD", options) for _ in range(STEADY_FITS)]
    return sorted(results, key=lambda result: result["seconds"])[STEADY_FITS // 2]


def epoch(data: dict[str, Any], factors: int) -> dict[str, Any]:
    training, test = next(Data(**data).splits())
    model = _trained(training, "SVD", {"n_factors": factors, "n_epochs": 10})[1]
    seconds = model.summary_["seconds"]["descent"] / model.n_epochs_
    return {"seconds": seconds, "rmse": rmse(model.predict(test.pairs), test)}


def fit_to_libmf(binary: str, data: dict[str, Any]) -> dict[str, Any]:
    """Like LIBMF, get the fewest epochs that reach the target; nothing else is chosen."""
    source = Data(**data)
    target, split = libmf_best(binary, source)["target"], next(source.splits())
    for epochs in range(1, MOST_EPOCHS + 1):
        result = _fit(*split, "SVD", {"n_factors": FACTORS, "n_epochs": epochs})
        if result["rmse"] <= target:
            break
    return result | {"reached": result["rmse"] <= target}


def bpr(data: dict[str, Any], shortest: bool) -> dict[str, Any]:
    """Train with no options, or for the fewest epochs that reach implicit's NDCG."""
    source = Data(**data)
    training, test = next(source.splits())
    training.ratings[:] = 1
    target = implicit_ndcg(source) if shortest else 0
    for epochs in range(4, 4 * MOST_EPOCHS, 4) if shortest else [-1]:
        seconds, model = _trained(training, "BPR", {"n_epochs": epochs})
        if (reached := _ndcg(model.recommend(), test)) >= target:
            break
    return {"seconds": seconds, "ndcg": reached, "epochs": model.n_epochs_}


def top(data: dict[str, Any]) -> dict[str, Any]:
    source = Data(**data)
    training, test = next(source.splits())
    model = _trained(training, "SVD", {"n_epochs": 5})[1]
    model.recommend([1])
    world().barrier()
    seconds, lists = timed(model.recommend)
    seconds, peak = world().max(seconds), world().max(peak_bytes())
    users, items = model.user_ids_.astype(int), model.item_ids_.astype(int)
    left, right = (np.zeros((ids.max() + 1, FACTORS + 1), np.float32) for ids in (users, items))
    left[users] = np.column_stack([model.user_factors_, np.ones(len(users))])
    right[:, -1] = -1e9
    right[items] = np.column_stack([model.item_factors_, model.item_bias_])
    path = Path(source.scratch, "factors.npz")
    world().on_root(lambda: np.savez(path, users=users, user_factors=left, item_factors=right))
    return {"seconds": seconds, "ndcg": _ndcg(lists, test), "peak MB": peak // 2**20}


def new_users(data: dict[str, Any], retrain: bool) -> dict[str, Any]:
    """A tenth of the users arrive after training; their test rows are measured."""
    training, test = next(Data(**data).splits())
    late, tested = training.pairs[:, 0] % 10 == 0, test.pairs[:, 0] % 10 == 0
    if retrain:
        seconds, model = _trained(training, "SVD", {})
    else:
        for _ in range(2):
            model = mf_mpi.SVD(seed=1).fit(
                _frame(Rows(training.pairs[~late], training.ratings[~late]))
            )
            arrivals = _frame(Rows(training.pairs[late], training.ratings[late]))
            seconds = timed(lambda: model.update(arrivals))[0]  # noqa: B023
    test = Rows(test.pairs[tested], test.ratings[tested])
    return {"seconds": seconds, "rmse": rmse(model.predict(test.pairs), test)}


def command(scratch: str, path: str, ranks: int = 0, more: tuple[str, ...] = ()) -> dict[str, Any]:
    words = [BIN / "mf-mpi", "train", path, "--model", f"{scratch}/model.h5", "--seed", 1, *more]
    seconds, output = timed_command([*words, "--json", "--quiet"], ranks)
    summary = json.loads(output)
    return {
        "seconds": seconds,
        "epochs": summary["epochs"],
        "peak MB": round(summary["peak_memory_mb"]),
    }


def text_to_model(data: dict[str, Any], ranks: int, checkpoint: bool = False) -> dict[str, Any]:
    source = Data(**data)
    more = ("--checkpoint", f"{source.scratch}/checkpoint.h5") * checkpoint
    figures = command(source.scratch, str(source.text()), ranks, more)
    words = [BIN / "mf-mpi", "evaluate", f"{source.scratch}/model.h5", source.text(test=True)]
    return figures | {"rmse": json.loads(timed_command([*words, "--json", "--quiet"])[1])["rmse"]}


def large(data: dict[str, Any], ranks: int) -> dict[str, Any]:
    """Train from HDF5, and give the peak memory beside what the manual allows."""
    source = Data(**data)
    shape = source.shape or {}
    flags = [f"--{name}={value}" for name, value in shape.items()]
    path = source.cached(
        ".h5", lambda path: timed_command([BIN / "mf-mpi", "generate", path, *flags])
    )
    factors = 4 * FACTORS * (shape["users"] / ranks + shape["items"])
    allowed = 32 * shape["ratings"] / ranks + factors + BASE_BYTES
    return command(source.scratch, str(path), ranks) | {"allowed MB": round(allowed / 2**20)}


def _frame(rows: Rows) -> Any:
    own = world().block(len(rows.pairs))
    columns = {"user": rows.pairs[own, 0].copy(), "item": rows.pairs[own, 1].copy()}
    return mf_mpi.Frame.from_columns(world(), columns | {"rating": rows.ratings[own]})


def _trained(rows: Rows, name: str, options: dict[str, Any]) -> tuple[float, Any]:
    model, frame = getattr(mf_mpi, name)(seed=1, **options), _frame(rows)
    few = Rows(rows.pairs[:WARM_UP_ROWS], rows.ratings[:WARM_UP_ROWS])
    model.fit(_frame(few)).predict(few.pairs[:10])
    world().barrier()
    return world().max(timed(lambda: model.fit(frame))[0]), model


def _fit(training: Rows, test: Rows, name: str, options: dict[str, Any]) -> dict[str, Any]:
    fitting, model = _trained(training, name, options)
    predicting, estimates = timed(lambda: model.predict(test.pairs))
    seconds = fitting + predicting * (name == "KNN")
    return {"seconds": seconds, "rmse": rmse(estimates, test), "epochs": model.n_epochs_}


def _ndcg(lists: Any, test: Rows) -> float:
    table = lists.to_pandas()
    users, items = (table[name].to_numpy().astype(int).reshape(-1, 10) for name in ("user", "item"))
    return ndcg(users[:, 0], items, test)
