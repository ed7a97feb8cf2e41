"""Signals, kills, failing disks and damaged files, through the real commands."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from lowrank_io.app.doctor import diagnose
from lowrank_io.runtime.memory import cgroup_limits
from lowrank_io.storage.hdf5 import FORMAT_VERSION
from psvm_mpi import load
from psvm_mpi.data.synthetic import clusters
from tests.launch import ROOT, finish, mf, psvm, python, start

LONG = {
    "psvm_mpi": [
        "tune",
        "rows.h5",
        "--folds",
        2,
        "--grid",
        "hyper_param=1,3",
        "--grid",
        "gamma=.1,.2",
    ],
    "mf_mpi": ["train", "ratings.h5", "--n-epochs", 150],
}
SAVING = ["--model", "m.h5", "--checkpoint", "c.h5"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    psvm("generate", folder / "rows.h5", "--rows", 6000, "--features", 6)
    mf("generate", folder / "ratings.h5", "--users", 900, "--items", 300, "--ratings", 40_000)
    return folder


@pytest.fixture
def here(inputs, tmp_path, monkeypatch):
    for path in inputs.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, finish(process, 1).stderr
        time.sleep(0.002)


def python_ranks(process):
    """The ranks that the launcher `process` started."""
    family, ranks = [process.pid], []
    for pid in family:
        family += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        ranks += [pid] * Path(f"/proc/{pid}/exe").resolve().name.startswith("python")
    return ranks


@pytest.mark.parametrize(
    ("package", "ranks", "received"),
    [("psvm_mpi", 2, signal.SIGUSR1), ("mf_mpi", 0, signal.SIGINT), ("mf_mpi", 2, signal.SIGTERM)],
)
def test_a_signal_saves_and_the_same_command_resumes(here, package, ranks, received):
    words = ["-m", package, *LONG[package], *SAVING, "--json"]
    process = start(*words, "--checkpoint-interval", 0, ranks=ranks)
    wait_for(Path("c.h5").exists, process)
    os.kill(python_ranks(process)[-1] if received == signal.SIGTERM else process.pid, received)
    stopped = finish(process, 20)
    assert (stopped.returncode, stopped.stderr.count("resumes from c.h5")) == (75, 1)
    assert not Path("m.h5").exists()
    assert json.loads(python(*words).stdout)["resumed"]
    assert {path.name for path in here.iterdir()} == {"m.h5", "ratings.h5", "rows.h5"}


STUCK_READING = """
import pathlib, sys, time
import psvm_mpi.cli.fitting as commands
from psvm_mpi.__main__ import main
commands.read_frame = lambda *_, **__: (pathlib.Path("reading").touch(), time.sleep(100))
sys.exit(main())
"""


@pytest.mark.parametrize(("ranks", "options", "code"), [(0, SAVING[:2], 1), (2, SAVING, 75)])
def test_a_signal_while_reading_is_honoured(here, ranks, options, code):
    env = {"OPENBLAS_NUM_THREADS": "1"}  # numpy loads before the command does
    process = start("-c", STUCK_READING, "train", "rows.h5", *options, ranks=ranks, env=env)
    wait_for(Path("reading").exists, process)
    process.send_signal(signal.SIGUSR1)
    stopped = finish(process, 20)
    assert (stopped.returncode, stopped.stderr.count("Stopped by SIGUSR1")) == (code, 1)


def test_a_killed_rank_ends_the_job_and_the_checkpoint_is_whole(here):
    words = ["-m", "psvm_mpi", "train", "rows.h5", "--seed", 0, "-C", 30, *SAVING]
    process = start(*words, "--checkpoint-interval", 0, ranks=3)
    wait_for(lambda: Path("c.h5").exists() and any(here.glob(".c.h5.*.tmp")), process)
    os.kill(python_ranks(process)[1], signal.SIGKILL)
    assert finish(process, 20).returncode not in (0, 2)
    assert json.loads(python(*words, "--json").stdout)["resumed"]
    psvm("train", "rows.h5", "--seed", 0, "-C", 30, "--model", "whole.h5")
    X = clusters(range(6000, 12000), 6, 0)[0]
    assert np.mean(load("m.h5").predict(X) == load("whole.h5").predict(X)) >= 0.999


FAILING = """
import sys
import psvm_mpi.solver.path as solver
from lowrank_io.runtime.comm import world
from psvm_mpi.__main__ import main
def fail(*_):
    raise {error}
if world().rank in {ranks}:
    solver.Refiner = fail
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("error", "ranks", "message"),
    [
        ("KeyError('planted')", [1], "KeyError: 'planted'"),
        ("SystemExit(0)", [0, 1], "SystemExit: 0"),
        ("MemoryError", [1], "Out of memory"),
    ],
)
def test_an_exception_on_any_rank_ends_the_job_with_one_message(here, error, ranks, message):
    script = FAILING.format(error=error, ranks=ranks)
    result = python("-c", script, "train", "rows.h5", "--model", "m.h5", ranks=2, timeout=90)
    assert result.returncode == 1
    assert result.stderr.count(" failed:") == result.stderr.count(message) == 1


