"""A guess is plausible, or the file is refused with the option that settles it."""

import io

import numpy as np
import pandas as pd
import pytest

from lowrank_io.errors import InputError
from lowrank_io.reading.formats import check_options
from lowrank_io.shared_options import ReadOptions
from lowrank_io.storage.convert import write_frame
from lowrank_io.table.frame import as_frame
from lowrank_io.table.inference import infer_type
from psvm_mpi import import_file
from psvm_mpi.data.column_roles import level_codes
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.options import ColumnOptions
from tests.data_files import dense

pytestmark = pytest.mark.distributed

ORDER = np.random.default_rng(0).permutation(40)
NOISE = np.random.default_rng(1).normal(size=40).round(2)


def fit(job, frame, label=None):
    return FeatureMap.fit(job, frame, ColumnOptions(), label)[0]


def applied(features, frame):
    return dense(frame.comm, features.transform(frame)).tolist()


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        ("age", ORDER + 20, True),
        ("age", np.arange(40) + 20, True),
        ("year", ORDER + 1980, True),
        ("paid", ORDER + 20, True),
        ("passenger", np.arange(40) + 1, False),
        ("ticket", np.arange(40) + 5001, False),
        ("PassengerId", ORDER + 892, False),
        ("row_no", ORDER + 20, False),
        ("ID", ORDER + 1, False),
        ("", ORDER, False),
    ],
)
def test_a_measurement_is_not_taken_for_a_row_counter(files, name, values, kept):
    frame = files.read(pd.DataFrame({name: values, "x": NOISE}).to_csv(index=False))
    assert fit(files.job, frame).names == ([name, "x"] if kept else ["x"])


def test_a_doubtful_first_row_is_refused(files):
    text = "guest,book,4\n1,2,3\n4,5,5\n"
    assert "--no-header" in files.refusal(text)
    assert files.read(text, header=False).nrows == 3
    assert files.read(text.replace("book,4", "book,2020")).names == ["guest", "book", "2020"]
    text = "ann,,\nbob,2,3\ncy,5,5\n"
    assert "--skip-rows 1 or --no-header" in files.refusal(text)
    assert (files.read(text, header=False).nrows, files.read(text, skip_rows=1).nrows) == (3, 2)


def test_a_class_is_not_taken_for_a_header(files):
    assert files.read("text,kind\na,ham\nb,spam\nc,spam\n", names=["spam"]).nrows == 4


def test_a_scoring_file_with_the_label_and_without_a_feature(files):
    table = pd.DataFrame({"a": NOISE, "b": NOISE[::-1], "y": ORDER % 2})
    features = fit(files.job, files.read(table.to_csv(index=False)), "y")
    for absent in "ab":
        with pytest.raises(InputError, match=f"no column '{absent}'"):
            features.transform(files.read(table.drop(columns=absent).to_csv(index=False)))

    def headless(*names):
        return files.read(table.assign(n=ORDER)[list(names)].to_csv(index=False, header=False))

    for names in ("aby", "ab"):
        assert applied(features, headless(*names)) == table[["a", "b"]].to_numpy().tolist()
    for names, message in (("ay", "lacks a feature"), ("nab", "a column too many")):
        with pytest.raises(InputError, match=f"{message}.*--header"):
            features.transform(headless(*names))


def test_an_index_base_that_cannot_be_known_is_refused(files):
    features = fit(files.job, as_frame(files.job.comm, np.eye(3)))
    for text in ("1 0:4 1:5\n", "1 1:4 2:5 3:0\n"):
        assert applied(features, files.read(text)) == [[4, 5, 0]]
    text, converted = files.write("1 1:4 2:5\n"), files.folder / "a.h5"
    write_frame(files.read(text), converted)
    for path in (text, converted):
        with pytest.raises(InputError, match="--first-index"):
            features.transform(files.read(path))
        for first, row in ((0, [0, 4, 5]), (1, [4, 5, 0])):
            assert applied(features, features.align(files.read(path, first_index=first))) == [row]
    assert "holds the index 0" in files.refusal("1 0:4\n", first_index=1)


def test_an_option_that_fits_no_input_is_refused(files):
    comm, parquet = files.job.comm, files.make("a.pq", pd.DataFrame({"a": [1]}).to_parquet)
    table, libsvm = files.write("a;b\n1;2\n"), files.write("1 1:2\n")
    for path, options, message in (
        (parquet, {"sep": ";"}, r"--sep\) does not apply to Parquet"),
        (parquet, {"skip_rows": 1}, "--skip-rows"),
        (libsvm, {"header": True}, "to LIBSVM"),
        (table, {"first_index": 0}, "to delimited text"),
    ):
        with pytest.raises(InputError, match=message):
            import_file(path, comm, **options)
    check_options(comm, ReadOptions(sep=";"), [parquet, table])
    assert import_file(parquet, comm, na_values=["1"]).nrows == 1


@pytest.mark.parametrize(
    "values",
    [
        ["NA", "null", "?"],
        ["NA", "EU", " EU"],
        ["007", "7", "8"],
        ["1.1", "1.10", "2"],
        ["1.2.10", "1.3.11", "2.1.10"],
        ["5%", "$5", "1,250"],
        ["1", "1.0", "a"],
    ],
)
def test_typed_strings_are_values(files, values):
    table = pd.DataFrame({"a": values})
    for frame in (as_frame(files.job.comm, table), files.read(files.make("a", table.to_parquet))):
        assert infer_type(frame, "a").kind == "text"
        assert sorted(level_codes(frame, "a")[1]) == sorted(values)


def test_rows_that_mix_numbers_and_text(job):
    rows = [[1.5, "a", 1], [None, "b", "?"], [2.5, "a", 3]]
    for X in (rows, np.array(rows, object), np.array([[r[0] or np.nan, *r[1:]] for r in rows])):
        frame = as_frame(job.comm, X)
        assert applied(fit(job, frame), frame) == [[1.5, 1, 1, 0], [2, 2, 0, 1], [2.5, 3, 1, 0]]


@pytest.mark.parametrize("keep_default_na", [True, False])
@pytest.mark.parametrize("trained_on", ["text", "DataFrame"])
def test_a_csv_and_its_dataframe_score_alike(files, trained_on, keep_default_na):
    text = "x,region,job,day\n1,NA,?,31/01/2024\n?,EU,cook,01/02/2024\n4,AS,,NA\n5,NA,vet,\n"
    table = pd.read_csv(io.StringIO(text), keep_default_na=keep_default_na)
    frames = {"text": files.read(text), "DataFrame": as_frame(files.job.comm, table)}
    features = fit(files.job, frames[trained_on])
    assert features.count == 4
    assert applied(features, frames["text"]) == applied(features, frames["DataFrame"])
