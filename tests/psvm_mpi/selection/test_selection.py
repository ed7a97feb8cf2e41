import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lowrank_io.errors import InputError
from lowrank_io.table.frame import as_frame
from psvm_mpi import PSVMClassifier, PSVMOneClass, PSVMRegressor, load
from psvm_mpi.data.examples import Examples
from psvm_mpi.options import FoldOptions, ImportanceOptions, Options
from psvm_mpi.selection.climb import Lattice, climb
from psvm_mpi.selection.importance import importance
from psvm_mpi.selection.splits import Splits
from psvm_mpi.selection.trials import cross_validate
from psvm_mpi.selection.tuning import tune
from tests.data_files import whole
from tests.psvm_mpi.reference import two_classes

pytestmark = pytest.mark.distributed
rng = np.random.default_rng(0)


def examples(job, table, **options):
    options = Options(**options)
    return Examples.of(job, as_frame(job.comm, table), "y", options), options


def test_a_climb_leaves_its_first_grid_and_spends_few_trials_on_all_rows():
    def scoring(batches, rows):
        """The best gamma doubles with four times the rows."""
        peak = np.log([3000, 64 * (rows / 100_000) ** 0.5])
        return [
            [
                {
                    "auc": 0.01 * (t["class_weight"] == "balanced")
                    - np.hypot(*np.log([t["hyper_param"], t["gamma"]]) - peak)
                }
            ]
            for batch in batches
            for t in batch
        ]

    best, tuning = climb(Lattice(1.0, 1.0, True), scoring, "auc", 100_000)
    assert best == {"hyper_param": 3000, "gamma": 64, "class_weight": "balanced"}
    sizes = [trial["rows"] for trial in tuning["trials"]]
    assert sizes[0] < 2000 and 5 <= sizes.count(100_000) <= 9
    assert tuning["best"] in tuning["trials"]


def test_tune_finds_a_gamma_beyond_its_first_grid(job):
    X = rng.uniform(size=(500, 2))
    table = pd.DataFrame(X, columns=["a", "b"]).assign(
        y=np.sin(22 * X[:, 0]) * np.sin(9 * X[:, 1]) > 0.4
    )
    tuned = tune(job, *examples(job, table, hyper_param=10), {}, None, FoldOptions(folds=2)).summary
    assert tuned["gamma"] > 4 / X.var(axis=0).sum() and tuned["tuning"]["score"] > 0.9


def test_groups_stay_together_and_are_no_feature(job, solo_job):
    """A patient's rows are alike and the labels are noise, so random folds only seem to learn."""
    patient = rng.integers(60, size=400)
    X = rng.normal(size=(60, 6))[patient] + rng.normal(0, 0.01, (400, 6))
    table = pd.DataFrame(X, columns=list("abcdef")).assign(
        who=[f"p{n}" for n in patient], y=patient % 2
    )
    folds = FoldOptions(folds=3, group_column="who")
    parts, alone = (
        whole(j.comm, Splits.of(examples(j, table)[0], folds, 0).parts) for j in (job, solo_job)
    )
    assert parts == alone and pd.Series(parts).groupby(patient).nunique().max() == 1
    assert np.ptp(np.bincount(parts)) < 15
    grouped, random = (
        cross_validate(job, *examples(job, table), f) for f in (folds, FoldOptions(folds=3))
    )
    assert grouped["auc"] < 0.7 < 0.95 < random["auc"] and "Ignored: 'who'." in grouped["notes"]
    with pytest.raises(InputError, match="too few for --folds 61"):
        Splits.of(examples(job, table)[0], FoldOptions(folds=61, group_column="who"), 0)


@pytest.mark.parametrize(
    "days", [rng.integers(90, size=300), np.repeat([0, 1, 2, 3], [2, 290, 4, 4])]
)
def test_ordered_folds_train_on_the_past_alone(job, days):
    when = pd.Timestamp("2025-12-01") + pd.to_timedelta(days, "D")
    table = pd.DataFrame({"when": when.strftime("%d %B %Y"), "y": rng.integers(2, size=300)})
    splits = Splits.of(examples(job, table)[0], FoldOptions(folds=3, order_by="when"), 0)
    for fold in range(3):
        seen, held = (days[whole(job.comm, part.numbers)] for part in splits.rows(fold))
        assert seen.max() < held.min() and len(seen) == (days < held.min()).sum()


def test_a_sample_keeps_a_rare_class(job):
    table = pd.DataFrame({"a": rng.normal(size=3000), "y": np.arange(3000) % 200 == 0})
    seen, held = Splits.of(examples(job, table)[0], FoldOptions(), 0).rows(0, (100, 300))
    assert job.comm.sum(seen.y.sum()) == 12 and 80 < seen.frame.nrows < 150 < held.frame.nrows < 350


def test_a_timestamp_gives_its_hour_and_weekday(folder):
    when = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(500_000, size=700), unit="m")
    table, open_now = (
        pd.DataFrame({"when": when}),
        (when.day_of_week < 5) & (abs(when.hour - 13) < 6),
    )
    PSVMClassifier(hyper_param=10).fit(table[:500], open_now[:500]).save(folder / "m.h5")
    model = load(folder / "m.h5")
    assert model.score(table[500:], open_now[500:]) > 0.93
    assert "hour and weekday" in model.summary()
    months = pd.DataFrame({"when": pd.date_range("2000-01-01", periods=60, freq="MS")})
    assert not PSVMRegressor().fit(months, np.arange(60.0)).model_.features.cycles


def importances(job, estimator, X, y=None, **options):
    model, frame = estimator.fit(X, y).model_, as_frame(job.comm, X, y)
    rows = model.labelled(job, frame, False)
    found = importance(job, model, *rows, None, ImportanceOptions(**options))
    return {entry["column"]: entry["importance"] for entry in found["columns"]}


def test_importance_takes_a_category_as_one_column(job, solo_job):
    kind, size = rng.choice(list("abcdef"), 300), rng.normal(size=300)
    table = pd.DataFrame({"noise": rng.normal(size=300), "kind": kind, "size": size})
    y = 3 * np.isin(kind, list("ace")) + size / 2
    found, alone = (importances(j, PSVMRegressor(comm=j.comm), table, y) for j in (job, solo_job))
    assert list(found) == ["kind", "size", "noise"] and found["noise"] < 0.1 < 1.5 < found["kind"]
    assert found == pytest.approx(alone, abs=0.01)
    assert set(importances(job, PSVMOneClass(), table, sample=100)) == set(table)


def test_importance_of_sparse_rows_is_that_of_dense_ones(job):
    X, y = two_classes(200)
    X *= abs(X) > 0.8
    dense, compressed = (
        importances(job, PSVMClassifier(standardize="off"), form(X), y, sample=150)
        for form in (np.asarray, sparse.csr_array)
    )
    assert compressed == pytest.approx(dense, abs=0.005) and dense["C1"] > dense["C3"]
