from concurrent.futures import ThreadPoolExecutor

from tests.launch import run_distributed_tests

# Three ranks run all distributed tests, and so do two in `make test-cluster`. Four take
# minutes on two cores, so they run what must not depend on the rank count.
SAME_ON_ANY_RANKS = [
    "tests/lowrank_io/runtime",
    "tests/lowrank_io/storage",
    "tests/psvm_mpi/test_against_h2o.py",
    "tests/psvm_mpi/test_against_libsvm.py",
    "tests/psvm_mpi/training/test_resume.py",
    "tests/mf_mpi/als/test_sweeps.py",
    "tests/mf_mpi/dsgd",
    "tests/mf_mpi/training/test_fit.py",
]


def test_distributed_tests_pass():
    """The outer run has covered one rank. Ranks that wait sleep, so both jobs run at once."""
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(run_distributed_tests, *job) for job in ([3], [4, *SAME_ON_ANY_RANKS])]
    for job in jobs:
        job.result()
