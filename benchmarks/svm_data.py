"""The SVM speed suite, read with the peers' loaders so that every system gets the same arrays."""

import dataclasses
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
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import minmax_scale, normalize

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
    kernel: str = "gaussian"
    kind: str = "classify"


def svm_file(name: str) -> Path:
    return Path(os.environ.get("LOWRANK_DATA", "data")) / "svm" / name


def libsvm(name: str, features: int | None = None) -> tuple[Any, Any]:
    X, y = load_svmlight_file(str(svm_file(name)), n_features=features)
    return X.toarray(), y


def scaled(X: Any) -> Any:
    X = X[:, X.std(axis=0) > 0].astype(np.float64)
    return np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))


def split(X: Any, y: Any, gamma: float, C: float, seed: int = 0) -> Task:
    """Hold out a random fifth."""
    test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 5])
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
    return dataclasses.replace(task, kind="regress")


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


def blobs(seed: int, rows: int, features: int, classes: int, apart: float) -> Task:
    """A Gaussian cluster for each class, whose centre is `apart` from the origin."""
    rng, total = np.random.default_rng([seed, 4]), rows * 5 // 4
    y, centres = np.arange(total) % classes, rng.normal(size=(classes, features))
    X = scaled(centres[y] * apart / np.sqrt(features) + rng.normal(size=(total, features)))
    return Task(X[:rows], y[:rows], X[rows:], y[rows:], 1 / features, 1)


def topics(seed: int, rows: int = 24_000, columns: int = 50_000) -> Task:
    """TF-IDF of about 150 words, of which a seventh come from one of 20 topics."""
    rng, total = np.random.default_rng([seed, 5]), rows * 5 // 4
    topic, vocabularies = rng.integers(20, size=total), rng.integers(50, columns, size=(20, 2000))
    document = np.arange(total).repeat(rng.lognormal(4.8, 0.6, total).astype(int) + 5)
    draws, topical = rng.random(len(document)), rng.random(len(document)) < 1 / 7
    own = vocabularies[topic[document], (2000**draws).astype(int) - 1]
    words = np.where(topical, own, (columns**draws).astype(int) - 1)
    counts = csr_matrix((np.ones(len(words)), (document, words)), (total, columns))
    y = (topic % 2 == 0) ^ (rng.random(total) < 0.05)
    X = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    return dataclasses.replace(split(X, 2 * y - 1, 1, 1), kernel="linear")


def redundant(seed: int, scale: bool) -> Task:
    """60 columns that are mixtures of 10."""
    task = generated(3000, 10, seed + 6)
    mixing = np.random.default_rng([seed, 6]).normal(size=(10, 60))
    mixing /= np.linalg.norm(mixing, axis=0) * (1 if scale else 4)
    return Task(task.X @ mixing, task.y, task.X_test @ mixing, task.y_test, 1, 25, "linear")


def covertype(seed: int) -> Task:
    table = pd.read_csv(svm_file("covtype.data.xz"), header=None).to_numpy()
    return split(minmax_scale(table[:, :-1]), np.where(table[:, -1] == 2, 1, -1), 32, 32, seed)


# Where an SVM solver tends to be slow.
SHAPES: dict[str, Callable[[int], Task]] = {
    "200 classes of 30 rows": lambda seed: blobs(seed, 6000, 20, 200, 5),
    "100 classes, 16,000 × 64": lambda seed: blobs(seed, 16_000, 64, 100, 4),
    "10 classes, 12,000 × 768": lambda seed: blobs(seed, 12_000, 768, 10, 2.5),
    "20,000 × 200": lambda seed: generated(20_000, 200, seed + 3),
    "linear, 400,000 × 50": lambda seed: dataclasses.replace(
        generated(400_000, 50, seed + 4), kernel="linear"
    ),
    "linear, TF-IDF": topics,
    "linear, TF-IDF, 300,000 × 200,000": lambda seed: topics(seed, 300_000, 200_000),
    "linear, redundant, scaled": lambda seed: redundant(seed, scale=True),
    "linear, redundant, unscaled": lambda seed: redundant(seed, scale=False),
    "C 1,000": lambda seed: dataclasses.replace(generated(15_000, 10, seed + 5), C=1000),
    "covertype": covertype,
}


@dataclass
class Shape:
    rows: int
    features: int
    filled: float  # the share of cells that are not zero
    classes: int
    kind: str
    kernel: str
    C: float
    gamma_factor: float

    def __str__(self) -> str:
        task = f"{self.classes} classes" if self.kind == "classify" else self.kind
        return (
            f"{self.rows:,} × {self.features:,}, {self.filled:.0%} filled, {task}, {self.kernel}, "
            f"C {self.C:g}, gamma × {self.gamma_factor:g}"
        )

    def task(self, seed: int) -> Task:
        rng, total = np.random.default_rng([seed, 8]), self.rows + 2000
        cluster = rng.integers(3 * self.classes, size=total)
        centres = rng.normal(size=(3 * self.classes, self.features)) * rng.uniform(2, 5)
        X = centres[cluster] / np.sqrt(self.features * self.filled)
        X += rng.normal(size=X.shape)
        X *= rng.random(X.shape) < self.filled
        X /= np.sqrt(X.var(axis=0).sum())
        y = cluster % self.classes
        if self.kind == "regress":
            y = np.sin(1.5 * X @ rng.normal(size=(self.features, 4))).sum(axis=1)
            y = (y + rng.normal(0, 0.3, total)) / y.std()
        X, rows = csr_matrix(X) if self.filled < 0.1 else X, self.rows
        given = self.gamma_factor, self.C, self.kernel, self.kind
        return Task(X[:rows], y[:rows], X[rows:], y[rows:], *given)


def random_shape(seed: int, number: int) -> Shape:
    rng = np.random.default_rng([seed, 7, number])
    features = int(np.exp(rng.uniform(np.log(3), np.log(1500))))
    return Shape(
        rows=int(np.exp(rng.uniform(np.log(3000), np.log(30_000)))),
        features=features,
        filled=float(rng.choice([1, 0.3, 0.05])) if features > 60 else 1.0,
        classes=int(rng.choice([2, 2, 2, 3, 8, 40])),
        kind=str(rng.choice(["classify"] * 4 + ["regress", "one-class"])),
        kernel=str(rng.choice(["gaussian"] * 4 + ["polynomial", "linear"])),
        C=float(rng.choice([0.1, 1, 1, 10, 100])),
        gamma_factor=float(rng.choice([0.25, 1, 1, 4])),
    )


def load(name: str, seed: int) -> Task:
    if name.startswith("random "):
        number = int(name.split()[1])
        return random_shape(seed, number).task(1000 * seed + number)
    others: dict[str, Callable[[], Task]] = {
        "fresh": lambda: fresh(seed),
        "letter, 26 classes": lambda: letter(all_classes=True),
        "waves": lambda: waves(seed),
        "documents": lambda: documents(seed),
    }
    return SHAPES[name](seed) if name in SHAPES else (SPEED_SUITE | others)[name]()
