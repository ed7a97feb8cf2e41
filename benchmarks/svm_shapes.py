"""The shapes on which SVM solvers tend to be slow, random shapes, and the critical path.

The whole suite takes hours. `--only` picks rows, and `--systems` systems.
"""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks import release
from benchmarks import svm_trials as trials
from benchmarks.harness import CORES, Comparison, Settings, Trial
from benchmarks.svm_data import SHAPES, SPEED_SUITE, load, random_shape
from benchmarks.svm_trials import INTELEX, LIBLINEAR, OURS, SKLEARN, Figures
from lowrank_io.arrays import block

RANDOM_SHAPES, MANY_RANKS = 30, 32
PATIENCE, RANDOM_PATIENCE, RELEASE_PATIENCE = 10, 5, 5.5  # times our time; each is over its goal


def comparisons(settings: Settings) -> Iterator[Comparison]:
    def versus(work: str, name: str, title: str, peers: list[str], patience: float) -> Comparison:
        given = {"name": name, "seed": settings.seed}
        ours = Trial(OURS, trials.fit, given | {"system": OURS}, CORES)
        others = [Trial(peer, trials.fit, given | {"system": peer}, repeats=1) for peer in peers]
        if not peers:
            arguments = given | {"scratch": str(settings.scratch)}
            others = [Trial(release.RELEASE, release.fit, arguments)]
        forms = [Trial("two threads", trials.fit, ours.arguments)] * (work == "Shape")
        forms += [Trial("one thread", trials.fit, ours.arguments, threads=1)] * ("TF-IDF" in name)
        return Comparison(work, title, ours, others, patience, forms)

    public = ["covertype"] * ("LOWRANK_DATA" in os.environ)
    for name in SHAPES:
        peers = [LIBLINEAR] if name.startswith("linear") else [INTELEX]
        if name != "covertype":
            yield versus("Shape", name, name, [SKLEARN] * ("00 classes" in name) + peers, PATIENCE)
        elif public:
            yield versus("Shape", name, name, [], RELEASE_PATIENCE)
    for name in SPEED_SUITE if public else ():
        yield versus("Beside the release", name, name, [], 0)
    for number in range(RANDOM_SHAPES):
        shape = random_shape(settings.seed, number)
        peers = [INTELEX] * (shape.kind != "one-class") + [SKLEARN]
        if shape.kernel == "linear" and shape.kind != "one-class":
            peers = [LIBLINEAR]
        yield versus(
            "Random shape", f"random {number}", f"{number}: {shape}", peers, RANDOM_PATIENCE
        )
    for name in ["generated", *public]:
        given = {"name": name, "seed": settings.seed}
        many, one = (
            Trial(f"{ranks} ranks", critical_path, given, ranks, threads=1, repeats=1)
            for ranks in (MANY_RANKS, 1)
        )
        yield Comparison("Critical path", name, many, [one])


def critical_path(name: str, seed: int) -> Figures:
    """Add up the slowest rank's processor time between one collective and the next."""
    from lowrank_io.runtime.comm import world
    from psvm_mpi import Frame

    comm, spans = world(), []
    blocks: list[Any] = [None] * comm.size  # all ranks' copies of the data would not fit
    if comm.rank == 0:
        whole = load(name, seed)
        parts = (block(len(whole.y), comm.size, rank) for rank in range(comm.size))
        blocks = [replace(whole, X=whole.X[p], y=whole.y[p], X_test=None) for p in parts]
    task = comm.alltoall(blocks)[0]
    model, counted = trials.estimator(OURS, task), comm._counted
    few = 20_000 // comm.size
    model.fit(Frame.from_local(task.X[:few], task.y[:few]))

    def recorded(*call: Any, **more: Any) -> None:
        nonlocal start
        spans.append(time.process_time() - start)
        counted(*call, **more)
        start = time.process_time()

    comm._counted, start = recorded, time.process_time()  # type: ignore[method-assign, assignment]
    model.fit(Frame.from_local(task.X, task.y))
    spans.append(time.process_time() - start)
    comm._counted = counted  # type: ignore[method-assign]
    return {
        "seconds": comm.max(np.array(spans)).sum(),
        "mean work": comm.sum(sum(spans)) / comm.size,
    }
