import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR

from lowrank_io.errors import InputError
from psvm_mpi import PSVMClassifier, PSVMRegressor, import_file, load
from tests.psvm_mpi.reference import many_classes, signal, two_classes

pytestmark = pytest.mark.distributed
X, y = two_classes(150)
CLUSTERS, CODES = many_classes(150, 4, 5)
LABELS = {"two": np.where(y > 0, "10", "9"), "four": np.array(["10", "9", "2", "33"])[CODES]}


@pytest.mark.parametrize("labels", LABELS)
def test_they_are_scikit_learns_whatever_the_models_own_order(folder, labels):
    given = {"gamma": 0.3, "tol": 1e-7}
    PSVMClassifier(standardize="off", **given).fit(CLUSTERS, LABELS[labels]).save(folder / "m.h5")
    ours, theirs = load(folder / "m.h5"), SVC(**given).fit(CLUSTERS, LABELS[labels])
    for name in ("support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4)
    assert not hasattr(ours, "coef_")


def test_support_counts_the_rows_that_were_left_out():
    kept, given = np.arange(150) % 7 > 0, {"gamma": 0.3, "epsilon": 0.1, "tol": 1e-7}
    ours = PSVMRegressor(hyper_param=1, standardize="off", **given).fit(X, signal(X), kept)
    theirs = SVR(**given).fit(X[kept], signal(X)[kept])
    assert (ours.support_ == np.flatnonzero(kept)[theirs.support_]).all()
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-4)


def test_linear_weights_are_those_of_the_columns_as_given():
    raw = np.column_stack([np.ones(150), CLUSTERS * [1, 10, 100, 1, 1] + 50])
    two = PSVMClassifier(kernel_type="linear").fit(raw, LABELS["two"])
    np.testing.assert_allclose(raw @ two.coef_[0] + two.intercept_, two.decision_function(raw))
    assert two.coef_[0, 0] == 0 and not hasattr(two, "support_vectors_")
    ours = PSVMClassifier(kernel_type="linear", standardize="off", tol=1e-7)
    theirs = SVC(kernel="linear", tol=1e-7).fit(CLUSTERS, LABELS["four"])
    np.testing.assert_allclose(ours.fit(CLUSTERS, LABELS["four"]).coef_, theirs.coef_, atol=1e-3)


@pytest.mark.parametrize("form", ["table", "LIBSVM"])
def test_a_precomputed_kernel_in_a_file(files, form):
    K, order = rbf_kernel(X), np.arange(150)
    lines = ["label," + ",".join(f"k{j}" for j in order)]
    lines += [f"{y[i] if i != 3 else ''}," + ",".join(map(str, K[i])) for i in order]
    if form == "LIBSVM":  # whose rows name their own columns
        order = np.delete(order, 3)[::-1]
        cells = (" ".join(f"{j}:{value}" for j, value in enumerate(K[i], 1)) for i in order)
        lines = [f"{y[i]} 0:{i + 1} {text}" for i, text in zip(order, cells, strict=True)]
    frame = import_file(files.write("\n".join(lines)))
    model = PSVMClassifier(kernel_type="precomputed")
    model.train(y="label" if form == "table" else None, training_frame=frame)
    expected = SVC(gamma=0.2).fit(np.delete(X, 3, 0), np.delete(y, 3)).decision_function(X[order])
    np.testing.assert_allclose(model.predict(frame).to_pandas()["decision"], expected, atol=5e-3)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (X, {}, "must be square"),
        (np.where(np.eye(150, k=9), np.nan, rbf_kernel(X)), {}, "kernel is missing"),
        (rbf_kernel(X), {"refine": "off"}, "not factored"),
    ],
)
def test_a_precomputed_kernel_is_checked(values, options, message):
    with pytest.raises(InputError, match=message):
        PSVMClassifier(kernel_type="precomputed", **options).fit(values, y)


def test_a_threshold_is_a_probability_if_the_model_has_them():
    plain, calibrated = (PSVMClassifier(probability=p).fit(X, y) for p in (False, True))
    assert ((plain.predict(X, 0.6) > 0) == (plain.decision_function(X) > 0.6)).all()
    assert ((calibrated.predict(X, 0.6) > 0) == (calibrated.predict_proba(X)[:, 1] > 0.6)).all()
    assert (calibrated.predict(X, 0.6) != calibrated.predict(X)).any()
    with pytest.raises(InputError, match="between 0 and 1"):
        calibrated.predict(X, 60)
    with pytest.raises(InputError, match="two classes"):
        PSVMClassifier().fit(CLUSTERS, CODES).predict(CLUSTERS, 0.5)
