"""What the launcher's environment says about this process. Loads no MPI."""

import os
import sys
from contextlib import suppress

# Size, rank and name, most specific first. Not SLURM_NTASKS: a plain process in a batch script has
# that too.
VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "Open MPI's mpirun"),
    ("PMI_SIZE", "PMI_RANK", "MPICH's mpiexec, or srun --mpi=pmi2"),
    ("MPI_LOCALNRANKS", "PMI_ID", "MPICH's mpiexec -pmi-port"),  # which counts one node's ranks
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "srun"),
)
# How the variables of launchers start that give no size, or only a part of it.
OTHER_LAUNCHERS = ("PMI_", "PMIX_RANK", "PALS_", "ALPS_", "MV2_COMM", "MPIRUN_RANK", "MP_CHILD")


def launched() -> tuple[int, int]:
    """Return how many processes were started at least, and which this is; else (1, 0)."""
    for size, rank, _ in () if runs_alone() else VARIABLES:
        if size in os.environ:
            place = int(os.environ.get(rank, 0))
            return max(int(os.environ[size]), place + 1), place
    return 1, 0


def launcher_name() -> str | None:
    return next((name for size, _, name in VARIABLES if size in os.environ), None)


def needs_mpi() -> bool:
    """One process must not start MPI, which can fail where a launcher left its variables behind."""
    if runs_alone():
        return False
    if launched()[0] > 1 or "mpi4py.MPI" in sys.modules:
        return True
    counted = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"} & os.environ.keys()
    return "PMI_PORT" in os.environ or (not counted and _has_other_launcher())


def runs_alone() -> bool:
    """Whether a launcher's variables were meant for another process, or are to be ignored."""
    pool = sys.modules.get("multiprocessing")
    worker = pool is not None and pool.parent_process() is not None
    return os.environ.get("LOWRANK_ALONE", "0") != "0" or worker or _in_slurm_shell()


def _has_other_launcher() -> bool:
    return any(name.startswith(OTHER_LAUNCHERS) for name in os.environ)


def _in_slurm_shell() -> bool:
    """A command typed into `srun --pty bash` inherits the variables of that step's first task."""
    own_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    first = os.environ.get("SLURM_PROCID", "0") == "0"
    if "SLURM_PTY_PORT" not in os.environ or own_task or not first:
        return False
    if {"OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"} & os.environ.keys():  # mpirun, from that shell
        return False
    # The tasks of an srun from that shell inherit SLURM_PTY_PORT too, but have no terminal.
    with suppress(OSError), open("/dev/tty"):
        return True
    return not _has_other_launcher()
