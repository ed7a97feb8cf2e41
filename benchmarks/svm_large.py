"""Fits of millions of rows, beside release 0.1.0 and scikit-learn's Nystroem; and the ablation.

The whole suite takes hours. `--only` picks rows, and `--systems` systems.
"""

import dataclasses
import json
import math
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import CORES, Comparison, Settings, Trial, timed, timed_command
from benchmarks.release import RELEASE, python
from benchmarks.svm_trials import OURS, Figures, fitted

# It raises its rank until memory ends, which takes most of an hour. So it is stopped once our goal
# is passed, and where our accuracy is judged by its own it runs to the end in less memory.
SMALLER, SMALLER_MEMORY = "release 0.1.0 in 4 GB", "4G"
GOALS = {"1M × 20": 8, "flights": 10, "regression": 5, "1M × 200": 5}
NYSTROEM_GOAL, PATIENCE = 3, 1.15
SEED, TEST_ROWS, WARM_UP_ROWS = 2, 200_000, 70_000
# Rows, features, and the options of `train`.
INPUTS: dict[str, tuple[int, int, list[str]]] = {
    "1M × 20": (10**6, 20, ["--refine", "off"]),
    "flights": (2_800_000, 6, ["--y", "late"]),
    "10M × 20": (10**7, 20, []),
    "regression": (10**6, 20, ["--task", "regress", "--refine", "off"]),
    "1M × 200": (10**6, 200, []),
}
# Rows, features, C and the kernel.
ABLATIONS = {
    "100,000 × 6": (100_000, 6, 1, "gaussian"),
    "200,000 × 18": (200_000, 18, 1, "gaussian"),
    "80,000 × 3, C 100": (80_000, 3, 100, "gaussian"),
    "20,000 × 6, polynomial": (20_000, 6, 1, "polynomial"),
    "1M × 20": (10**6, 20, 1, "gaussian"),
}
START_SECONDS = 5  # for a command to start and read its file
SAME_SCORE = 5e-4
NYSTROEM_FROM, NYSTROEM_BYTES, NYSTROEM_TILE = 1024, 16 * 2**30, 20_000


def comparisons(settings: Settings) -> Iterator[Comparison]:
    for name in INPUTS:
        if name == "flights" and not settings.flights:
            continue
        given = {"name": name, "scratch": str(settings.scratch), "flights": str(settings.flights)}
        ours, release, smaller = (
            Trial(system, command, given | {"system": system})
            for system in (OURS, RELEASE, SMALLER)
        )
        peers = [release] * (name in GOALS) + [smaller] * (name in ("regression", "1M × 200"))
        peers.append(Trial("Nystroem", nystroem, given))
        for peer in peers:
            peer.repeats = 1
        yield Comparison("Large fit", name, ours, peers)
    for name in ABLATIONS:
        ours, alone = (
            Trial(system, ablation, {"name": name, "stages": system == OURS}, CORES, repeats=1)
            for system in (OURS, "exact alone")
        )
        yield Comparison("Ablation", name, ours, [alone])


def files(name: str, scratch: str, flights: str) -> list[Path]:
    """Return the training, test and warm-up files, which are written the first time."""
    import h5py

    from psvm_mpi.data.synthetic import clusters

    stem = "".join(filter(str.isalnum, name))
    paths = [Path(scratch, f"{stem}-{part}.h5") for part in ("train", "test", "warm-up")]
    if paths[-1].exists():
        return paths
    rows, features, _ = INPUTS[name]
    if name == "flights":
        write_flights(flights, paths)
        return paths
    parts = range(rows), range(10**7, 10**7 + TEST_ROWS), range(WARM_UP_ROWS)
    for path, part in zip(paths, parts, strict=True):
        X, y = clusters(part, features, SEED)
        if name == "regression":  # waves and noise, with a deviation near 1
            directions = np.random.default_rng([SEED, 2]).normal(size=(features, 4)) / features**0.5
            noise = np.random.default_rng([SEED, 3, part.start]).normal(0, 0.5, len(X))
            y = ((np.sin(1.5 * X @ directions).sum(axis=1) + noise) / 1.5).astype(np.float32)
        with h5py.File(path, "w") as file:
            file["X"], file["y"] = X, y
    return paths


def write_flights(source: str, paths: list[Path]) -> None:
    import polars as pl

    date = pl.col("date").dt
    table = pl.read_parquet(source).select(
        "distance", "origin", "destination", hour=date.hour(), weekday=date.weekday(),
        day=date.ordinal_day(), late=(pl.col("delay") > 0).cast(pl.Int8),
    )  # fmt: skip
    order = np.random.default_rng(0).permutation(len(table))
    parts = order[TEST_ROWS:], order[:TEST_ROWS], order[-WARM_UP_ROWS:]
    for path, part in zip(paths, parts, strict=True):
        table[np.sort(part)].write_parquet(parquet := path.with_suffix(".parquet"))
        # Release 0.1.0 reads only its own format version, and both versions read that.
        program(RELEASE, str(path.parent), "convert", parquet, path)


def program(system: str, scratch: str, *words: Any, ranks: int = 0) -> Figures:
    """Run one version's `psvm-mpi`, and return its summary."""
    return json.loads(timed_command(_call(system, scratch, *words), ranks)[1])


def _call(system: str, scratch: str, *words: Any) -> list[Any]:
    return [*python(system != OURS, scratch), "-m", "psvm_mpi", *words, "--json"]


