"""Files that other tools wrote: read rightly, or refused by name."""

import bz2
import gzip
import io
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import h5py
import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.io import savemat

from lowrank_io.storage.hdf5 import open_tree, write_tree
from tests.data_files import cells, dense

pytestmark = pytest.mark.distributed

CSV = b"a,b\n1,2\n3,4\n5,6\n"
TABLE = {"a": ["1", "3", "5"], "b": ["2", "4", "6"]}
X, Y = np.arange(9.0).reshape(3, 3), np.array([0, 1, 1])


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(path):
    with tarfile.open(path, "w:gz") as archive:
        member = tarfile.TarInfo("a.csv")
        member.size = len(CSV)
        archive.addfile(member, io.BytesIO(CSV))


def database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("create table t (a)")


def hdf5(files, fill, name="a.h5", **options):
    def write(path):
        with h5py.File(path, "w", **options) as file:
            fill(file)

    return files.make(name, write)


def assert_is_the_matrix(frame):
    assert np.array_equal(dense(frame.comm, frame.matrix), X)
    assert cells(frame) == {"y": ["0", "1", "1"]}


def test_compressed_tables(files):
    from_macos = {"t/": "", "t/a.csv": CSV, "__MACOSX/t/._a.csv": "\0"}
    packed = [bz2.compress(CSV, level) for level in range(1, 10)]
    for content in (*packed, zipped({"a.csv": CSV}), zipped(from_macos)):
        assert cells(files.read(content)) == TABLE


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ARFF", "% Plants\n\n@RELATION p\n@attribute a numeric\n@data\n1,2\n3,4\n"),
        ("Zstandard", b"\x28\xb5\x2f\xfd\x04\x58\x21\x00\x00a,b\n"),
        ("a tar archive", tarred),
        ("several files", zipped({"a.csv": CSV, "b.csv": CSV})),
        ("spreadsheet", zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""})),
        ("compressed twice", gzip.compress(gzip.compress(CSV))),
        ("Feather", pl.DataFrame(TABLE).write_ipc),
        ("Avro", pl.DataFrame(TABLE).write_avro),
        ("JSON", pl.DataFrame(TABLE).write_json),
        ("JSON", pl.DataFrame(TABLE).write_ndjson),
        ("XML", '<?xml version="1.0"?>\n<a>1,2</a>\n'),
        ("pickle", pickle.dumps(TABLE)),
        ("SQLite", database),
        ("MATLAB", lambda path: savemat(path, {"X": X}, appendmat=False)),
        ("UTF-32", CSV.decode().encode("utf-32")),
    ],
    ids=lambda value: value[:9] if isinstance(value, str) else "",
)
def test_another_format_is_refused_by_its_name(files, name, content):
    path = files.make("data", content) if callable(content) else files.write(content)
    assert name in files.refusal(path).removeprefix(str(path))


def test_the_rows_of_an_arff_file_can_be_asked_for(files):
    assert files.read("@relation p\n@data\n1,2\n3,4\n", skip_rows=2).shape == (2, 2)


@pytest.mark.parametrize("size", [512, 2**17])
def test_hdf5_after_a_user_block(files, size):
    assert_is_the_matrix(files.read(hdf5(files, lambda f: f.update(X=X, y=Y), userblock_size=size)))


def test_matlab_matrices_are_transposed(files):
    def matlab(kind="double", **arrays):
        def fill(file):
            file.create_group("#refs#")
            for name, array in arrays.items():
                file[name] = array.T
                file[name].attrs["MATLAB_class"] = np.bytes_(kind)

        return hdf5(files, fill, userblock_size=512)

    for y in (Y[:, None], Y[None]):
        assert_is_the_matrix(files.read(matlab(X=X, y=y)))
    pairs = files.read(matlab(user=X[:, :1], item=X[:, 1:2]))
    assert cells(pairs) == {"item": ["1", "4", "7"], "user": ["0", "3", "6"]}
    assert "MATLAB array of numbers" in files.refusal(matlab("char", X=X))


def test_a_square_anndata_matrix(files):
    def anndata(matrix):
        def fill(file):
            file.update({f"X/{p}": getattr(matrix, p) for p in ("data", "indices", "indptr")}, y=Y)
            file["X"].attrs.update({"shape": X.shape, "encoding-type": f"{matrix.format}_matrix"})

        return hdf5(files, fill)

    assert_is_the_matrix(files.read(anndata(sparse.csr_array(X))))
    assert "CSC" in files.refusal(anndata(sparse.csc_array(X)))


def test_a_virtual_data_set_needs_its_sources(files):
    def fill(file):
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[:] = h5py.VirtualSource("part.h5", "rows", X.shape)
        file.create_virtual_dataset("X", layout)
        file["y"] = Y

    path = hdf5(files, fill)
    assert "rows in part.h5 is missing" in files.refusal(path)
    hdf5(files, lambda file: file.update(other=X), "part.h5")
    assert "rows in part.h5 is missing" in files.refusal(path)
    hdf5(files, lambda file: file.update(rows=X), "part.h5")
    assert_is_the_matrix(files.read(path))


def test_a_broken_link_is_refused(files):
    link = h5py.ExternalLink("gone.h5", "r")
    path = hdf5(files, lambda file: file.update(user=Y, item=Y, rating=link))
    assert "rating is a link" in files.refusal(path)


def test_the_attributes_of_another_tool_mean_nothing(files):
    def marked(**arrays):
        def fill(file):
            file.update(arrays)
            file.attrs.update(format_version=3, kind="survey", label="run 7", columns=["p", "q"])
            file.attrs.update({"first_index": 0, "reading": "x", "named": 0, "notes.json": "{"})

        return files.read(hdf5(files, fill))

    assert_is_the_matrix(marked(X=X, y=Y))
    table = marked(a=[1, 3, 5], b=[2, 4, 6])
    assert (cells(table), table.label_name, table.named) == (TABLE, None, True)
    write_tree(files.job.comm, files.folder / "m.h5", {"X": X}, "psvm-mpi model")
    assert "is a psvm-mpi model, not data" in files.refusal(files.folder / "m.h5")


@pytest.mark.parametrize("locking", [None, False, True, "best-effort"])
def test_a_file_that_is_open_in_h5py(files, locking):
    comm, data, model = files.job.comm, files.folder / "d.h5", files.folder / "m.h5"
    write_tree(comm, data, {"X": X, "y": Y})
    write_tree(comm, model, {"X": X}, "model")
    mode = "r+" if comm.size == 1 else "r"
    with h5py.File(data, mode, locking=locking) as one, h5py.File(model, mode, locking=locking):
        assert_is_the_matrix(files.read(data))
        with open_tree(comm, model, "model") as tree:
            assert np.array_equal(tree["X"], X)
        assert np.array_equal(one["X"], X)
