"""Every script in jobs/, through sbatch. `make test-cluster` runs this inside two-node-slurm."""

import json
import os
import subprocess
import sys
import time

import h5py
import pandas as pd
import pytest

from tests.launch import ENVIRONMENT, OPEN_MPI, ROOT, mf, psvm, run_distributed_tests

pytestmark = pytest.mark.skipif(
    "INSIDE_TEST_CLUSTER" not in os.environ, reason="run by `make test-cluster`"
)

STACKS = {
    "srun, wheel": {},
    "mpiexec, wheel": {"LAUNCHER": "mpiexec"},
    "srun, Open MPI": OPEN_MPI | {"SRUN_MPI": "pmix"},
    "mpirun, Open MPI": OPEN_MPI | {"LAUNCHER": "mpirun.openmpi"},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A user's folder, with data and a copy of jobs/."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "jobs").symlink_to(ROOT / "jobs")
    psvm("generate", folder / "train.h5", "--rows", 1200, "--features", 4)
    psvm("generate", folder / "test.h5", "--rows", 500, "--features", 4, "--first-row", 1200)
    mf("generate", folder / "ratings.h5", "--users", 900, "--items", 300, "--ratings", 40_000)
    return folder


def slurm(*words, **where):
    return subprocess.check_output(list(map(str, words)), text=True, timeout=60, **where).strip()


def until(condition, what):
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline, what()
        time.sleep(0.1)


class Batch:
    def __init__(self, site, script, *options, **settings):
        environment = os.environ | ENVIRONMENT | {"VENV": sys.prefix} | settings
        self.id = slurm(
            "sbatch", "--parsable", *options, f"jobs/{script}.sbatch", cwd=site, env=environment
        )
        self._log = site / f"slurm-{self.id}.out"

    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def state(self):
        return slurm("squeue", "-h", "-t", "all", "-j", self.id, "-o", "%T")

    def finish(self, expected="COMPLETED"):
        until(lambda: self.state() in ("COMPLETED", "FAILED", "CANCELLED"), self.log)
        assert self.state() == expected, self.log()
        return self.log()


TWO_RANKS = "--ntasks-per-node=1"


@pytest.mark.parametrize("stack", STACKS)
def test_train_on_both_nodes(site, stack):
    log = Batch(site, "train-svm", "--ntasks-per-node=2", **STACKS[stack]).finish()
    assert log.count("4 ranks × 1 thread,") == 1
    assert not (site / "svm.h5.checkpoint").exists()


def test_tune_then_predict(site):
    grid = "--grid hyper_param=0.1,1 --folds 2"
    log = Batch(site, "tune", TWO_RANKS, SVM_GRID=grid).finish()
    assert "Trials, by mean auc" in log and "fold 2 of 2" in log
    Batch(site, "predict", TWO_RANKS, **STACKS["mpirun, Open MPI"]).finish()
    with h5py.File(site / "test.h5") as test:
        assert (
            pd.read_parquet(site / "predictions.parquet")["predict"] == test["y"][:]
        ).mean() > 0.65


def test_ranks_with_threads(site):
    log = Batch(site, "threads", "--cpus-per-task=2").finish()
    assert "2, with ranks a node: 1" in log and "2 ranks × 2 threads" in log


def test_scaling_sweep(site):
    job = Batch(site, "scaling", TWO_RANKS)
    job.finish()
    runs = [
        json.loads(line) for line in (site / f"scaling-{job.id}.jsonl").read_text().splitlines()
    ]
    assert [run["ranks"] for run in runs] == [1, 2]
    assert runs[0]["svs_count"] == pytest.approx(runs[1]["svs_count"], abs=5)


def test_a_requeued_job_resumes_to_the_same_bits(site):
    options = "--n-epochs 200 --seed 1"
    Batch(site, "train-recommender", TWO_RANKS, MF_OPTIONS=options, MF_MODEL="whole.h5").finish()
    job = Batch(
        site,
        "requeue",
        TWO_RANKS,
        REQUEUED="recommender",
        MF_OPTIONS=f"{options} --checkpoint-interval 0",
    )
    until((site / "recommender.h5.checkpoint").exists, job.log)
    slurm("scancel", "--batch", "--signal=USR1", job.id)  # what the time limit sends
    until(lambda: "Restarts=1" in slurm("scontrol", "show", "job", job.id), job.log)
    assert "Stopped" in job.finish()
    assert mf.json("show", site / "recommender.h5")["resumed"]
    with h5py.File(site / "whole.h5") as whole, h5py.File(site / "recommender.h5") as resumed:
        assert (whole["users/factors"][:] == resumed["users/factors"][:]).all()


def test_a_mismatched_launcher_is_refused(site):
    log = Batch(site, "train-svm", TWO_RANKS, SVM_MODEL="never.h5", SRUN_MPI="none").finish(
        "FAILED"
    )
    assert log.count("The launcher started 2 processes") == 1
    words = ["train", site / "train.h5", "--model", site / "never.h5"]
    assert "The launcher started 2 processes" in psvm.refusal(*words, ranks=2, env=OPEN_MPI)
    assert not (site / "never.h5").exists()


def test_a_folder_that_the_nodes_do_not_share_is_refused(site):
    log = Batch(site, "train-svm", TWO_RANKS, SVM_MODEL="/dev/shm/model.h5").finish("FAILED")
    assert log.count("not all nodes share its folder") == 1


@pytest.mark.parametrize("library", [{}, OPEN_MPI], ids=["wheel", "Open MPI"])
@pytest.mark.parametrize("step", ["--nodes=1 --ntasks=1", "--nodes=2 --ntasks=4 --pty"])
def test_a_plain_command_in_a_step_runs_alone(site, step, library):
    command = f"{sys.executable} -m mf_mpi train ratings.h5 --model plain.h5 --n-epochs 2; exit"
    line = f"srun --mpi=none {step} bash --norc"  # which gets the command as if it were typed
    in_a_terminal = "script", "--quiet", "--return", "--command", line, "/dev/null"
    output = slurm(*in_a_terminal, cwd=site, env=os.environ | library, input=f"{command}\n")
    assert output.count("1 rank ×") == 1, output


def test_distributed_tests_pass_on_open_mpi():
    run_distributed_tests(2, env=OPEN_MPI, mpiexec="mpirun.openmpi")
