"""What each SVM trial runs, in a process of its own."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import BIN, timed, timed_command
from benchmarks.svm_data import Task, generated, load, svm_file

OURS, INTELEX, SKLEARN, LIBLINEAR = "lowrank-mpi", "intelex", "scikit-learn", "LinearSVC"
DROP_IN = "psvm_mpi.SVC"
PEER_CACHE_MB = 4096
Figures = dict[str, Any]


def estimator(system: str, task: Task, **options: Any) -> Any:
    # All systems solve the same problem: scikit-learn's, with its epsilon.
    given = {"classify": {"C": task.C}, "regress": {"C": task.C, "epsilon": 0.1}}
    given = given.get(task.kind, {"nu": 0.2})
    kind = ["classify", "regress", "one-class"].index(task.kind)
    if system == OURS:
        from psvm_mpi import PSVMClassifier, PSVMOneClass, PSVMRegressor

        options |= {"hyper_param" if name == "C" else name: v for name, v in given.items()}
        options = {"kernel_type": task.kernel, "gamma": task.gamma, "coef0": 1.0} | options
        return (PSVMClassifier, PSVMRegressor, PSVMOneClass)[kind](**options)
    if system == DROP_IN:
        import psvm_mpi as svm
    elif system == INTELEX:
        from sklearnex import svm
    else:
        from sklearn import svm
    if system == LIBLINEAR:
        return (svm.LinearSVC, svm.LinearSVR)[kind](**given)
    kernel = {"gaussian": "rbf", "polynomial": "poly"}.get(task.kernel, task.kernel)
    return getattr(svm, ("SVC", "SVR", "OneClassSVM")[kind])(
        kernel=kernel, gamma=task.gamma, coef0=1.0, cache_size=PEER_CACHE_MB, **given
    )


def fitted(system: str, task: Task, **options: Any) -> tuple[float, Any]:
    """Time a fit, after a small one that loads the system's code."""
    model = estimator(system, task, **options)
    few = 3000 if system in (OURS, DROP_IN) else 400  # ours has code that only a larger fit loads
    model.fit(task.X[:few], task.y[:few]).predict(task.X[:10])
    if system in (OURS, DROP_IN):
        from lowrank_io.runtime.comm import world

        world().barrier()
    return timed(lambda: model.fit(task.X, task.y))


def fit(system: str, name: str, seed: int, **options: Any) -> Figures:
    task = load(name, seed)
    seconds, model = fitted(system, task, **options)
    if task.kind == "one-class":
        figures = {"seconds": seconds, "outliers": np.mean(model.predict(task.X_test) < 0)}
    else:
        figures = {"seconds": seconds, "score": model.score(task.X_test, task.y_test)}
    return figures | ({"exact": model.summary_["exact"]} if system == OURS else {})


def predict(system: str, name: str, seed: int) -> Figures:
    task = load(name, seed)
    model = fitted(system, task)[1]
    seconds, labels = timed(lambda: model.predict(task.X_test))
    return {"seconds": seconds, "score": np.mean(labels == task.y_test)}


def agreement(system: str, name: str, seed: int, scratch: str) -> Figures:
    """Ours runs first, on the rows in order of label and as given, and leaves its answers."""
    task, answers = load(name, seed), Path(scratch, f"{name}.answers")
    seconds, model = fitted(system, task)
    labels = model.predict(task.X_test)
    if system == OURS:
        from lowrank_io.runtime.comm import world

        order = np.argsort(task.y, kind="stable")
        other = estimator(OURS, task).fit(task.X[order], task.y[order])
        objectives = [m.summary_["refinement"]["objective"] for m in (model, other)]
        both = np.array([labels, other.predict(task.X_test)])
        if world().rank == 0:
            answers.write_bytes(pickle.dumps((objectives, both)))
        return {"seconds": seconds, "objective": objectives[0]}
    objectives, both = pickle.loads(answers.read_bytes())
    beta = model.dual_coef_[0]
    objective = beta @ (model.decision_function(model.support_vectors_) - model.intercept_) / 2
    objective -= abs(beta).sum()
    return {
        "seconds": seconds,
        "objectives differ by": abs(np.array(objectives) / objective - 1).max(),
        "labels agree": (both == labels).mean(axis=1).min(),
    }


