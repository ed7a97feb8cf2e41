import numpy as np
import pytest

from lowrank_io.errors import InputError
from lowrank_io.storage.output import check_format, write_table
from tests.data_files import cells

pytestmark = pytest.mark.distributed

IDS = ["007", 'a,"b"\nc', "é", "+1", "=1"]


def blocks(comm):
    """Rank 0 of several has no block at all."""
    for row in range(len(IDS)):
        if comm.rank == min(1 + row // 2, comm.size - 1):
            yield {"id": np.array(IDS[row : row + 1]), "p/x": np.array([row / 4])}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.h5"])
def test_rows_arrive_in_rank_order(files, comm, name):
    path = files.write("old", name)
    write_table(comm, blocks(comm), path)
    ids = [*IDS[:-1], "'=1"] if name.endswith("csv") else IDS
    table = files.read(path).to_pandas()
    assert table.to_dict("list") == {"id": ids, "p/x": [0, 0.25, 0.5, 0.75, 1]}
    assert [file.name for file in files.folder.iterdir()] == [name]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.h5"])
def test_no_rows(files, comm, name):
    write_table(comm, {"id": np.array([], str), "x": np.array([])}, files.folder / name)
    assert cells(files.read(files.folder / name, names=["id"])) == {"id": [], "x": []}


def test_standard_output_and_formulas(comm, capfd):
    texts = np.array(["=A1", "+cmd|x", "-f(1)", "@a!b", "-1", "+1", "@ann", "a=(b)"])
    write_table(comm, {"=id": texts[comm.block(len(texts))]}, None)
    expected = "'=id\n'=A1\n'+cmd|x\n'-f(1)\n'@a!b\n-1\n+1\n@ann\na=(b)\n"
    assert capfd.readouterr().out == ("" if comm.rank else expected)


def test_a_failure_on_one_rank_leaves_the_old_file(files, comm):
    def failing():
        yield {"x": np.arange(3)}
        if comm.rank == comm.size - 1:
            raise InputError("no more")

    path = files.write("old", "out.parquet")
    with pytest.raises(InputError, match="no more"):
        write_table(comm, failing(), path)
    comm.barrier()
    assert [file.read_text() for file in files.folder.iterdir()] == ["old"]


def test_an_unknown_extension_is_refused():
    with pytest.raises(InputError, match=r"\.csv, \.parquet or \.h5"):
        check_format("out.xlsx")
