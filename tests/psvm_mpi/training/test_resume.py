"""Stopping at the nth chance to save, and going on from the file on another number of ranks."""

import numpy as np
import pytest

from lowrank_io.errors import InputError, Stopped
from lowrank_io.job import start_job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.progress import Verbosity
from lowrank_io.shared_options import RunOptions
from lowrank_io.storage.checkpoint_file import CheckpointFile
from lowrank_io.table.frame import as_frame
from psvm_mpi.data.examples import Examples
from psvm_mpi.options import FoldOptions, Options
from psvm_mpi.selection.tuning import tune
from psvm_mpi.solver import plan
from psvm_mpi.training import fit, one_vs_one
from tests.psvm_mpi.reference import many_classes, signal, two_classes

X, y = two_classes(2300)
GRID = {"hyper_param": [1.0, 10.0], "gamma": [0.1, 0.3]}
RUNS = {
    "refined": (X, y, {}),
    "refined from a computed factor": (X, y, {"rank_ratio": 0.02}),
    "refined from a stored factor": (X[:900], y[:900], {"rank_ratio": 0.1}),
    "computed factor": (X, y, {"refine": "off"}),
    "linear": (X, y, {"kernel_type": "linear"}),
    "far-apart rows": (X, y, {"gamma": 8.0, "standardize": "off"}),
    "unrefined": (X[:900], y[:900], {"refine": "off"}),
    "regression": (
        X[:300],
        signal(X[:300]),
        {"task": "regress", "disable_training_metrics": False},
    ),
    "calibrated classes": (*many_classes(150, 3), {"probability": True}),
    "search": (X[:200], y[:200], {"grid": GRID}),
}


class StopsAt(CheckpointFile):
    offers, limit = 0, None

    def offer(self, state):
        self.offers += 1
        self.stop_requested = self.offers == self.limit
        super().offer(state)


def run(comm, path, A, b, options, limit=None):
    options = {"seed": 3} | options
    grid, options = options.pop("grid", None), Options(**options)
    with start_job(comm, RunOptions(), Verbosity.SILENT) as job:
        job.checkpoint_file = StopsAt(comm, path)
        job.checkpoint_file.limit = limit
        examples = Examples.of(job, as_frame(comm, A, b), None, options)
        if grid:
            model = tune(job, examples, options, grid, None, FoldOptions(folds=2))
        else:
            model = fit.train(job, examples, *fit.begin(job, examples, options))
        return (
            model.scores(job, model.features.transform(as_frame(Comm(), A))),
            model,
            job.checkpoint_file.offers,
        )


@pytest.mark.distributed
@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_gives_the_same_model_with_less_work(comm, folder, monkeypatch, name):
    monkeypatch.setattr(plan, "FIRST_RANK", 24)
    monkeypatch.setattr(plan, "LARGEST_RANK", 96)
    monkeypatch.setattr(plan, "SMALL_FACTOR", 1e7 if len(RUNS[name][0]) < 1000 else 0)
    monkeypatch.setattr(one_vs_one, "SMALL_PAIR_ROWS", 100)
    expected, _, offers = run(comm, folder / "unused", *RUNS[name])
    shares = [0.02, 0.15, 0.3, 0.5, 0.7, 0.9] if comm.size == 1 else [0.3, 0.9]
    for share in shares:
        path = folder / f"at-{share}"
        with pytest.raises(Stopped):
            run(comm, path, *RUNS[name], limit=1 + int(share * offers))
        A, b, options = RUNS[name]
        scores, model, left = (
            run(Comm(), path, A, b, options | {"seed": -1}) if comm.rank == 0 else (None,) * 3
        )
        if comm.rank == 0:
            np.testing.assert_allclose(
                scores, expected, atol=1e-4 if name == "computed factor" else 2e-2
            )
            assert model.summary["resumed"] and model.summary["seed"] == 3
            assert share < 0.9 or left < 0.7 * offers


@pytest.mark.distributed
def test_a_checkpoint_of_another_run_is_refused(comm, folder):
    with pytest.raises(Stopped):
        run(comm, folder / "c", X, y, {}, limit=1)
    with pytest.raises(InputError, match=r"hyper_param was -1\.0, and is now 2\.0"):
        run(comm, folder / "c", X, y, {"hyper_param": 2.0})
    for A, b in ((X[::-1], y), (X, -y)):
        with pytest.raises(InputError, match="the data differs"):
            run(comm, folder / "c", A, b, {})
