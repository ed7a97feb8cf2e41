"""Small data sets, and ways to look at a whole model."""

from dataclasses import dataclass

import numpy as np

from mf_mpi.data.dataset import as_dataset
from mf_mpi.data.ratings import as_ratings
from mf_mpi.options import Options
from mf_mpi.training.fit import Trainer

# Each width of a row is compiled apart, so most tests share this one.
FACTORS = 8
FACTOR_MODELS = ["svd", "sgd", "svdpp", "nmf", "bpr", "baseline"]


@dataclass
class Sample:
    pairs: np.ndarray
    ratings: np.ndarray

    def __getitem__(self, rows):
        return Sample(self.pairs[rows], self.ratings[rows])

    def __iter__(self):
        return iter((self.pairs, self.ratings))

    def split(self):
        tested = np.arange(len(self.pairs)) % 5 == 0
        return self[~tested], self[tested]

    def write(self, path, header=""):
        np.savetxt(path, np.column_stack(list(self)), "%d,%d,%g", header=header, comments="")
        return path


def planted(users=120, items=100, share=0.35, seed=0):
    """Distinct pairs in random order, rated about 1 to 5 by biases, three factors and noise."""
    rng = np.random.default_rng(seed)
    user, item = np.nonzero(rng.random((users, items)) < share)
    table = rng.normal(size=(users, 3)) @ rng.normal(size=(3, items)) * 0.4
    table += 3 + rng.normal(0, 0.3, (users, 1)) + rng.normal(0, 0.3, items)
    ratings = np.round(table[user, item] + rng.normal(0, 0.2, len(user)), 2).astype(np.float32)
    return Sample(np.column_stack([user, item]), ratings)[rng.permutation(len(user))]


def sparse_stars(users, items, signal, seed):
    """Two to six ratings of 1 to 5 a user, whose biases have the deviation `signal`."""
    rng = np.random.default_rng(seed)
    user = np.arange(users).repeat(rng.integers(2, 7, users))
    item = (items * rng.random(len(user)) ** 2).astype(int)
    pairs = rng.permutation(np.unique(np.column_stack([user, item]), axis=0))
    biases = rng.normal(size=users)[pairs[:, 0]] + rng.normal(size=items)[pairs[:, 1]]
    return Sample(pairs, np.rint(3.6 + signal * biases + rng.normal(size=len(pairs))).clip(1, 5))


def options_for(algorithm="svd", **options):
    sized = {} if algorithm in ("baseline", "knn") else {"n_factors": FACTORS}
    return Options(**{"algorithm": algorithm, "seed": 1} | sized | options)


def rows(job, sample):
    return as_ratings(job, *sample)


def train(job, sample, algorithm="svd", validation=None, **options):
    chosen = options_for(algorithm, **options)
    data = as_dataset(job, rows(job, sample), chosen.blocks)
    return Trainer(job, data, validation and rows(job, validation)).train(job, chosen)


def arrays(model):
    whole = model.gathered()
    ratings = {"items": whole.history.items, "values": whole.history.values}
    return whole.factors.user_arrays() | whole.factors.item_arrays() | ratings


def assert_identical(one, other):
    ours, theirs = arrays(one), arrays(other)
    assert {k: v.tobytes() for k, v in ours.items()} == {k: v.tobytes() for k, v in theirs.items()}


def dense_scores(model):
    factors = model.gathered().factors
    products = factors.user_factors.astype(float) @ factors.item_factors.T
    return factors.offset + factors.user_bias[:, None] + factors.item_bias + products


def rmse(estimator, sample):
    return float(np.sqrt(np.mean((estimator.predict(sample.pairs) - sample.ratings) ** 2)))
