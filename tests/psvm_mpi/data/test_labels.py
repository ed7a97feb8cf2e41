import numpy as np
import pytest

from lowrank_io.errors import InputError
from lowrank_io.table.frame import as_frame
from psvm_mpi.data.labels import Classes, id_values, label_column, labelled_rows, numeric_target
from tests.data_files import whole

pytestmark = pytest.mark.distributed


def labelled(files, labels, **options):
    return files.read("x,y\n" + "".join(f"1,{label}\n" for label in labels), **options)


@pytest.mark.parametrize(
    ("labels", "positive", "texts", "values", "codes"),
    [
        (["+1", "-1", "1.0", "1"], None, ["-1", "+1"], [-1, 1], [1, 0, 1, 1]),
        (["10", "9", "10"], None, ["9", "10"], [9, 10], [1, 0, 1]),
        (["yes", "no", "10"], None, ["10", "no", "yes"], ["10", "no", "yes"], [2, 1, 0]),
        (["0", "1"], 0.0, ["1", "0"], [1, 0], [1, 0]),
    ],
)
def test_classes(files, labels, positive, texts, values, codes):
    frame = labelled(files, labels)
    classes = Classes.fit(frame, "y", positive)
    assert (classes.texts, classes.values.tolist()) == (texts, values)
    assert whole(frame.comm, classes.encode(frame, "y")) == codes


@pytest.mark.parametrize(
    "y",
    [
        np.array([True, False, True]),
        np.array([2, 1, 2], np.int8),
        np.array([0.7, 0.1, 0.7], np.float32),
        np.array(["2", "1", "2"]),
        np.array(["NA", "EU", "NA"], object),
    ],
    ids=str,
)
def test_python_labels_keep_their_type(comm, y):
    frame = as_frame(comm, np.eye(3), y)
    classes = Classes.fit(frame, "y")
    assert classes.values.dtype == y.dtype
    assert whole(comm, classes.values[classes.encode(frame, "y")]) == y.tolist()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1", "1.0"], "only one class"),
        ([0.1, 0.2, 0.35], "--task regress"),
        (range(200), "regress"),
    ],
)
def test_what_is_not_classes(files, labels, message):
    with pytest.raises(InputError, match=message):
        Classes.fit(labelled(files, labels), "y")


def test_unseen_labels_come_with_their_mending(files):
    classes = Classes.fit(labelled(files, ["<=50K", ">50K"]), "y")
    scored = [">50K.", "<=50K."]
    with pytest.raises(InputError, match=r"--relabel '<=50K.' '<=50K' --relabel '>50K.' '>50K'"):
        classes.encode(labelled(files, scored), "y")
    frame = labelled(files, scored, relabel=[(text, text[:-1]) for text in scored])
    assert whole(frame.comm, classes.encode(frame, "y")) == [1, 0]


def test_the_label_column(files):
    frame = files.read("Kind,7,9\nT,2,8\nI,5,1\nT,3,3\n")
    with pytest.raises(InputError, match="--y"):
        label_column(frame, None)
    assert label_column(frame, "kind") == "Kind"
    assert whole(frame.comm, frame.raw("7").numbers()) == [2, 5, 3]
    with pytest.raises(InputError, match="Did you mean 'Kind'"):
        label_column(frame, "Kinf")


def test_rows_with_no_label_or_no_weight(files):
    frame = files.read("id,y,w\n007,1.5,1\n8,,1\n9,2,0\nNA,3,2.5\n11,?,1\n")
    kept, weights, notes = labelled_rows(files.job, frame, "y", "W")
    assert whole(kept.comm, id_values(kept, "ID")) == ["007", "NA"]
    assert whole(kept.comm, numeric_target(kept, "y")) == [1.5, 3]
    assert whole(kept.comm, weights) == [1, 2.5]
    assert "2 rows with no label" in notes[0]
    assert "line 3" in notes[0]
    with pytest.raises(InputError, match="class '2' has weight zero"):
        Classes.fit(kept, "y")
    with pytest.raises(InputError, match="line 3: a weight"):
        labelled_rows(files.job, files.read("y,w\n1,1\n2,-1\n"), "y", "w")
