"""What the launcher's environment says about this process. Loads no MPI."""

import os

# Size, rank and name, most specific first. Not SLURM_NTASKS: a plain process in a batch script has
# that too.
VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "Open MPI's mpirun"),
    ("PMI_SIZE", "PMI_RANK", "MPICH's mpiexec, or srun --mpi=pmi2"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "srun"),
)


def launched() -> tuple[int, int]:
    """Return how many processes were started and which one this is; (1, 0) with no launcher."""
    for size, rank, _ in VARIABLES:
        if size in os.environ:
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return 1, 0


def launcher_name() -> str | None:
    return next((name for size, _, name in VARIABLES if size in os.environ), None)
