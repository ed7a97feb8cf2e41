import gzip

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import io, sparse

from lowrank_io.errors import InputError
from lowrank_io.reading.files import import_file
from lowrank_io.table.frame import Frame, as_frame
from mf_mpi.data.ratings import as_ratings
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.options import ColumnOptions
from tests.data_files import cells, dense, whole

pytestmark = pytest.mark.distributed

X = np.arange(21.0).reshape(7, 3) * (np.arange(21).reshape(7, 3) % 2)
Y = np.array([0, 1, 1, 0, 1, 0, 0])


def hdf5(**arrays):
    def write(path):
        with h5py.File(path, "w") as file:
            for name, array in arrays.items():
                if sparse.issparse(array):
                    for part in ("data", "indices", "indptr"):
                        file[f"{name}/{part}"] = getattr(array, part)
                    file[name].attrs["shape"] = array.shape
                else:
                    file[name] = array

    return write


@pytest.mark.parametrize(
    ("name", "write", "label"),
    [
        ("dense.h5", hdf5(X=X.astype(">f4"), y=Y[:, None]), "y"),
        ("sparse.h5", hdf5(X=sparse.csr_array(X), y=Y), "y"),
        ("a.npy", lambda path: np.save(path, X), None),
        ("a.npz", lambda path: np.savez_compressed(path, X=X, y=Y), "y"),
        ("columns.npz", lambda path: np.savez(path, np.asfortranarray(X)), None),
        ("csr.npz", lambda path: sparse.save_npz(path, sparse.csr_array(X)), None),
        ("csc.npz", lambda path: sparse.save_npz(path, sparse.csc_array(X)), None),
    ],
)
def test_matrices(files, name, write, label):
    frame = files.read(files.make(name, write))
    assert np.array_equal(dense(frame.comm, frame.matrix), X)
    assert sparse.issparse(frame.matrix) == name.startswith(("sparse", "cs"))
    assert frame.label_name == label
    assert cells(frame) == ({"y": list(map(str, Y))} if label else {})


def test_parquet(files):
    table = pd.DataFrame(
        {
            "id": pd.array([2**60 + 1, None, 3], "Int64"),
            "zip": pd.Categorical(["007", "8", None]),
            "x": [0.5, np.nan, 2],
        },
        index=[5, 3, 9],
    )
    expected = {"id": [str(2**60 + 1), "", "3"], "zip": ["007", "8", ""], "x": ["0.5", "", "2"]}
    comm = files.job.comm
    stored = files.read(files.make("a[1].parquet", table.to_parquet))
    for frame in (stored, as_frame(comm, table), as_frame(comm, pl.from_pandas(table))):
        assert cells(frame) == expected
        assert frame.source.categorical == ["zip"]


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_matrix_market(files, symmetry):
    lower = np.tril(X[:3] + 1, -1)
    matrix = lower + {"general": 2, "symmetric": 1, "skew-symmetric": -1}[symmetry] * lower.T
    path = files.make("a.mtx", lambda p: io.mmwrite(p, sparse.coo_array(matrix), symmetry=symmetry))
    table = files.read(path).to_pandas()
    read = sparse.coo_array((table.rating, (table.user - 1, table.item - 1)))
    assert np.array_equal(read.toarray(), matrix)
    for saved in (path.read_text().encode("utf-16"), b"\x1b[32m" + path.read_bytes()):
        assert files.read(saved).to_pandas().equals(table)
    assert "declares" in files.refusal(path.read_text() + "1 1 1\n")


def test_a_folder_a_glob_and_a_list_are_one_data_set(files):
    files.write("", "set/_SUCCESS")
    files.write("junk", "set/.part.crc")
    second = files.write(gzip.compress(b"Y;X\n4;3\n"), "set/day=b%20c/part.csv.gz")
    first = files.write("x,y\n1,2\n10,20\n100,200\n1000,2000\n", "set/day=a/part.csv")
    files.write("x,y\n", "set/day=d/none.csv")
    table = {"x": ["1", "10", "100", "1000", "3"], "y": ["2", "20", "200", "2000", "4"]}
    by_day = table | {"day": ["a"] * 4 + ["b c"]}
    assert cells(files.read(files.folder / "set")) == by_day
    assert cells(files.read(files.folder / "set/*/part*")) == by_day
    assert cells(files.read([first, second])) == table
    assert "only one has 'y', 'z'" in files.refusal([first, files.write("x,z\n1,2\n")])
    assert "named twice" in files.refusal([first, first])
    assert "not of one format" in files.refusal([first, files.write("1 1:2\n")])


