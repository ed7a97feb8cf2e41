"""Release 0.1.0 as a peer, unpacked from git into the scratch folder."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import svm_trials
from benchmarks.harness import CORES, LIMIT, timed_command
from benchmarks.mf_data import Data
from benchmarks.svm_data import load

RELEASE, RELEASE_COMMIT = "release 0.1.0", "0fbc696"
CHECKOUT = Path(__file__).parents[1]
FIT = """
import pickle, signal, sys, time, psvm_mpi
from mpi4py.MPI import COMM_WORLD as world
options, X, y = pickle.load(open(sys.argv[1], "rb"))
model, limit = psvm_mpi.PSVMClassifier(**options), float(sys.argv[2])
model.fit(X[:3000], y[:3000])
signal.signal(signal.SIGALRM, lambda *_: (print("stopped", flush=True), world.Abort(0)))
signal.setitimer(signal.ITIMER_REAL, limit)
world.barrier()
start = time.perf_counter()
model.fit(X, y)
if world.rank == 0:
    print(time.perf_counter() - start)
"""
RECOMMENDER = """
import pickle, sys, time, mf_mpi
from mpi4py.MPI import COMM_WORLD as world
name, table = pickle.load(open(sys.argv[1], "rb"))
first, stop = (len(table) * rank // world.size for rank in (world.rank, world.rank + 1))
frame, times = mf_mpi.Frame.from_local(table[first:stop]), []
for _ in range(4):
    world.barrier()
    start = time.perf_counter()
    model = getattr(mf_mpi, name)(seed=1, n_epochs=20).fit(frame)
    if len(sys.argv) > 2:
        start = time.perf_counter()
        model.recommend(n=10)
    world.barrier()
    times.append(time.perf_counter() - start)
if world.rank == 0:
    print(sorted(times[1:])[1])
"""


def python(released: bool, scratch: str) -> list[Any]:
    """Return the words that start Python on the release, or on this checkout."""
    root = Path(scratch, "release") if released else CHECKOUT
    if not root.exists():
        archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE_COMMIT])
        root.mkdir()
        subprocess.run(["tar", "-x", "-C", root], input=archive, check=True)
    return ["env", "-C", root, f"PYTHONPATH={root}{os.pathsep}{root / 'io'}", sys.executable]


def fit(name: str, seed: int, scratch: str) -> svm_trials.Figures:
    """Time the release's classifier on two ranks."""
    task, path, limit = load(name, seed), Path(scratch, "task"), os.environ.pop(LIMIT, 0)
    path.write_bytes(pickle.dumps(({"gamma": task.gamma, "hyper_param": task.C}, task.X, task.y)))
    output = timed_command([*python(True, scratch), "-c", FIT, path, limit], CORES)[1]
    if "stopped" in output:
        return {"seconds": float(limit), "finished": False}
    return {"seconds": float(output)}


def recommender(released: bool, data: dict[str, Any], name: str, lists: bool) -> dict[str, Any]:
    """Time 20 epochs on two ranks, or the lists of all users, by one script for both versions."""
    source = Data(**data)
    training, path = next(source.splits())[0], Path(source.scratch, "task")
    table = pd.DataFrame(training.pairs, columns=["user", "item"]).assign(rating=training.ratings)
    path.write_bytes(pickle.dumps((name, table)))
    words = [*python(released, source.scratch), "-c", RECOMMENDER, path, *["lists"] * lists]
    return {"seconds": float(timed_command(words, CORES)[1])}