def command(system: str, name: str, scratch: str, flights: str) -> Figures:
    """The time is the summary's `fit`, after a small fit that compiles the code."""
    train, test, warm_up = files(name, scratch, flights)
    model = Path(scratch, "model.h5")
    options = ["--model", model, "--seed", 0, *INPUTS[name][2]]
    small = ["--refine", "off", "--rank-ratio", 300 / WARM_UP_ROWS]
    program(system, scratch, "train", warm_up, *options, *small, ranks=CORES)
    if system == SMALLER:
        options += ["--memory", SMALLER_MEMORY]
    call = _call(system, scratch, "train", train, *options)
    if system == RELEASE:
        limit = PATIENCE * GOALS[name] * _our_figures(train)["seconds"]
        call = ["timeout", "--signal", "KILL", round(limit + START_SECONDS), *call]
    start = time.monotonic()
    try:
        summary = json.loads(timed_command(call, CORES)[1])
    except subprocess.CalledProcessError:
        if system != RELEASE or time.monotonic() - start < limit:
            raise
        return {"seconds": limit, "finished": False}
    scores = program(system, scratch, "evaluate", model, test, ranks=CORES)
    figures = {
        "seconds": summary["seconds"]["fit"],
        "score": scores.get("accuracy") or scores["r2"],
        "rank": summary["icf"]["rank"],
        "peak MB a rank": round(summary["peak_memory_mb"]),
    }
    if system == OURS:
        train.with_suffix(".json").write_text(json.dumps(figures))
    return figures


def _our_figures(train: Path) -> Figures:
    """Ours must have run in this scratch folder."""
    return json.loads(train.with_suffix(".json").read_text())


def nystroem(name: str, scratch: str, flights: str) -> Figures:
    """Double the components until our score is matched, memory ends, or our goal is passed.

    It gets our features and gamma, in float32. Only the last size is timed.
    """
    from sklearn.kernel_approximation import Nystroem

    from lowrank_io.arrays import tiles

    train, test, _ = files(name, scratch, flights)
    ours = _our_figures(train)
    wanted, limit = ours["score"] - SAME_SCORE, NYSTROEM_GOAL * ours["seconds"]
    (X, y), (X_test, y_test), gamma = _features(name, train, test)
    most = NYSTROEM_BYTES // (4 * len(y))

    def embed(rows: Any) -> Any:
        H = np.empty((rows.shape[0], components), np.float32)
        for tile in tiles(len(H), NYSTROEM_TILE):  # at once, it would hold H twice
            H[tile] = mapping.transform(rows[tile])
        return H

    components = min(NYSTROEM_FROM, most)
    while True:
        mapping = Nystroem(gamma=gamma, n_components=components, random_state=0)
        mapping_seconds, _ = timed(lambda: mapping.fit(X))  # noqa: B023
        seconds, H = timed(lambda: embed(X))
        solver = _linear_solver(name, len(y))
        seconds += mapping_seconds + timed(lambda: solver.fit(H, y))[0]  # noqa: B023
        H = None
        score = solver.score(embed(X_test), y_test)
        if score >= wanted or seconds > limit or components >= min(most, 4096):
            matched = bool(score >= wanted)
            return {"seconds": seconds, "score": score, "rank": components, "matched": matched}
        components = min(2 * components, most)


def _linear_solver(name: str, rows: int) -> Any:
    """Averaged SGD is quicker than `Ridge` at these ranks; `LinearSVC` would copy H, in float64."""
    from sklearn.linear_model import SGDClassifier, SGDRegressor

    kind = SGDRegressor if name == "regression" else SGDClassifier
    return kind(
        alpha=1 / rows, average=rows, learning_rate="constant", eta0=0.5, max_iter=3, tol=None,
        random_state=0,
    )  # fmt: skip


def _features(name: str, train: Path, test: Path) -> tuple[Any, Any, float]:
    from lowrank_io.job import start_job
    from lowrank_io.runtime.comm import Comm
    from psvm_mpi import import_file
    from psvm_mpi.data.examples import Examples
    from psvm_mpi.options import Options
    from psvm_mpi.training.training_set import TrainingSet

    options = Options(task="regress" if name == "regression" else "classify")
    with start_job(Comm()) as job:
        frames = (import_file(path, job.comm) for path in (train, test))
        rows = Examples.of(job, next(frames), "late" if name == "flights" else None, options)
        data = TrainingSet.of(job, rows, options)
        X_test, y_test = data.held_out(job, next(frames))
    X, X_test = (A.astype(np.float32, copy=False) for A in (data.X, X_test))
    return (X, rows.y), (X_test, y_test), data.options.gamma


def ablation(name: str, stages: bool) -> Figures:
    from benchmarks.svm_data import Task, generated
    from lowrank_io.runtime.comm import world
    from lowrank_io.table.frame import as_frame
    from psvm_mpi.data.synthetic import clusters
    from psvm_mpi.solver import route

    rows, features, C, kernel = ABLATIONS[name]
    task = dataclasses.replace(generated(rows, features, SEED), C=C, kernel=kernel)
    if name in INPUTS:  # the rows of the large fit, to give their exact accuracy
        X, y = clusters(range(rows), features, SEED)
        task = Task(X, y, *clusters(range(10**7, 10**7 + TEST_ROWS), features, SEED), -1, C)
    if stages:  # `fitted` warms up on too few rows to reach the computed factor
        from psvm_mpi import PSVMClassifier

        PSVMClassifier(refine="off", rank_ratio=0.2).fit(task.X[:6000], task.y[:6000])
    else:
        route.SMOOTH_FROM_WORK, route.ROUGH = math.inf, -1
    seconds, model = fitted(OURS, task)
    summary = model.summary_
    figures = {"seconds": seconds, "route": summary["route"], "rank": summary["icf"]["rank"]}
    if stages:
        test = as_frame(world(), task.X_test, task.y_test)
        figures["score"] = model.model_performance(test)["accuracy"]
    return figures
