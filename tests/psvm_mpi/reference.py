"""Dense float64 references, and small seeded problems."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from psvm_mpi.kernel.definitions import Kernel, prepare
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.options import Options
from psvm_mpi.solver.problem import for_task

TASKS = ["classify", "regress", "one-class"]


def dense_kernel(kernel, A, B):
    A, B = (M.toarray() if sparse.issparse(M) else M for M in (A, B))
    if kernel.name == "linear":
        return A @ B.T
    if kernel.name == "polynomial":
        return (kernel.gamma * A @ B.T + kernel.coef0) ** kernel.degree
    if kernel.name == "sigmoid":
        return np.tanh(kernel.gamma * A @ B.T + kernel.coef0)
    metric = "sqeuclidean" if kernel.name == "gaussian" else "cityblock"
    return np.exp(-kernel.gamma * cdist(A, B, metric))


def local_matrix(job, kernel, X, weight=np.inf):
    """Return the kernel on this rank's block of X, and the block's row numbers."""
    block = job.comm.block(X.shape[0])
    rows = prepare(job.comm, kernel, X[block], weight)[1]
    return KernelMatrix(kernel, rows, job.threads), np.arange(block.start, block.stop)


def two_classes(rows, features=5, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, np.where(signal(X) + rng.normal(0, noise, rows) > 0, 1, -1)


def many_classes(rows, classes, features=4, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    return 1.5 * rng.normal(size=(classes, features))[y] + rng.normal(size=(rows, features)), y


def signal(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] * X[:, -1] + X[:, 1] / 2


def random_problem(task, rows, seed, features=4):
    """Rows with some duplicates, uneven weights, and a random C and gamma."""
    rng = np.random.default_rng(seed)
    X, y = two_classes(rows, features, seed)
    X[: rows // 10] = X[-(rows // 10) :]
    target = signal(X) if task == "regress" else y > 0
    weights = rng.uniform(0.2, 2, rows) * 10 ** rng.uniform(-1, 1)
    problem = for_task(Options(task=task, nu=0.3, epsilon=0.1), target, weights)
    return X, Kernel(gamma=rng.uniform(0.3, 2) / features), problem


def assert_optimal(K, problem, beta, tolerance):
    """LIBSVM's stopping rule, computed afresh."""
    assert ((problem.lower <= beta) & (beta <= problem.upper)).all()
    assert abs(beta.sum() - problem.fill * problem.upper.sum()) < 1e-6 * problem.cost.max()
    r = problem.target - K @ beta
    up = (r + np.where(beta < 0, 1, -1) * problem.epsilon)[beta < problem.upper]
    low = (r + np.where(beta > 0, -1, 1) * problem.epsilon)[beta > problem.lower]
    assert up.max() - low.min() < tolerance


def objective(K, problem, beta):
    return beta @ K @ beta / 2 - problem.target @ beta + problem.epsilon * abs(beta).sum()


def write_libsvm(path, X, y):
    lines = (
        " ".join([str(label), *(f"{j}:{v:.6g}" for j, v in enumerate(row, 1) if v)])
        for row, label in zip(X, y, strict=True)
    )
    path.write_text("\n".join(lines) + "\n")
    return path
