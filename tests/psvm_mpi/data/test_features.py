import pickle
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lowrank_io.errors import InputError
from lowrank_io.storage.hdf5 import open_tree, write_tree
from lowrank_io.table.frame import as_frame
from psvm_mpi.cli import writing
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.data.labels import Classes, label_column
from psvm_mpi.options import ColumnOptions
from tests.data_files import dense, whole

pytestmark = pytest.mark.distributed

TABLE = "y,x,colour,same,shape\na,1,red,7,box\nb,,blue,7,\na,5,red,7,box\nb,6,green,7,tin\n"
#           x  blue green red  ""  box tin
FEATURES = [
    [1, 0, 0, 1, 0, 1, 0],
    [4, 1, 0, 0, 1, 0, 0],
    [5, 0, 0, 1, 0, 1, 0],
    [6, 0, 1, 0, 0, 0, 1],
]


def fit(job, frame, label=None, scale=False, weights=None, centre=True, **options):
    label = label or frame.label_name
    features, moments = FeatureMap.fit(job, frame, ColumnOptions(**options), label, weights)
    centre = centre and not sparse.issparse(frame.matrix)
    return features.scaled(moments, "on" if scale else "off", centre)


def applied(features, frame):
    return dense(frame.comm, features.transform(frame))


def test_categories_are_one_hot_and_gaps_are_the_mean_or_a_level(files):
    frame = files.read(TABLE)
    features = fit(files.job, frame, "y")
    assert applied(features, frame).tolist() == FEATURES
    assert (features.names, features.count, features.width) == (["x", "colour", "shape"], 3, 7)
    assert features.notes == ["Left out as constant: 'same'."]
    assert fit(files.job, frame, "y", ignore_const_cols=False).count == 4
    assert fit(files.job, frame, "y", ignored_columns=["X,shape"]).names == ["colour"]
    assert fit(files.job, frame, "y", categorical_columns=["x"]).width == 10


@pytest.mark.parametrize(
    "text",
    [
        "SHAPE,extra,X,Colour\ntin,1,2,pink\n,2,,red\n",
        "a,2,pink,7,tin\nb,,red,7,\n",
        "2,pink,7,tin\n,red,7,\n",
    ],
)
def test_scoring_matches_columns_by_name_or_position(files, text):
    features = fit(files.job, files.read(TABLE), "y")
    expected = [[2, 0, 0, 0, 0, 0, 1], [4, 0, 0, 1, 1, 0, 0]]
    assert applied(features, files.read(text, names=features.names)).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,color,shape\n1,red,box\n", "no column 'colour'. Did you mean 'color'"),
        ("1,red\n2,red\n", "expecting 4 features"),
        ("x,colour,shape\n1,red,box\n2,red,box\nlots,red,box\n", "line 4: column 'x' holds 'lots'"),
        ("a,1,red,7,\nb,2,red,7,\n", "Add a header"),
    ],
)
def test_scoring_refusals(files, text, message):
    features = fit(files.job, files.read(TABLE), "y")
    with pytest.raises(InputError, match=message):
        features.transform(files.read(text, names=features.names))


def test_the_missing_values_of_training_apply_when_scoring(files):
    features = fit(files.job, files.read("x,y\n1,a\n-9,b\n4,a\n", na_values=["-9"]), "y")
    assert applied(features, files.read("x\n-9\n7\n")).tolist() == [[2.5], [7]]


def test_align_finds_the_label_by_position(files):
    features = fit(files.job, files.read(TABLE), "y")
    frame = features.align(files.read("b,2,red,7,tin\na,2,red,7,tin\n"))
    assert whole(frame.comm, frame.raw("y").texts()) == ["b", "a"]


def test_counters_and_free_text_are_left_out(job):
    order = np.random.default_rng(0).permutation(300)
    table = pd.DataFrame({"n": order, "name": [f"p{n}" for n in order], "x": order % 7})
    frame = as_frame(job.comm, table)
    features = fit(job, frame)
    assert features.names == ["x"]
    assert ["--keep-columns" in note for note in features.notes] == [True, True]
    kept = fit(job, frame, keep_columns=["n", "name"])
    assert sparse.issparse(kept.transform(frame))
    assert np.array_equal(applied(kept, frame)[:, 2:].sum(axis=0), np.ones(300))
    assert fit(job, as_frame(job.comm, table[["n", "x"]].to_numpy())).count == 2


def test_a_stray_word_among_numbers_is_an_error(files):
    frame = files.read("x,y\n" + "1,a\n2,b\n" * 150 + "l2,a\n" * 2)
    with pytest.raises(InputError, match=r"line 302: column 'x' holds 'l2'.*--categorical-columns"):
        fit(files.job, frame, "y")


