"""Starting the commands, and Python itself, on several ranks under a time limit."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Debian's Open MPI in place of the wheel, as root, with more ranks than cores.
OPEN_MPI = {
    "MPI4PY_LIBMPI": "libmpi.so.40",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
# More ranks than cores would otherwise spin.
ENVIRONMENT = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}


def public_data(name):
    """Return the path of a public data set, or skip the test."""
    if "LOWRANK_DATA" not in os.environ:
        pytest.skip("LOWRANK_DATA does not name the folder of public data sets")
    return Path(os.environ["LOWRANK_DATA"], name)


def start(*words, ranks=0, env=None, cwd=None, mpiexec=MPIEXEC):
    """Start `python WORDS`; ranks=0 is a plain process with no launcher."""
    launcher = [mpiexec, "-n", str(ranks)] if ranks else []
    return subprocess.Popen(
        [*launcher, sys.executable, *map(str, words)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | ENVIRONMENT | (env or {}),
        cwd=cwd,
        start_new_session=True,
    )


def finish(process, timeout=180):
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail(f"{process.args} hung:\n" + "\n".join(process.communicate()))
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def python(*words, timeout=180, **where):
    return finish(start(*words, **where), timeout)


def run_distributed_tests(ranks, *paths, **where):
    words = ["-m", "pytest", "-q", "-m", "distributed", *paths]
    result = python(*words, ranks=ranks, cwd=ROOT, timeout=400, **where)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-4000:]
    assert result.stdout.count(" passed") == ranks


class CommandLine:
    def __init__(self, package):
        self.package = package

    def __call__(self, *words, **where):
        """Run a command that must succeed."""
        result = python("-m", self.package, *words, **where)
        assert result.returncode == 0, result.stderr
        return result

    def json(self, *words, **where):
        return json.loads(self(*words, "--json", **where).stdout)

    def refusal(self, *words, **where):
        """Run a command that must be refused with one message and no traceback; return it."""
        result = python("-m", self.package, *words, **where)
        assert result.returncode == 2, result.stderr
        assert result.stderr.count(": error: ") == 1, result.stderr
        assert "Traceback" not in result.stderr
        return result.stderr.partition(": error: ")[2]


psvm = CommandLine("psvm_mpi")
mf = CommandLine("mf_mpi")
