from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lowrank_io.errors import InputError
from lowrank_io.shared_options import ReadOptions
from mf_mpi.cli import writing
from mf_mpi.data.ids import as_ids
from mf_mpi.data.ratings import as_ratings, read_ratings
from mf_mpi.options import RatingColumns
from tests.data_files import whole

pytestmark = pytest.mark.distributed

TRIPLES = [("10", "007", 4.0), ("2", "7", 1.5), (str(2**70), "NA", 3.0), ("10", "007", 5.0)]


def triples(ratings):
    users, items = ratings.user_ids.take(ratings.user), ratings.item_ids.take(ratings.item)
    columns = users.array(), items.array(), ratings.value
    return list(zip(*(whole(ratings.comm, c) for c in columns if c is not None), strict=True))


def read(files, text, pairs_only=False, na_values=None, **columns):
    options, wanted = ReadOptions(na_values=na_values), RatingColumns(**columns)
    return read_ratings(files.job, files.write(text), options, wanted, pairs_only)


def lines(template):
    return "".join(template.format(*row, n=n) + "\n" for n, row in enumerate(TRIPLES))


@pytest.mark.parametrize(
    ("header", "template", "columns"),
    [
        ("", "{0}::{1}::{2}::99", {}),
        ("who,what,liking\n", "{0},{1},{2}", {}),
        ("Rating;Movie ID;title;User-ID\n", "{2};{1};a, b;{0}", {}),
        (",a,b,c\n", "{n},{0},{1},{2}", {}),
        ("a,b,c,d,e\n", "{2},x,{1},y,{0}", {"user": "E", "item": "c", "rating": "a"}),
        ("", "{1}\t{0}\t{2}", {"user": "C2", "item": "C1"}),
    ],
)
def test_columns_by_name_or_position_and_ids_as_written(files, header, template, columns):
    ratings = read(files, header + lines(template), **columns)
    assert triples(ratings) == TRIPLES
    assert ratings.user_ids.texts.tolist() == ["2", "10", str(2**70)]
    assert ratings.notes[1] == "Ratings run from 1.5 to 5."


def test_a_frame_is_read_the_same_way_and_is_left_whole(files):
    frame = files.read(lines("{0},{1},{2}"))
    assert triples(as_ratings(files.job, frame)) == triples(as_ratings(files.job, frame)) == TRIPLES
    words = files.read("item,user\ntea,ann\njam,bob\n")
    assert triples(as_ratings(files.job, words)) == [("ann", "tea"), ("bob", "jam")]


def test_every_kind_of_python_data(job):
    rows = [(1, 2, 4.0), (3, 0, 1.5)]
    expected = [("1", "2", 4.0), ("3", "0", 1.5)]
    matrix = sparse.coo_array(([4.0, 1.5], ([1, 3], [2, 0])))
    table = pd.DataFrame(rows, columns=["user", "item", "rating"])
    for data in (rows, np.array(rows), matrix, matrix.tocsr(), table, table.astype(str)):
        assert triples(as_ratings(job, data)) == expected
    assert triples(as_ratings(job, [("1", 2), (3, 0.0)], [4, 1.5])) == expected


def test_ids():
    assert as_ids([1, "1", 1.0, "007", 2**63 + 1]).tolist() == [
        "1",
        "1",
        "1",
        "007",
        str(2**63 + 1),
    ]
    assert as_ids([2**53 + 1, 1.0]).tolist() == [str(2**53 + 1), "1"]
    assert as_ids(np.array([3.0, 2.5, -0.0])).tolist() == ["3", "2.5", "0"]
    assert as_ids(np.array([-128, 127], np.int8)).tolist() == ["-128", "127"]
    assert as_ids("ann").tolist() == ["ann"]


def test_a_float_column_of_whole_numbers_is_integers(files):
    ratings = read(files, "10.0,1.200e+01,1\n9.0,3.000e+00,2\n")
    assert triples(ratings) == [("10", "12", 1), ("9", "3", 2)]
    assert ratings.item_ids.texts.tolist() == ["3", "12"]


def test_scattered_integer_ids(job):
    users = np.random.default_rng(0).integers(2**62, size=9000)[np.arange(20_000) % 9000]
    ratings = as_ratings(job, np.c_[users, -users], np.ones(20_000))
    assert triples(ratings) == [(str(user), str(-user), 1) for user in users]


def test_empty_ratings_are_left_out_and_counted(files):
    ratings = read(files, "user,item,rating\n0,1,4\n5,1,\n6,2,NaN\n7,0,0\n", na_values=["0"])
    assert triples(ratings) == [("0", "1", 4)]
    assert ratings.user_ids.texts.tolist() == ["0"]
    assert "3 rows with no rating" in ratings.notes[1]
    assert "line 3" in ratings.notes[1]


def test_a_word_among_numeric_ids_is_pointed_out(files):
    ratings = read(files, "1,1,1\n2,1,2\nNA,1,3\n3,1,4\n")
    assert "but for 'NA'" in ratings.notes[-1]
    assert "line 3" in ratings.notes[-1]


def test_pairs_keep_every_row(files):
    pairs = read(files, "user,item,rating\n1,2,\n,3,x\n1,2,4\n", pairs_only=True)
    assert triples(pairs) == [("1", "2"), ("", "3"), ("1", "2")]


def test_times(files):
    dated = read(files, "user,item,rating,date\n1,2,3,1970-01-02\n")
    assert whole(dated.comm, dated.time) == [86_400]
    assert read(files, "1,2,3,good\n1,3,3,bad\n").time is None


@pytest.mark.parametrize(
    ("values", "hint"),
    [([0, 0, 0, 8], "--na-values 0"), ([1] * 50 + [900], "counts"), ([1, 1], "--algorithm als")],
)
def test_hints(job, values, hint):
    pairs = np.arange(2 * len(values)).reshape(-1, 2)
    assert hint in as_ratings(job, pairs, values).notes[-1]
    assert len(as_ratings(job, pairs, np.arange(len(values)) * 1000 + 1000).notes) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n" * 30 + "1,2,good\n", "line 31: column 'C3' holds 'good'"),
        ("1,2,3\n1,2,inf\n", "line 2: .* not finite"),
        ("1,2,3\n,2,3\n", "line 2: column 'C1' holds no id"),
        ("a,b,c,d,e\n1,2,3,4,5\n", "--user"),
        ("1\n2\n", "--sep"),
        ("1 1:2\n", "not ratings"),
        ("user,item,rating\n", "no ratings"),
    ],
)
def test_refusals(files, text, message):
    with pytest.raises(InputError, match=message):
        read(files, text)


def test_convert(files):
    output = files.folder / "ratings.h5"
    for template in ("{0},{1},{2},5", "{n},1{n},{2},5"):
        path = files.write(lines(template))
        writing.convert(files.job, Namespace(data=[path], output=output))
        before, after = (read_ratings(files.job, p, ReadOptions()) for p in (path, output))
        assert triples(after) == triples(before)
        assert whole(after.comm, after.time) == [5] * 4