def test_a_dataframe_equals_its_csv(files):
    table = pd.DataFrame(
        {
            "day": pd.to_datetime(["1970-01-03", "1970-01-05", None]),
            "flag": [True, False, True],
            "code": [1.0, np.nan, 2.0],
        }
    )
    for frame in (as_frame(files.job.comm, table), files.read(table.to_csv(index=False))):
        features = fit(files.job, frame, categorical_columns=["code"])
        assert applied(features, frame).tolist() == [
            [2, 1, 0, 1, 0],
            [4, 0, 1, 0, 0],
            [3, 1, 0, 0, 1],
        ]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_scaling_and_weights(job, form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 4)) * (rng.random((40, 4)) < 0.7)
    X[:, 0], X[3, 1], X[0, 2] = 1e9 + rng.normal(size=40), np.nan, 15
    weights = rng.integers(1, 4, 40)
    repeated = np.repeat(X, weights, axis=0)
    mean = np.nanmean(repeated, axis=0)
    filled = np.where(np.isnan(repeated), mean, repeated)
    divisor = np.maximum(filled.std(axis=0), np.ptp(filled, axis=0) / 4)
    frame, local = as_frame(job.comm, form(X)), weights[job.comm.block(40)]
    for centre in (True, False):
        features = fit(job, frame, scale=True, weights=local, centre=centre)
        shift = mean * (centre and form is np.asarray)
        expected = (np.where(np.isnan(X), mean, X) - shift) / divisor
        assert sparse.issparse(features.transform(frame)) == (form is not np.asarray)
        np.testing.assert_allclose(applied(features, frame), expected, rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(features.affine(), [[1, 2, 3, 4], shift, divisor], rtol=1e-6)


def test_an_array_that_needs_nothing_is_not_copied(job):
    frame = as_frame(job.comm, np.random.default_rng(0).random((9, 3), np.float32))
    assert fit(job, frame).transform(frame) is frame.matrix


def test_infinity_is_refused(job):
    X = np.eye(5)
    features = fit(job, as_frame(job.comm, X))
    X[3, 1] = np.inf
    for use in (features.transform, lambda frame: fit(job, frame)):
        with pytest.raises(InputError, match="Row 4: column 'C2' holds inf"):
            use(as_frame(job.comm, X))


@pytest.mark.parametrize(
    ("training", "scored", "expected"),
    [
        ("1 0:1 2:1\n0 1:1\n", "1 1:5\n", [0, 5, 0]),
        ("1 1:1 3:1\n0 2:1\n", "1 1:5\n", [5, 0, 0]),
        ("1 1:1\n0 2:1\n", "1 2:5 4:6\n", [0, 5, 0, 6]),
        ("1 1:1\n0 2:1\n", "1 0:6 1:5\n", [5, 0, 6]),
        ("1 1:1\n0 3:1\n", "2:5\n", [0, 5, 0]),
    ],
)
def test_a_libsvm_index_means_one_feature_in_every_file(files, training, scored, expected):
    features, frame = fit(files.job, files.read(training)), files.read(scored)
    assert applied(features, frame).tolist() == [expected]
    assert applied(features, features.align(frame)).tolist() == [expected]


def test_a_model_trained_on_an_array_scores_libsvm(files):
    frame = as_frame(files.job.comm, np.array([[1, 7], [2, 8]]))
    features = fit(files.job, frame, categorical_columns=["C2"])
    for text in ("1 1:3 2:8\n", "1 0:3 1:8\n"):
        assert applied(features, files.read(text)).tolist() == [[3, 0, 1]]


def test_a_million_sparse_columns(files):
    frame = files.read("1 1:2 1000000:4\n0 5:1\n")
    features = fit(files.job, frame, scale=True)
    assert (features.width, features.names[-1]) == (1_000_000, "C1000001")
    assert files.job.comm.sum(features.transform(frame).nnz) == 3
    files.job.memory = 2**32
    with pytest.raises(InputError, match="2,000,000,000 columns"):
        fit(files.job, files.read("1 2000000000:1\n"))


def test_categories_have_no_libsvm_form(files):
    with pytest.raises(InputError, match="'colour', 'shape'"):
        fit(files.job, files.read(TABLE), "y").affine()


SOURCES = [
    (TABLE, "y"),
    ("1,5;007;+1\n2,5;7;-1\n-9;8;1.0\n", "C3"),
    ("+1 0:1 2:3\n-1 1:2\n+1 2:1\n", None),
]


@pytest.mark.parametrize(("text", "y"), SOURCES)
def test_a_stored_map_and_a_converted_file_give_the_same(files, text, y):
    job, source, output = files.job, files.write(text), files.folder / "data.h5"
    writing.convert(job, Namespace(data=[source], output=output, y=y, na_values=["-9"]))
    results = []
    for frame, named in ((files.read(source, na_values=["-9"]), y), (files.read(output), None)):
        label = label_column(frame, named)
        features, classes = fit(job, frame, label, scale=True), Classes.fit(frame, label)
        tree = {"features": features.to_tree(), "classes": classes.to_tree()}
        write_tree(job.comm, files.folder / "model.h5", tree, "model")
        with open_tree(job.comm, files.folder / "model.h5", "model") as tree:
            stored = FeatureMap.from_tree(tree["features"]), Classes.from_tree(tree["classes"])
        for f, c in ((features, classes), stored, pickle.loads(pickle.dumps(stored))):
            codes = whole(job.comm, c.encode(frame, label))
            results.append(
                (applied(f, frame).round(12).tolist(), f.names, c.texts, c.values.tolist(), codes)
            )
    assert all(result == results[0] for result in results)