def test_partitioned_parquet(files):
    table = pl.DataFrame({"x": [1, 2, 3], "part": ["a", "b", "b"]})
    path = files.make("set", lambda p: table.to_pandas().to_parquet(p, partition_cols=["part"]))
    assert cells(files.read(path)) == {"x": ["1", "2", "3"], "part": ["a", "b", "b"]}


def test_refusals(files):
    wild = sparse.csr_array(X)
    wild.indices[-1] = 99
    good = files.make("good.h5", hdf5(X=X, y=Y))
    cases = {
        "is a URL": ["s3://bucket/data.csv"],
        "Did you mean 'good.h5'": files.folder / "god.h5",
        "no data files": files.folder / "*.csv",
        "X has 7, y has 6": files.make("short.h5", hdf5(X=X, y=Y[1:])),
        "it holds 'A', 'b'": files.make("other.h5", hdf5(A=X, b=Y)),
        "wild.h5 cannot be read": files.make("wild.h5", hdf5(X=wild)),
        "damaged": good.read_bytes()[:900],
        "form or width": [good, files.make("narrow.h5", hdf5(X=X[:, :2], y=Y))],
        "pickled": files.make("o.npz", lambda path: np.savez(path, X=X.astype(object))),
        "cannot be read": b"PAR1\x15 and no more",
    }
    for message, content in cases.items():
        assert message in files.refusal(content)
    with pytest.raises(InputError, match="Did you mean 'sep'"):
        import_file(good, sepp=",")


def test_an_array_is_shared_out_without_a_copy(comm):
    frame = as_frame(comm, X, Y)
    assert (frame.nrows, frame.names) == (7, ["C1", "C2", "C3", "y"])
    assert np.shares_memory(frame.matrix, X)
    odd = frame.take(frame.raw("y").values == 1)
    assert np.array_equal(odd.to_pandas(), np.c_[X, Y][Y == 1])
    assert whole(comm, [odd.where(row) for row in range(len(odd))]) == ["row 2", "row 3", "row 5"]


def test_a_column_of_lists_is_refused_only_if_it_is_used(files):
    comm = files.job.comm
    table = {"x": [1, 2], "tags": [[1], [2, 3]], "blob": [b"\xff\0", b"ok"]}
    paths = [files.make(name, pl.DataFrame(table).write_parquet) for name in ("a.pq", "b.pq")]
    mine = pd.DataFrame(table)[: 2 if comm.rank == 0 else 0]
    frames = [files.read(paths[0]), files.read(paths), Frame.from_local(mine, comm=comm)]
    for frame in (*frames, *(as_frame(comm, library.DataFrame(table)) for library in (pd, pl))):
        options = ColumnOptions(ignored_columns=["tags", "blob"])
        features = FeatureMap.fit(files.job, frame, options, None)[0]
        assert dense(comm, features.transform(frame.take(slice(None))))[:2].tolist() == [[1], [2]]
        with pytest.raises(InputError, match=r"'tags' cannot be used.*its own column"):
            FeatureMap.fit(files.job, frame, ColumnOptions(), None)
    rated = pl.DataFrame(table | {"user": [1, 2], "item": [3, 4], "rating": [5, 1]})
    frame = files.read(files.make("c.pq", rated.write_parquet))
    assert whole(comm, as_ratings(files.job, frame).value) == [5, 1]


def test_ranks_with_no_rows(comm):
    rows = slice(None) if comm.rank == comm.size - 1 else slice(0)
    frame = Frame.from_local(sparse.csr_array(X[rows]), Y[rows], comm)
    assert np.array_equal(frame.to_pandas().to_numpy(), np.c_[X, Y])


def test_ranks_that_pass_different_data_are_told(comm):
    if comm.size == 1:
        pytest.skip("needs several ranks")
    big = np.zeros((5000, 2))
    big[4999, 1] = comm.rank
    for data in (big, np.roll(X, comm.rank, axis=0), pd.DataFrame({"a": [f"r{comm.rank}"]})):
        with pytest.raises(InputError, match="different data"):
            as_frame(comm, data)
    with pytest.raises(InputError, match="different columns"):
        Frame.from_local(X[:, : 1 + bool(comm.rank)], comm=comm)
