import io
import shlex
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from psvm_mpi import PSVMClassifier, PSVMOneClass, PSVMRegressor, import_file, load
from psvm_mpi.model.export import write_libsvm as export
from tests.launch import psvm
from tests.psvm_mpi.reference import many_classes, signal, two_classes, write_libsvm

X, y = two_classes(400)
WITH_TIME = X * [1, 1000, 1, 1, 1] + [0, 1.7e9, 0, 0, 0]


@pytest.fixture
def table(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcde")).assign(label=np.where(y > 0, "yes", "no"))
    frame.assign(key=[f"{n:04}" for n in range(400)]).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def test_train_show_evaluate_and_predict_on_different_rank_counts(table, tmp_path):
    model, options = tmp_path / "m.h5", ["--id-column", "key", "--probability", "-C", 10]
    trained = psvm.json("train", table, "--y", "label", "--model", model, *options, ranks=3)
    assert (trained["rows"], trained["features"], trained["ranks"]) == (400, 5, 3)
    assert trained["exact"] and trained["converged"] and not trained["resumed"]
    assert trained["ipm"].keys() >= {
        "iterations",
        "surrogate_gap",
        "primal_residual",
        "dual_residual",
    }
    assert trained["seconds"].keys() >= {"read", "icf", "ipm", "refine", "fit", "total"}

    scores = psvm.json("evaluate", model, table, ranks=2)
    output = psvm("predict", model, table, ranks=4).stdout
    rows = pd.read_csv(io.StringIO(output), dtype={"key": str})
    assert list(rows) == ["key", "predict", "decision", "pno", "pyes"]
    assert rows["key"].tolist() == [f"{n:04}" for n in range(400)]
    assert np.mean((rows["predict"] == "yes") == (y > 0)) == scores["accuracy"] > 0.9

    again = shlex.split(psvm("show", model).stdout.partition("Reproduce with")[2].splitlines()[0])
    assert {"--standardize", "--seed", "--gamma"} <= set(again)
    psvm("train", table, "--y", "label", "--model", model, *again)
    np.testing.assert_allclose(
        load(model).decision_function(pd.read_csv(table)), rows["decision"], atol=0.02
    )


def test_cv_and_tune_agree_across_rank_counts(table, tmp_path):
    common = [table, "--y", "label", "--seed", 1, "--folds", 3]
    tuned = psvm.json("tune", *common, "--model", tmp_path / "m.h5", ranks=2)
    trials, best = tuned["tuning"]["trials"], tuned["tuning"]["best"]
    assert len(trials) >= 12 and best["auc"] == max(trial["auc"] for trial in trials)
    assert (tuned["hyper_param"], tuned["gamma"]) == (best["hyper_param"], best["gamma"])
    cv = psvm.json("cv", *common, "-C", best["hyper_param"], "--gamma", best["gamma"])
    assert cv["auc"] == pytest.approx(best["auc"], abs=1e-3)
    assert cv["accuracy"] == pytest.approx(np.mean([fold["accuracy"] for fold in cv["folds"]]))
    assert cv["rows"] == 400


def test_generate_and_a_dry_run(tmp_path):
    for ranks in (0, 3):
        psvm("generate", tmp_path / f"{ranks}.h5", "--rows", 9000, "--features", 4, ranks=ranks)
    with h5py.File(tmp_path / "0.h5") as one, h5py.File(tmp_path / "3.h5") as other:
        assert (one["X"][:] == other["X"][:]).all() and one["X"].shape == (9000, 4)
    train = ["train", tmp_path / "0.h5", "--model", tmp_path / "m.h5"]
    (checkpoint := tmp_path / "c.h5").write_text("an earlier run's work")
    planned = psvm.json(*train, "--dry-run", "--ranks", 8, "--checkpoint", checkpoint)
    assert checkpoint.exists()
    assert planned["exact"] and planned["fits"] and not (tmp_path / "m.h5").exists()
    assert planned["support_vectors"] == pytest.approx(psvm.json(*train)["svs_count"], rel=0.2)


@pytest.mark.parametrize(
    ("ranks", "content", "options", "message"),
    [
        (2, None, [], "data.svm"),
        (3, "+1 1:1\n" * 40 + "-1 1:2\n" * 40 + "-1 1:x\n", [], "line 81"),
        (4, "+1 1:1\n+1 1:2\n", [], "only one class"),
        (2, "+1 1:1\n-1 1:2\n", ["--rank-ratio", 2], "--rank-ratio"),
        (0, "+1 1:1\n-1 1:2\n", ["--gama", 2], "Did you mean '--gamma'"),
    ],
)
def test_bad_input_leaves_the_model_alone(tmp_path, ranks, content, options, message):
    data, model = tmp_path / "data.svm", tmp_path / "m.h5"
    model.write_text("an earlier model")
    if content:
        data.write_text(content)
    assert message in psvm.refusal("train", data, "--model", model, *options, ranks=ranks)
    assert model.read_text() == "an earlier model"


def test_a_million_sparse_columns_stay_sparse(tmp_path):
    rng = np.random.default_rng(0)
    A = sparse.random_array((50_000, 10**6), density=1e-4, format="csr", rng=rng)
    labels = rng.integers(2, size=50_000)
    A = sparse.hstack([20 * labels[:, None], A], format="csr")
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update({f"X/{name}": getattr(A, name) for name in ("data", "indices", "indptr")})
        file["X"].attrs["shape"], file["y"] = A.shape, labels
    model = ["--model", tmp_path / "m.h5", "--gamma", 0.002]
    summary = psvm.json("train", tmp_path / "d.h5", *model, ranks=2)
    assert summary["exact"] and summary["peak_memory_mb"] < 2000
    assert (load(tmp_path / "m.h5").predict(A[:500]) == labels[:500]).all()


@pytest.mark.skipif(not shutil.which("svm-predict"), reason="needs Debian's libsvm-tools")
@pytest.mark.parametrize(
    ("svm", "A", "b"),
    [
        (PSVMClassifier(gamma=0.2), X, y),
        (PSVMClassifier(gamma=0.2), np.column_stack([np.full(400, 3), X]), y),
        (PSVMClassifier(probability=True), X * 100, y),
        (PSVMClassifier(kernel_type="polynomial", coef0=1), *many_classes(300, 4)),
        (PSVMClassifier(kernel_type="linear"), *many_classes(300, 4)),
        (PSVMClassifier(refine="off", rank_ratio=0.1), X, y),
        (PSVMRegressor(), X, signal(X)),
        (PSVMRegressor(kernel_type="linear"), WITH_TIME, signal(X)),
        (PSVMClassifier(probability=True), WITH_TIME, y),
        (PSVMOneClass(gamma=0.2), X[:, :2], y),
    ],
)
def test_svm_predict_scores_an_exported_model_identically(comm, tmp_path, svm, A, b):
    half = len(b) // 2
    train = import_file(write_libsvm(tmp_path / "train", A[:half], b[:half]))
    test = import_file(write_libsvm(tmp_path / "DATA", A[half:], b[half:]))
    svm.set_params(seed=0).fit(train)
    command = export(comm, svm.model_, str(tmp_path / "m"))["command"]
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, capture_output=True)
    theirs = np.loadtxt(tmp_path / "predictions", skiprows=int("-b 1" in command), ndmin=2)
    np.testing.assert_allclose(theirs[:, 0], svm.predict(test).to_pandas()["predict"], atol=1e-4)
    if "-b 1" in command:
        np.testing.assert_allclose(theirs[:, 1:], svm.predict_proba(test), atol=1e-4)


