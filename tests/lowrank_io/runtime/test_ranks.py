"""When MPI is started, and what becomes of an error that only one rank meets."""

import os

import numpy as np
import pytest

from lowrank_io.errors import InputError
from lowrank_io.runtime import comm as comm_module
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.memory import memory_per_rank
from psvm_mpi import Frame, PSVMClassifier
from tests.launch import python

# One write, so that two ranks' lines cannot mix.
WORLD = """
import os, sys
from lowrank_io.runtime.comm import world
os.write(1, f"{world().size} {'mpi4py.MPI' in sys.modules}\\n".encode())
"""
SHELL = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}


@pytest.mark.parametrize(
    ("env", "ranks", "expected"),
    [
        ({}, 0, "1 False"),
        ({}, 1, "1 False"),
        (SHELL, 0, "1 False"),
        (SHELL, 2, "2 True"),
        ({"LOWRANK_ALONE": "1"}, 2, "1 False"),
    ],
)
def test_one_process_does_not_start_mpi(env, ranks, expected):
    assert python("-c", WORLD, env=env, ranks=ranks).stdout.count(expected) == max(ranks, 1)


@pytest.mark.parametrize(
    "env",
    [
        {"SLURM_STEP_NUM_TASKS": "4"},
        SHELL | {"SLURM_PROCID": "1"},
        {"MPI_LOCALNRANKS": "2", "PMI_ID": "0"},
        {"MPI_LOCALNRANKS": "1", "PMI_ID": "1"},
    ],
)
def test_copies_that_cannot_reach_each_other_are_refused(env):
    result = python("-c", WORLD, env=env | {"MPI4PY_LIBMPI": "absent.so"})
    assert result.returncode and "each would run the whole job" in result.stderr


def test_an_error_that_no_other_rank_meets_ends_the_job():
    script = """
from lowrank_io.errors import InputError
from lowrank_io.runtime import failure
from lowrank_io.runtime.comm import world
failure.SECONDS_TO_AGREE = 0.5
with failure.abort_on_failure(world()):
    if world().rank == 1:
        raise InputError("Only here.")
    world().barrier()
"""
    result = python("-c", script, ranks=3, timeout=60)
    assert (result.returncode, result.stderr.count("Only here.")) == (2, 1)


@pytest.mark.distributed
def test_weights_of_the_wrong_length_on_one_rank_are_refused_on_all(comm):
    frame = Frame.from_local(np.arange(8.0)[:, None], np.arange(8) % 2)
    with pytest.raises(InputError, match="sample_weight has shape"):
        PSVMClassifier().fit(frame, sample_weight=np.ones(7 if comm.rank == comm.size - 1 else 8))


@pytest.mark.distributed
def test_objects_travel_in_pieces(comm, monkeypatch):
    monkeypatch.setattr(comm_module, "PIECE_BYTES", 64)
    ranks = range(comm.size)
    assert comm.allgather("ab" * 99 * comm.rank) == ["ab" * 99 * rank for rank in ranks]
    received = comm.alltoall([[comm.rank, other] * 99 for other in ranks])
    assert received == [[other, comm.rank] * 99 for other in ranks]


def test_memory_follows_what_slurm_gave_each_core(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_MEM_PER_CPU": "100", "SLURM_CPUS_ON_NODE": "3"})
    assert memory_per_rank(Comm()) == 300 * 2**20