def tune(system: str) -> Figures:
    task = load("ijcnn1-12", 0)
    costs, gammas = [0.3, 1.0, 3.0, 10.0, 30.0], [task.gamma * f for f in (0.5, 1, 2)]
    model = fitted(system, Task(task.X[:3000], task.y[:3000], None, None, 1, 1))[1]
    if system == OURS:
        from lowrank_io.job import start_job
        from lowrank_io.runtime.comm import world
        from lowrank_io.table.frame import as_frame
        from psvm_mpi.data.examples import Examples
        from psvm_mpi.options import FoldOptions, Options
        from psvm_mpi.selection import tuning

        options, grid = Options(seed=0, standardize="off"), {"hyper_param": costs, "gamma": gammas}
        with start_job(world()) as job:
            rows = Examples.of(job, as_frame(job.comm, task.X, task.y), None, options)
            seconds, best = timed(
                lambda: tuning.tune(job, rows, options, grid, "auc", FoldOptions(folds=3))
            )
            scores = best.scores(job, task.X_test)
    else:
        from sklearn.model_selection import GridSearchCV

        search = GridSearchCV(model, {"C": costs, "gamma": gammas}, scoring="roc_auc", cv=3)
        seconds, _ = timed(lambda: search.fit(task.X, task.y))
        scores = search.decision_function(task.X_test)
    from sklearn.metrics import roc_auc_score

    return {"seconds": seconds, "auc": roc_auc_score(task.y_test, scores)}


def rate(stage: str) -> Figures:
    """Time one stage at rank 1,000, or as many operations at BLAS's own rate."""
    from lowrank_io.job import start_job
    from lowrank_io.runtime.comm import Comm
    from psvm_mpi.kernel.definitions import Kernel, prepare
    from psvm_mpi.kernel.matrix import KernelMatrix
    from psvm_mpi.solver.low_rank.icf import Factor
    from psvm_mpi.solver.low_rank.stored import StoredFactor

    rows, rank = 100_000, 1000
    operations, X = rows * rank**2, generated(rows).X
    A = np.random.default_rng(0).random((rank, 4 * rank), np.float32)
    with start_job(Comm()) as job:
        if stage in ("gemm", "syrk"):
            B, done = (A.T.copy(), 8 * rank**3) if stage == "gemm" else (A.T, 4 * rank**3)
            seconds = min(timed(lambda: A @ B)[0] for _ in range(10)) * operations / done
        else:
            kernel = Kernel(gamma=1 / X.shape[1])
            matrix = KernelMatrix(kernel, prepare(job.comm, kernel, X, 1)[1], job.threads)
            Factor(job, matrix, np.arange(rows), 8).grow(8, 0, 0, lambda: None)
            factor = Factor(job, matrix, np.arange(rows), rank)
            seconds, _ = timed(lambda: factor.grow(rank, 0, 0, lambda: None))
            if stage == "gram":
                lines = StoredFactor(job, factor.Gt, factor.diagonal)
                seconds = min(timed(lambda: lines.weighted_gram(np.ones(rows)))[0] for _ in "12")
    return {"seconds": seconds, "GFLOP/s": operations / seconds / 1e9}


SKLEARN_SCRIPT = """
import pickle, sys
from sklearn.datasets import load_svmlight_file
from sklearn.svm import SVC
X, y = load_svmlight_file(sys.argv[1])
pickle.dump(SVC(gamma=float(sys.argv[2])).fit(X.toarray(), y), open(sys.argv[3], "wb"))
"""


def command(system: str, file: str, gamma: float, scratch: str, ranks: int) -> Figures:
    """From a file to a saved model, the second time."""
    data, model = svm_file(file), Path(scratch, "model")
    words = [BIN / "psvm-mpi", "train", data, "--gamma", gamma, "--model", model, "--quiet"]
    if system != OURS:
        patch = "import sklearnex; sklearnex.patch_sklearn()" * (system == INTELEX)
        words = [sys.executable, "-c", patch + SKLEARN_SCRIPT, data, gamma, model]
    timed_command(words, ranks)
    return {"seconds": timed_command(words, ranks)[0]}


def h2o_psvm(name: str, seed: int) -> Figures:
    """Run only where there is nothing but loopback: H2O looks for peers, and has telemetry."""
    os.environ["DO_NOT_TRACK"] = "1"
    import h2o
    from h2o.estimators import H2OSupportVectorMachineEstimator

    task = load(name, seed)
    h2o.init(ip="127.0.0.1", nthreads=2, max_mem_size="8G", verbose=False)
    try:
        train, test = (
            h2o.H2OFrame(np.column_stack([y, X]))
            for X, y in ((task.X, task.y), (task.X_test, task.y_test))
        )
        model = H2OSupportVectorMachineEstimator(gamma=task.gamma, hyper_param=task.C)
        seconds, _ = timed(lambda: model.train(y="C1", training_frame=train))
        labels = model.predict(test)["predict"].as_data_frame().to_numpy().ravel()
        return {"seconds": seconds, "score": np.mean(labels.astype(float) == task.y_test)}
    finally:
        h2o.cluster().shutdown()
