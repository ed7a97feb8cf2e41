"""Under a small --memory, every command stays within it or is refused before it passes it."""

import h5py
import numpy as np
import pandas as pd
import pytest

import mf_mpi
import psvm_mpi
from mf_mpi.cli.program import PROGRAM as MF
from psvm_mpi.cli.program import PROGRAM as PSVM
from tests.launch import python
from tests.psvm_mpi.reference import two_classes, write_libsvm

CAP_MB = 600
# The peak that getrusage gives would include that of the process which started this one.
MEASURED = """
import atexit, re, runpy, sys
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1], file=sys.stderr))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
# `many.h5` and `pairs.h5` are read within the cap, and leave too little for most commands.
LINES = {
    "psvm_mpi": [
        "train many.h5 --model out.h5",
        "train rows.svm --model out.h5 --rank-ratio 1 --refine off",
        "train wide.csv --y C1 --model out.h5",
        "cv many.h5",
        "tune many.h5 --model out.h5",
        "predict svm.h5 far.svm",
        "evaluate svm.h5 many.h5",
        "importance svm.h5 many.h5",
        "report svm.h5 many.h5 --output out.html",
        "convert many.h5 out.h5",
        "generate out.h5 --rows 30000000",
        "export svm.h5 --output out.model",
        "show svm.h5",
        "doctor",
    ],
    "mf_mpi": [
        "train ratings.csv --model out.h5 --n-factors 4096",
        "cv ratings.csv --n-factors 4096",
        "tune ratings.csv --model out.h5 --grid n_factors=4096",
        "recommend mf.h5 --top 2000 --output out.parquet",
        "similar mf.h5 --top 2000 --output out.h5",
        "evaluate mf.h5 later.csv --top 2000",
        "predict mf.h5 pairs.h5 --output out.h5",
        "update mf.h5 pairs.h5 --model out.h5",
        "report mf.h5 pairs.h5 --output out.html",
        "convert pairs.h5 out.h5",
        "generate out.h5 --ratings 200000000 --users 1000000 --items 100000",
        "export mf.h5 --side users --output out.csv",
        "show mf.h5",
        "doctor",
    ],
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("memory"), np.random.default_rng(0)
    X, y = two_classes(12_000)
    frame = psvm_mpi.import_file(write_libsvm(folder / "rows.svm", X, y))
    psvm_mpi.PSVMClassifier().fit(frame.head(200)).save(folder / "svm.h5")
    (folder / "far.svm").write_text("1 1:0.5 300000000:1\n")
    rows = (",".join([str(n % 2), *[f"0.{n}5"] * 20_000]) for n in range(500))
    (folder / "wide.csv").write_text("\n".join(rows))
    with h5py.File(folder / "many.h5", "w") as file:
        file["X"], file["y"] = np.tile(X.astype("f"), (300, 1)), np.tile(y.astype("b"), 300)
    ratings = pd.DataFrame(
        rng.integers(1, [12_000, 6000, 6], (60_000, 3)), columns=["user", "item", "rating"]
    )
    ratings.to_csv(folder / "ratings.csv", index=False)
    ratings.assign(item=ratings["item"] + 1).to_csv(folder / "later.csv", index=False)
    mf_mpi.SVD(n_epochs=2).fit(ratings.assign(rating=ratings["item"] % 5)).save(folder / "mf.h5")
    with h5py.File(folder / "pairs.h5", "w") as file:
        for name, column in ratings.items():
            file[name] = np.tile(column.to_numpy(np.int16), 80)
    return folder


def test_every_command_has_a_line():
    for package, program in (("psvm_mpi", PSVM), ("mf_mpi", MF)):
        assert {line.split()[0] for line in LINES[package]} == {c.name for c in program.commands}


@pytest.mark.parametrize(("package", "line"), [(p, line) for p in LINES for line in LINES[p]])
def test_a_command_stays_under_the_cap(inputs, package, line):
    result = python(
        "-c", MEASURED, package, *line.split(), "--memory", CAP_MB, "--quiet", cwd=inputs
    )
    *messages, peak = result.stderr.splitlines()
    assert result.returncode == 0 or (result.returncode == 2 and "--memory" in messages[-1])
    assert int(peak) <= CAP_MB * 1024
