"""A forecast from a sample, beside one from all rows."""

import h5py
import numpy as np
import pandas as pd
import pytest

from lowrank_io.reading.files import read_frame
from lowrank_io.reading.text import file
from lowrank_io.shared_options import ReadOptions
from psvm_mpi import describe
from psvm_mpi.data.examples import Examples
from psvm_mpi.options import Options
from psvm_mpi.training.dry_run import forecast
from tests.psvm_mpi.reference import two_classes, write_libsvm

pytestmark = pytest.mark.distributed


def write(path):
    X, y = two_classes(12_000, noise=1)
    X, y = X[np.argsort(y)], np.sort(y)  # the file's first rows are of one class
    table = pd.DataFrame(X, columns=list("abcde")).assign(y=y)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as stored:
            stored["X"], stored["y"] = X, y
    elif path.suffix == ".svm":
        write_libsvm(path, X, y)
    else:
        table.to_csv(path, index=False)


@pytest.mark.parametrize(("name", "label"), [("a.h5", None), ("a.csv", "y"), ("a.svm", None)])
def test_a_sample_of_a_sorted_file_stands_for_it(job, folder, monkeypatch, name, label):
    monkeypatch.setattr(file, "BLOCK_BYTES", 2**13)
    job.comm.on_root(lambda: write(folder / name))

    def planned(sample_bytes, ranks=1, **given):
        frame = read_frame(job, folder / name, ReadOptions(), sample_bytes=sample_bytes)
        options = Options(**given)
        return forecast(job, Examples.of(job, frame, label, options), options, ranks)

    whole, part = planned(np.inf), planned(150_000)
    assert whole["sampled_rows"] == whole["rows"] == 12_000 > 3 * part["sampled_rows"]
    assert part["rows"] == pytest.approx(12_000, rel=0.02)
    assert part["support_vectors"] == pytest.approx(whole["support_vectors"], rel=0.15)
    assert part["memory_mb"] == pytest.approx(whole["memory_mb"], rel=0.01)
    assert part["route"] == "exact alone" and part["fit_seconds"] > 0

    unrefined = planned(150_000, ranks=4, refine="off")
    assert unrefined["route"] == "low-rank alone" and unrefined["largest_rank"] == 4096
    assert "sample of" in describe.forecast(unrefined) and "Time" in describe.forecast(unrefined)
