"""Public data sets, read with no option but the label."""

import pytest

from lowrank_io.errors import InputError
from lowrank_io.reading.files import import_file
from mf_mpi.data.ratings import as_ratings
from psvm_mpi.data.labels import label_column
from tests.launch import public_data


@pytest.mark.parametrize(
    ("name", "label", "rows", "features"),
    [
        ("svm/splice", None, 1000, 60),
        ("svm/splice.t", None, 2175, 60),
        ("svm/svmguide1", None, 3089, 4),
        ("svm/svmguide1.t", None, 4000, 4),
        ("svm/heart_scale", None, 270, 13),
        ("svm/a9a.gz", None, 32_561, 123),
        ("svm/a9a.t.gz", None, 16_281, 123),
        ("svm/w8a.gz", None, 49_749, 300),
        ("svm/ijcnn1-12.svm.gz", None, 49_990, 22),
        ("svm/skin.txt.gz", "C4", 245_057, 3),
        ("svm/letter.csv", "Letter", 20_000, 16),
        ("svm/adult.data.gz", "C15", 32_561, 14),
        ("svm/adult.test.gz", "C15", 16_281, 14),
        ("svm/bank-additional-full.csv.gz", "y", 41_188, 20),
        ("svm/titanic.csv", "Survived", 891, 11),
        ("svm/prostate.csv", "CAPSULE", 380, 8),
        ("svm/prostate_cat_replaced.csv", "CAPSULE", 380, 8),
        ("svm/prostate_missing.csv", "CAPSULE", 380, 8),
        ("formats/svmlight_classification.txt", None, 6, 21),
        ("formats/svmlight_invalid_order.txt", None, 1, 15),
    ],
)
def test_labelled_data(name, label, rows, features):
    frame = import_file(public_data(name))
    assert label_column(frame, label) == (label or "C1")
    assert frame.shape == (rows, features + 1)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize(
    ("name", "rows", "ids", "last_note"),
    [
        ("ratings/ml-100k.data", 100_000, (943, 1682), "1 to 5"),
        ("ratings/ml-1m.txt.gz", 1_000_203, (6040, 3706), "1 to 5"),
        ("ratings/ml-latest-small.csv", 100_836, (610, 9724), "0.5 to 5"),
        ("ratings/movietweetings.dat", 100_000, (16_554, 10_506), "0 to 10"),
        ("ratings/book-crossing.csv", 39_268, None, "--na-values 0"),
        ("ratings/lastfm.dat", 92_834, (1892, 17_632), "algorithm als"),
        ("formats/all_one_matrix.tr.txt", 5172, None, "algorithm als"),
        ("formats/all_one_matrix.te.txt", 1382, None, "algorithm als"),
        ("formats/real_matrix.tr.txt", 5000, None, "run from"),
        ("formats/real_matrix.te.txt", 794, None, "run from"),
        ("formats/surprise_custom_dataset", 5, (5, 2), "1 to 5"),
        ("formats/jgl009.mtx", 50, (9, 9), "Columns"),
        ("formats/lund_a.mtx", 2 * 1298 - 147, (147, 147), "run from"),
        ("formats/pores_1.mtx", 180, (30, 30), "run from"),
    ],
)
def test_ratings(job, name, rows, ids, last_note):
    ratings = as_ratings(job, import_file(public_data(name)))
    assert len(ratings) == rows
    assert ids in (None, (len(ratings.user_ids), len(ratings.item_ids)))
    assert last_note in ratings.notes[-1]


@pytest.mark.parametrize(("name", "cause"), [("invalid", "'python'"), ("multilabel", "Multilabel")])
def test_refusals(name, cause):
    with pytest.raises(InputError, match=cause):
        import_file(public_data(f"formats/svmlight_{name}.txt"))
