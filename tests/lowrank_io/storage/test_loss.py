"""Damaged files, full disks, closed pipes, two writers, and private data."""

import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

import mf_mpi
import psvm_mpi
from lowrank_io.errors import InputError, Stopped
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage import atomic, checksums
from lowrank_io.storage.checkpoint_file import CheckpointFile
from lowrank_io.storage.convert import write_frame
from lowrank_io.storage.hdf5 import Shard, open_tree, read_rows, read_whole, write_tree
from tests.launch import ROOT, mf, python

STORED = ROOT / "tests/lowrank_io/format-1"
ROWS, RATINGS = pd.read_csv(STORED / "rows.csv"), pd.read_csv(STORED / "ratings.csv")


def svm_model(path):
    psvm_mpi.PSVMClassifier().fit(ROWS[["a", "b"]], ROWS["y"]).save(path)
    return lambda: psvm_mpi.load(path).decision_function(ROWS)


def recommender(path):
    mf_mpi.SVD(n_factors=2).fit(RATINGS).save(path)
    return lambda: mf_mpi.load(path).predict(RATINGS)


def checkpoint(path):
    file = CheckpointFile(Comm(), path)
    file.stop_requested = True
    with pytest.raises(Stopped):
        file.offer(lambda: {"rows": Shard(np.arange(5000.0))})
    return lambda: file.read_state(read_whole)["rows"]


def converted(path):
    write_frame(psvm_mpi.import_file(STORED / "rows.csv"), path)
    return lambda: psvm_mpi.import_file(path).to_pandas().to_numpy()


@pytest.mark.parametrize("make", [svm_model, recommender, checkpoint, converted])
def test_damage_is_refused_or_harmless(tmp_path, monkeypatch, make):
    monkeypatch.setattr(checksums, "BLOCK_BYTES", 1024)
    path, rng, refused = tmp_path / "stored.h5", np.random.default_rng(0), 0
    read = make(path)
    whole, expected = path.read_bytes(), read()
    for trial in range(200):
        start = int(rng.integers(len(whole)) if trial > 10 else len(whole) - 1 - 3 * trial)
        junk = rng.bytes(rng.choice([1, 8, 64]))
        path.write_bytes(whole[:start] + junk + (whole[start + len(junk) :] if trial % 9 else b""))
        try:
            np.testing.assert_array_equal(read(), expected)
        except InputError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("make", [svm_model, recommender, checkpoint])
def test_a_viewer_that_may_write_does_no_harm_but_a_blank_end_is_damage(tmp_path, make):
    read = make(path := tmp_path / "stored.h5")
    whole, expected = path.read_bytes(), read()
    h5py.File(path, "r+").close()
    np.testing.assert_array_equal(read(), expected)
    path.write_bytes(whole[:-64] + bytes(64))
    with pytest.raises(InputError, match="damaged"):
        read()


@pytest.mark.distributed
def test_a_rank_checks_only_the_blocks_that_it_reads(comm, folder):
    path, values = folder / "stored.h5", np.arange(10.0**6)
    write_tree(comm, path, {"values": Shard(values[comm.block(len(values))])}, "test")
    comm.on_root(lambda: atomic.write_at(Comm(), path, [(4 * 10**6, b"junk")]))
    with open_tree(comm, path, "test") as tree:
        assert np.array_equal(read_rows(tree["values"], slice(-1000, None)), values[-1000:])
    with pytest.raises(InputError, match="damaged"), open_tree(comm, path, "test") as tree:
        read_rows(tree["values"], comm.block(len(values)))


def test_an_update_does_not_overwrite_another(tmp_path):
    recommender(model := tmp_path / "m.h5")
    script = f"""
import sys, mf_mpi
from mf_mpi.__main__ import main
from mf_mpi.cli import fitting
read = fitting.read
def meanwhile(*given, **named):
    mf_mpi.load("m.h5").update([["first", 1]], [5.0]).save("other.h5")
    __import__("os").replace("other.h5", "m.h5")
    return read(*given, **named)
fitting.read = meanwhile
sys.argv[1:] = ["update", "m.h5", "{STORED}/ratings.csv", "--model", "m.h5"]
sys.exit(main())
"""
    result = python("-c", script, cwd=tmp_path)
    assert result.returncode == 2 and "Another run has replaced m.h5" in result.stderr
    assert "first" in mf_mpi.load(model).user_ids_


def shell(folder, line):
    words = ["bash", "-o", "pipefail", "-c", line.replace("MF", f"{sys.executable} -m mf_mpi")]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=180)


@pytest.mark.parametrize(
    "line",
    [
        "ulimit -f 1; PYTHONUNBUFFERED=1 MF recommend m.h5 > lists.csv",
        "ulimit -f 1; MF recommend m.h5 --output lists.parquet",
        "MF show m.h5 > /dev/full",
    ],
)
def test_a_full_disk_is_an_error_with_a_message(tmp_path, line):
    recommender(tmp_path / "m.h5")
    result = shell(tmp_path, line)
    assert result.returncode == 2 and "Cannot write" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_full_cache_only_costs_time(tmp_path):
    call = "from lowrank_io.table.distinct import *; print(number_keys(np.array([7, 9, 7]))[0])"
    result = shell(tmp_path, f"ulimit -f 2; NUMBA_CACHE_DIR=cache {sys.executable} -c '{call}'")
    assert (result.returncode, result.stdout) == (0, "[0 1 0]\n"), result.stderr


def test_a_closed_pipe_costs_no_model(tmp_path):
    shell(tmp_path, f"MF train {STORED}/ratings.csv --model m.h5 2>&1 | true")
    assert len(mf_mpi.load(tmp_path / "m.h5").user_ids_) == 20


@pytest.mark.parametrize(("mode", "ranks"), [(0o600, 2), (0o640, 0)])
def test_a_model_is_no_more_readable_than_its_data(tmp_path, mode, ranks):
    os.chmod(shutil.copy(STORED / "ratings.csv", tmp_path), mode)
    if ranks:
        (tmp_path / "m.h5").touch(0o644)
    mf("train", "ratings.csv", "--model", "m.h5", cwd=tmp_path, ranks=ranks)
    assert (tmp_path / "m.h5").stat().st_mode & 0o777 | mode == mode
