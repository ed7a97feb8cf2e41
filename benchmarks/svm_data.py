"""The SVM speed suite, read with the peers' loaders so that every system gets the same arrays."""

import gzip
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import normalize

from psvm_mpi.data.synthetic import clusters

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


@dataclass
class Task:
    X: Any
    y: Any
    X_test: Any
    y_test: Any
    gamma: float
    C: float


def svm_file(name: str) -> Path:
    return Path(os.environ.get("LOWRANK_DATA", "data")) / "svm" / name


def libsvm(name: str, features: int | None = None) -> tuple[Any, Any]:
    X, y = load_svmlight_file(str(svm_file(name)), n_features=features)
    return X.toarray(), y


def scaled(X: Any) -> Any:
    X = X[:, X.std(axis=0) > 0].astype(np.float64)
    return np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))


def split(X: Any, y: Any, gamma: float, C: float) -> Task:
    """Hold out a random fifth."""
    test, train = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    return Task(X[train], y[train], X[test], y[test], gamma, C)


def ijcnn() -> Task:
    X, y = libsvm("ijcnn1-12.svm.gz")
    return split(scaled(X), y, 1 / 12, 10)


def skin() -> Task:
    table = pd.read_csv(svm_file("skin.txt.gz"), sep="\t", header=None).to_numpy()
    return split(scaled(table[:, :3]), np.where(table[:, 3] == 1, 1, -1), 1 / 3, 1)


def letter(all_classes: bool = False) -> Task:
    table = pd.read_csv(svm_file("letter.csv"))
    y = table.pop("Letter").map(ord).to_numpy()
    labels = y if all_classes else np.where(y <= ord("M"), 1, -1)
    return split(scaled(table.to_numpy()), labels, 0.25, 10)


def fashion() -> Task:
    def read(name: str, header: int) -> Any:
        packed = (FASHION_MNIST / f"{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    def part(name: str) -> tuple[Any, Any]:
        images = read(f"{name}-images-idx3", 16).reshape(-1, 784) / 255
        return images, np.where(read(f"{name}-labels-idx1", 8) < 5, 1, -1)

    return Task(*part("train"), *part("t10k"), 0.0102, 10)


def generated(rows: int = 200_000, features: int = 18, seed: int = 0) -> Task:
    X, y = clusters(range(rows + 20_000), features, seed)
    X = scaled(X)
    return Task(X[:rows], y[:rows], X[rows:], y[rows:], 1 / features, 1)


SPEED_SUITE: dict[str, Callable[[], Task]] = {
    "a9a": lambda: Task(*libsvm("a9a.gz", 123), *libsvm("a9a.t.gz", 123), 0.05, 1),
    "w8a": lambda: split(*libsvm("w8a.gz"), 0.05, 10),
    "ijcnn1-12": ijcnn,
    "skin": skin,
    "letter": letter,
    "fashion-mnist": fashion,
    "generated": generated,
}


def fresh(seed: int) -> Task:
    """A shape that nothing was tuned to."""
    rng = np.random.default_rng([seed, 1])
    task = generated(int(rng.integers(15_000, 40_000)), int(rng.integers(6, 90)), seed + 1)
    task.C = float(rng.choice([0.3, 1, 3, 10]))
    return task


def waves(seed: int) -> Task:
    """Regression: a smooth function of clustered rows, with noise."""
    rng = np.random.default_rng([seed, 2])
    task = generated(int(rng.integers(20_000, 30_000)), int(rng.integers(6, 16)), seed + 2)
    directions = rng.normal(size=(task.X.shape[1], 4)) / np.sqrt(task.X.shape[1])
    task.y, task.y_test = (
        np.sin(1.5 * X @ directions).sum(axis=1) + rng.normal(0, 0.2, len(X))
        for X in (task.X, task.X_test)
    )
    return task


def documents(seed: int, rows: int = 10_000, columns: int = 1_000_000) -> Task:
    """Sparse unit rows of about 100 words, whose frequencies follow Zipf's law."""
    rng, total = np.random.default_rng([seed, 3]), rows * 5 // 4
    words = (columns ** rng.random((total, 100))).astype(np.int32)
    starts = np.arange(0, words.size + 1, 100, dtype=np.int32)
    X = csr_matrix((np.ones(words.size), words.ravel(), starts), (total, columns))
    X.sum_duplicates()
    X = normalize(X)
    score = X @ (rng.normal(size=columns) * (np.arange(columns) < 2000))
    return split(X, np.where(score > np.median(score), 1, -1), 1.0, 1)


def load(name: str, seed: int) -> Task:
    others: dict[str, Callable[[], Task]] = {
        "fresh": lambda: fresh(seed),
        "letter, 26 classes": lambda: letter(all_classes=True),
        "waves": lambda: waves(seed),
        "documents": lambda: documents(seed),
    }
    return (SPEED_SUITE | others)[name]()
