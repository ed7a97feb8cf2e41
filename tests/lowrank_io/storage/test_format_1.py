"""Converted data and checkpoints that release 0.1.0 wrote."""

import shutil

import numpy as np
import pandas as pd
import pytest

from lowrank_io.errors import InputError
from mf_mpi import SVD
from psvm_mpi import PSVMClassifier, import_file
from tests.launch import ROOT

pytestmark = pytest.mark.distributed

STORED = ROOT / "tests/lowrank_io/format-1"
ROWS, RATINGS = pd.read_csv(STORED / "rows.csv"), pd.read_csv(STORED / "ratings.csv")
X, y = ROWS[["a", "b"]], ROWS["y"]


def copy(files, name):
    return str(files.make(name, lambda path: shutil.copy(STORED / name, path)))


@pytest.mark.parametrize(("name", "table"), [("rows.h5", ROWS), ("ratings.h5", RATINGS)])
def test_converted_data_is_read_whole(name, table):
    pd.testing.assert_frame_equal(import_file(STORED / name).to_pandas(), table, check_dtype=False)


@pytest.mark.parametrize("seed", [0, 5])
def test_an_svm_checkpoint_resumes_or_with_other_options_starts_again(files, seed):
    svm = PSVMClassifier(seed=seed, checkpoint=copy(files, "svm-checkpoint.h5")).fit(X, y)
    unbroken = PSVMClassifier().fit(X, y)
    np.testing.assert_allclose(svm.decision_function(X), unbroken.decision_function(X), atol=0.01)
    assert svm.summary_["resumed"] == (seed == 0)


def test_a_recommenders_checkpoint_goes_on_from_its_epoch(files, comm, capsys):
    checkpoint = copy(files, "mf-checkpoint.h5")
    model = SVD(n_factors=2, n_epochs=6, checkpoint=checkpoint, verbose=1).fit(RATINGS)
    assert model.summary_["resumed"] and model.n_epochs_ == 6
    assert ("Resuming after epoch 3" in capsys.readouterr().err) == (comm.rank == 0)
    assert -model.score(RATINGS) < RATINGS["rating"].std()


def test_a_checkpoint_of_other_data_is_refused(files):
    with pytest.raises(InputError, match="the data differs"):
        PSVMClassifier(checkpoint=copy(files, "svm-checkpoint.h5")).fit(X[1:], y[1:])
