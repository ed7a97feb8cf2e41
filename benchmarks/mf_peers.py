"""Trials of LIBMF, Surprise and implicit."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from select import select
from typing import Any

import numpy as np

from benchmarks.harness import CORES, timed, timed_command
from benchmarks.mf_data import Data, Rows, means, ndcg, public_path, rmse

FACTORS = 64
LIBMF_PENALTIES = (0.01, 0.02, 0.035, 0.05, 0.075)
LIBMF_EPOCHS = 30
WITHIN = 1.003  # of LIBMF's best RMSE

SURPRISE_SCRIPT = """
import sys
from surprise import SVD, Dataset, Reader, dump
ratings = Dataset.load_from_file(sys.argv[1], Reader("ml-100k")).build_full_trainset()
dump.dump(sys.argv[2], algo=SVD().fit(ratings))
"""


def libmf_words(binary: str, data: Data, factors: int, epochs: int, *more: Any) -> list[str]:
    return [*map(str, [binary, "-s", CORES, "-k", factors, "-t", epochs, *more, data.text()])]


def libmf_best(binary: str, data: Data) -> dict[str, Any]:
    """Search LIBMF's penalties on the test rows, for the fewest epochs that come near its best."""

    def search(path: Path) -> None:
        runs = []
        for penalty in LIBMF_PENALTIES:
            words = libmf_words(
                binary, data, FACTORS, LIBMF_EPOCHS, "-l2", penalty, "-p", data.text(test=True)
            )
            lines = subprocess.check_output([*words, os.devnull], text=True).splitlines()[1:]
            runs += [
                (epoch, float(line.split()[2]), penalty) for epoch, line in enumerate(lines, 1)
            ]
        target = WITHIN * min(run[1] for run in runs)
        epochs, reached, penalty = min(run for run in runs if run[1] <= target)
        path.write_text(
            json.dumps({"target": target, "epochs": epochs, "rmse": reached, "penalty": penalty})
        )

    return json.loads(data.cached(".libmf.json", search).read_text())


def libmf_epoch_ends(words: list[str]) -> list[float]:
    """Return when each epoch ended, in seconds since LIBMF last had its training file open."""
    with subprocess.Popen([*words, os.devnull], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        read = time.perf_counter()
        while not select([process.stdout], [], [], 0.001)[0]:
            with suppress(OSError):
                if any(
                    file.samefile(words[-1]) for file in Path(f"/proc/{process.pid}/fd").iterdir()
                ):
                    read = time.perf_counter()
        return [time.perf_counter() - read for _ in process.stdout][1:]


def libmf_epoch(binary: str, data: dict[str, Any], factors: int) -> dict[str, Any]:
    """Its first epoch trains only eight factors, and is left out."""
    ends = libmf_epoch_ends(libmf_words(binary, Data(**data), factors, 6, "-l2", 0.05))
    return {"seconds": float(np.median(np.diff(ends)))}


def libmf_fit(binary: str, data: dict[str, Any], whole_command: bool = False) -> dict[str, Any]:
    source = Data(**data)
    best = libmf_best(binary, source)
    words = libmf_words(binary, source, FACTORS, best["epochs"], "-l2", best["penalty"])
    if whole_command:
        seconds = timed_command([*words, Path(source.scratch, "libmf.model")])[0]
    else:
        seconds = libmf_epoch_ends(words)[-1]
    return {"seconds": seconds, "rmse": best["rmse"], "epochs": best["epochs"]}


def surprise_fit(
    data: dict[str, Any], name: str, folds: int = 1, per_epoch: bool = False
) -> dict[str, Any]:
    """Its conversion of the ratings is not timed. Neighbours do their work when they predict."""
    results = [_surprise(*split, name, per_epoch) for split in Data(**data).splits(folds)]
    return means(results)


def _surprise(training: Rows, test: Rows, name: str, per_epoch: bool) -> dict[str, Any]:
    import pandas as pd
    import surprise

    reader = surprise.Reader(rating_scale=(training.ratings.min(), training.ratings.max()))
    table = pd.DataFrame(training.pairs).assign(rating=training.ratings.astype(float))
    rows = surprise.Dataset.load_from_df(table, reader).build_full_trainset()
    model = getattr(surprise, name)(**{"SVDpp": {"cache_ratings": True}}.get(name, {}))
    fitting = timed(lambda: model.fit(rows))[0] / (model.n_epochs if per_epoch else 1)
    predicting, estimates = timed(lambda: [model.predict(*p).est for p in test.pairs.tolist()])
    return {"seconds": fitting + predicting * (name == "KNNBasic"), "rmse": rmse(estimates, test)}


def surprise_command(scratch: str) -> dict[str, Any]:
    words = [sys.executable, "-c", SURPRISE_SCRIPT, public_path("ml-100k"), f"{scratch}/surprise"]
    return {"seconds": timed_command(words)[0]}


def implicit_bpr(data: dict[str, Any]) -> dict[str, Any]:
    training, test = next(Data(**data).splits())
    matrix, model = _matrix(training), _implicit_model()
    seconds = timed(lambda: model.fit(matrix, show_progress=False))[0]
    users = np.unique(training.pairs[:, 0])
    return {"seconds": seconds, "ndcg": ndcg(users, model.recommend(users, matrix[users])[0], test)}


def implicit_ndcg(data: Data) -> float:
    """Its threads race, so each run differs a little; the target is 2% above one of them."""
    path = data.cached(".ndcg", lambda path: path.write_text(str(implicit_bpr(vars(data))["ndcg"])))
    return 1.02 * float(path.read_text())


def implicit_top(data: dict[str, Any]) -> dict[str, Any]:
    """It ranks with the factors that our trial saved, and so should find the same lists."""
    source = Data(**data)
    training, test = next(source.splits())
    saved, model = np.load(Path(source.scratch, "factors.npz")), _implicit_model()
    users, matrix = saved["users"], _matrix(training)
    model.user_factors, model.item_factors = saved["user_factors"], saved["item_factors"]
    rated = matrix[users]
    seconds, (lists, _) = timed(lambda: model.recommend(users, rated))
    return {"seconds": seconds, "ndcg": ndcg(users, lists, test)}


def _implicit_model() -> Any:
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    return BayesianPersonalizedRanking(num_threads=CORES)


def _matrix(rows: Rows) -> Any:
    from scipy import sparse

    return sparse.csr_matrix((np.ones(len(rows.pairs), np.float32), rows.pairs.T))
