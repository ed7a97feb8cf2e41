import json

import numpy as np
import pytest

from lowrank_io.table.inference import days, infer_type, numbers
from psvm_mpi import PSVMClassifier, import_file, load
from tests.data_files import cells, whole

pytestmark = pytest.mark.distributed

TABLE = {"a": ["1", "3", "5"], "b": ["2", "4", "6"]}
ROWS = "1,2\n3,4\n5,6\n"


def recorded(files, content, **options):
    return json.loads(json.dumps(files.read(content, **options).source.recorded()))


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        (("a,b\n" + ROWS).replace(",", "~"), {"sep": "~"}),
        (("a,b\n" + ROWS).replace(",", " "), {"sep": "space"}),
        ("9,9\n8,8\na,b\n" + ROWS, {"skip_rows": 2}),
        ("9,9\n" * 7 + "a,b\n" + ROWS, {"skip_rows": 7}),
        (("a,b\n" + ROWS).encode("utf-16le"), {"encoding": "utf-16"}),
    ],
)
def test_a_file_like_the_first_and_a_clean_one_are_both_read(files, saved, options):
    earlier = recorded(files, saved, **options)
    alike = saved.replace("9", "7") if isinstance(saved, str) else saved
    for later in (saved, alike, "a,b\n" + ROWS):
        assert cells(files.read(later, recorded=earlier)) == TABLE
    assert files.read(ROWS, recorded=earlier).shape == (3, 2)


def test_skipped_rows_without_a_header(files):
    for rows in (ROWS, "1 1:2\n0 1:2 2:3\n1 1:1 2:1 3:1\n"):
        earlier = recorded(files, "3 rows\n" + rows, skip_rows=1)
        for later in ("3 rows\n" + rows, "4 rows\n" + rows, rows):
            assert files.read(later, recorded=earlier).nrows == 3


def test_the_header_options(files):
    earlier = recorded(files, "10,20\n" + ROWS, header=True)
    assert files.read("10,20\n" + ROWS, recorded=earlier).names == ["10", "20"]
    assert files.read("10,20\n" + ROWS).read_as(earlier).names == ["10", "20"]
    assert files.read(ROWS, recorded=earlier).nrows == 3
    text = "guest,book,5\n1,2,3\n4,5,1\n"
    earlier = recorded(files, text, header=False)
    assert files.read(text, recorded=earlier).nrows == 3
    assert "--no-header" in files.refusal("a,b\n" + ROWS, recorded=earlier)
    assert cells(files.read("a,b\n" + ROWS, recorded=earlier, header=True)) == TABLE


def test_an_earlier_encoding_does_not_garble_utf8(files):
    earlier = recorded(files, "a,b\né,1\n".encode("cp1252"), encoding="windows-1252")
    assert cells(files.read("a,b\né,1\n", recorded=earlier))["a"] == ["é"]


@pytest.mark.parametrize("made_before", [False, True])
def test_what_cells_mean_carries_over(files, made_before):
    options = {"decimal": ",", "na_values": ["-9"], "date_format": "%d/%m/%Y"}
    earlier = recorded(files, "x\td\n1,500\t01/02/1970\n", **options)

    def read(text, **now):
        if made_before:
            frame = files.read(text, names=["x"], **now).read_as(earlier)
        else:
            frame = files.read(text, recorded=earlier, **now)
        dates = days(frame, "d", infer_type(frame, "d").date_format)
        return whole(frame.comm, numbers(frame, "x")), whole(frame.comm, dates)

    np.testing.assert_equal(read("x\td\n2,250\t02/01/1970\n-9\t\n"), ([2.25, np.nan], [1, np.nan]))
    assert read("x,d\n2.250,1970-01-02\n") == ([2.25], [1])
    assert read("x\td\n2.5\t02/01/1970\n", date_format="%m/%d/%Y") == ([2.5], [31])


def test_a_saved_svm_reads_as_it_was_trained(files):
    rows = [(f"{x},250", "ja" if x > 5 else "nein") for x in list(range(1, 10)) * 3]
    path = files.write("x\ty\n-9\tja\n" + "".join(f"{x}\t{y}\n" for x, y in rows))
    comm, options = files.job.comm, {"decimal": ",", "na_values": "-9", "relabel": {"ja": "yes"}}
    first = import_file(path, comm, **options)
    svm = PSVMClassifier(comm=comm)
    svm.train(y="y", training_frame=first)
    svm.save(files.folder / "m.h5")
    later, frame = load(files.folder / "m.h5", comm=comm), import_file(path, comm)
    assert later.predict(frame).to_pandas().equals(svm.predict(first).to_pandas())
    assert later.model_performance(frame).auc() == svm.model_performance(first).auc() > 0.9
