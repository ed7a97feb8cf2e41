"""What the launcher's environment says about this process. Loads no MPI."""

import os

# Size and rank, most specific launcher first. Not SLURM_NTASKS: a plain process in a batch script
# has that too.
VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


def launched() -> tuple[int, int]:
    """Return how many processes were started and which one this is; (1, 0) with no launcher."""
    for size, rank in VARIABLES:
        if size in os.environ:
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return 1, 0