def test_export_says_what_libsvm_cannot_express(tmp_path):
    words = ["export", tmp_path / "m.h5", "--format", "libsvm", "--output", tmp_path / "out"]
    PSVMClassifier(kernel_type="laplacian").fit(X, y).save(words[1])
    assert "laplacian kernel cannot be exported" in psvm.refusal(*words)
    PSVMClassifier().fit(X, np.where(y > 0, "a", "b")).save(words[1])
    assert "--relabel" in psvm.refusal(*words)
    PSVMClassifier(kernel_type="polynomial").fit(sparse.csr_array(WITH_TIME), y).save(words[1])
    assert "six digits, too few for 'C2'" in psvm.refusal(*words)
    PSVMClassifier().fit(np.vstack([X[1:], [0, 99999, 0, 0, 0]]), y).save(words[1])
    assert "clips wild cells in 'C2'" in psvm.refusal(*words)
    assert [path.name for path in tmp_path.iterdir()] == ["m.h5"]


def test_a_model_of_format_1_still_opens():
    fixtures = Path(__file__).parent.with_name("format-1")
    svm, rows = load(fixtures / "model.h5"), pd.read_csv(fixtures / "rows.csv")
    np.testing.assert_allclose(svm.predict_proba(rows), rows.filter(like="p_"), atol=1e-5)
    assert svm.predict(rows).tolist() == rows["predicted"].tolist()
    assert "Support vectors" in svm.summary(verbose=True)