FULL_DISK = """
import resource, signal, sys
from lowrank_io.runtime.comm import world
from {package}.__main__ import main
world()
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
sys.exit(main())
"""


@pytest.mark.parametrize(("package", "data"), [("psvm_mpi", "rows.h5"), ("mf_mpi", "ratings.h5")])
def test_a_full_disk_leaves_the_previous_model(here, package, data):
    words = ["train", data, "--model", "m.h5"]
    assert python("-m", package, *words).returncode == 0
    before = Path("m.h5").read_bytes()
    result = python("-c", FULL_DISK.format(package=package), *words, ranks=2)
    assert (result.returncode, result.stderr.count("Cannot write m.h5")) == (2, 1)
    assert Path("m.h5").read_bytes() == before
    assert not any(here.glob(".*"))


@pytest.mark.parametrize(
    ("model", "message"),
    [("absent/m.h5", "No such file"), ("/proc/m.h5", "Cannot write"), ("rows.h5", "is an input")],
)
def test_an_output_is_refused_before_any_work(here, model, message):
    result = python("-m", "psvm_mpi", "train", "rows.h5", "--model", model, ranks=2)
    assert result.returncode == 2 and result.stderr.count(message) == 1
    assert "Reading" not in result.stderr


def test_damaged_foreign_and_newer_models(here):
    whole = (ROOT / "tests/psvm_mpi/format-1/model.h5").read_bytes()
    Path("cut.h5").write_bytes(whole[: len(whole) // 2])
    Path("new.h5").write_bytes(whole)
    assert "it is a psvm-mpi model" in mf.refusal("show", "new.h5")
    with h5py.File("new.h5", "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    assert "truncated" in psvm.refusal("show", "cut.h5", ranks=2)
    assert "not a psvm-mpi model" in psvm.refusal("show", "rows.h5")
    assert "Upgrade lowrank-mpi" in psvm.refusal("show", "new.h5")


def test_without_an_mpi_library_one_process_works_and_several_are_refused(here):
    env, words = {"MPI4PY_LIBMPI": "absent.so"}, ["train", "rows.h5", "--model", "m.h5"]
    assert psvm.json(*words, env=env)["exact"]
    assert "no MPI library can be loaded" in psvm.refusal(*words, env=env, ranks=2)
    assert "No MPI library" in mf("doctor", env=env).stdout


def test_doctor_measures_and_names_problems():
    figures = psvm.json("doctor", "--threads", 2 * os.cpu_count(), ranks=2)
    assert list(figures["ranks_per_node"].values()) == [2]
    assert min(figures["gflops"]) > 0 and figures["latency_us"] > 0 and figures["bandwidth_mb"] > 0
    assert any("threads share each core" in problem for problem in figures["problems"])
    healthy = figures | {
        "threads_per_core": 1, "blas_pinned": None, "gflops": [90, 100], "latency_us": 2,
        "bandwidth_mb": 5000,
    }  # fmt: skip
    assert list(diagnose(healthy)) == []
    for fault in ({"gflops": [100, 30]}, {"latency_us": 900}, {"can_cache": False}):
        assert len(list(diagnose(healthy | fault))) == 1


def test_memory_limits_of_both_cgroup_versions(tmp_path):
    limits = {
        "job/memory.max": "800",
        "job/step/memory.max": "max",
        "memory/old/memory.limit_in_bytes": "500",
    }
    for name, text in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    (tmp_path / "cgroup").write_text("0::/job/step\n4:memory:/old\n3:cpu:/job\n")
    assert dict(cgroup_limits(tmp_path / "cgroup", tmp_path)) == {"job": 800, "old": 500}


def test_importing_installs_no_handler_and_changes_no_setting():
    script = """
import os, signal
state = lambda: (dict(os.environ), signal.pthread_sigmask(0, []), signal.getsignal(signal.SIGTERM))
import sklearn
before = state()
from mf_mpi import SVD
from psvm_mpi import PSVMClassifier
assert state() == before
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


def test_a_long_fit_shows_a_bar_on_a_terminal_and_ctrl_c_stops_it(here):
    psvm("generate", "many.h5", "--rows", 400_000)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    words = [sys.executable, "-m", "psvm_mpi", "train", "many.h5", "--model", "m.h5"]
    with subprocess.Popen(words, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while not re.search(rb"% .* left, (iteration|round) \d", shown):
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 1
    os.close(screen)
    assert not Path("m.h5").exists()
