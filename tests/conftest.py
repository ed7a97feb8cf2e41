import shutil
import tempfile
from pathlib import Path

import pytest

from lowrank_io.job import start_job
from lowrank_io.reading.text import file
from lowrank_io.runtime.comm import Comm, world
from lowrank_io.runtime.progress import Verbosity
from tests.data_files import Files


@pytest.fixture
def comm():
    """All ranks of this pytest run: one, or several for tests marked `distributed`."""
    return world()


@pytest.fixture
def job(comm):
    with start_job(comm, verbosity=Verbosity.SILENT) as started:
        yield started


@pytest.fixture
def solo_job():
    """A job on this rank alone, to compare the distributed result with."""
    with start_job(Comm(), verbosity=Verbosity.SILENT) as started:
        yield started


@pytest.fixture
def folder(comm):
    """A temporary folder that all ranks share. Write into it with `comm.on_root`."""
    path = Path(comm.on_root(tempfile.mkdtemp))
    yield path
    comm.barrier()
    if comm.rank == 0:
        shutil.rmtree(path)


@pytest.fixture
def files(job, folder):
    """Writes data files into `folder`, and reads them on all ranks."""
    return Files(job, folder)


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small file span many blocks."""
    monkeypatch.setattr(file, "BLOCK_BYTES", 150)


@pytest.fixture(autouse=True)
def nothing_gathered_on_three_ranks(monkeypatch):
    """Small data is gathered, so three ranks take the routes of large data."""
    if world().size == 3:
        monkeypatch.setattr("lowrank_io.runtime.routing.GATHERED_BYTES", 0)
        monkeypatch.setattr("mf_mpi.data.ids.GATHERED_TEXTS", 0)
        monkeypatch.setattr("mf_mpi.dsgd.rotation.GATHERED_ITEM_BYTES", 0)


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    """A test that fails on one rank would leave the others waiting."""
    if report.failed and world().size > 1:
        print(f"\n{report.nodeid} failed on rank {world().rank}:\n{report.longrepr}", flush=True)
        world().abort(1)
