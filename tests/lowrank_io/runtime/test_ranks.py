"""When MPI is started, and what becomes of an error that only one rank meets."""

import os
from functools import partial

import numpy as np
import pandas as pd
import pytest

from lowrank_io.errors import InputError
from lowrank_io.runtime import comm as comm_module
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.memory import memory_per_rank
from psvm_mpi import Frame, PSVMClassifier, import_file
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.options import Options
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


@pytest.mark.distributed
def test_messages_do_not_grow_with_a_tables_columns(comm, files):
    counts, rng = [], np.random.default_rng(0)
    for width in (5, 200):
        table = pd.DataFrame(rng.normal(size=(60, width)).round(2)).add_prefix("x")
        table.iloc[:, ::2] = table.iloc[:, ::2].round()
        table["y"] = table["x1"] > 0
        comm.on_root(partial(table.to_csv, files.folder / "t.csv", index=False))
        before = comm.traffic.messages
        frame = import_file(files.folder / "t.csv")
        FeatureMap.fit(files.job, frame, Options(), "y")[0].transform(frame)
        counts.append(comm.traffic.messages - before)
    assert counts[1] <= counts[0] + 20


@pytest.mark.distributed
def test_the_bytes_of_any_object_are_counted(comm):
    before = comm.traffic.bytes
    comm.broadcast([str(n) * 1000 for n in range(10)])
    assert comm.traffic.bytes - before >= 10_000 * (comm.size > 1)


def test_polars_gets_a_ranks_threads():
    script = """
import os, mf_mpi
mf_mpi.Baseline().fit([["ann", "tea"], ["bob", "tea"]], [1.0, 2.0])
os.write(1, b"%d threads" % __import__("polars").thread_pool_size())
"""
    assert python("-c", script, ranks=2, env={"OMP_NUM_THREADS": "3"}).stdout == "3 threads" * 2


def test_a_forked_pool_predicts_numbers_and_refuses_text():
    script = """
import multiprocessing, numpy as np, pandas as pd, psvm_mpi
table = pd.DataFrame({"x": np.arange(40) / 7, "colour": ["red", "blue"] * 20})
for X in (table, table[["x"]].to_numpy()):
    model = psvm_mpi.PSVMClassifier().fit(X, np.arange(40) // 20)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply(model.predict, [X]).sum())
        except ValueError as error:
            print(error)
"""
    refusal, count = python("-c", script, timeout=60).stdout.splitlines()
    assert "'spawn'" in refusal and count == "20"
