"""The recommenders as scikit-learn estimators.

A model trained from plain data, or loaded, is whole on every rank, and its calls on plain data are
local. One trained from a frame stays spread over the ranks, and all its calls are collective.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, ClassVar, Self

from sklearn.utils.validation import check_is_fitted

from lowrank_io.app.estimator import Estimator
from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.atomic import PathLike
from lowrank_io.table.columns import text_column
from lowrank_io.table.frame import Frame
from lowrank_io.table.names import folded
from mf_mpi import selection
from mf_mpi.data.dataset import as_dataset
from mf_mpi.data.id_spelling import as_ids
from mf_mpi.data.rating_columns import Reading
from mf_mpi.data.ratings import Ratings, as_ratings
from mf_mpi.model import metrics, ranking, single
from mf_mpi.model.model import Model
from mf_mpi.model.prediction import predict_rows
from mf_mpi.options import (
    CommonOptions,
    DescentOptions,
    EpochOptions,
    EventOptions,
    FactorOptions,
    ListOption,
    NeighbourOptions,
    Options,
    RankingOptions,
    RatingColumns,
    SplitOptions,
    WidthOption,
)
from mf_mpi.training.fit import Trainer, seeded
from mf_mpi.training.update import update


def _fitted(path: str) -> Any:
    return property(attrgetter(f"model_.{path}"))


def _gathered(name: str) -> Any:
    """One row for each id. Collective if the model is spread."""
    return property(lambda self: self.model_.comm.concatenate(getattr(self.model_.factors, name)))


@dataclass(kw_only=True, repr=False, eq=False)
class Recommender(CommonOptions, RatingColumns, Estimator):
    """Data is a frame, a DataFrame, a sparse matrix of users by items, or pairs with `y`."""

    algorithm: ClassVar[str]
    model_type = Model

    user_ids_ = _fitted("users.texts")
    item_ids_ = _fitted("items.texts")
    user_factors_, user_bias_ = _gathered("user_factors"), _gathered("user_bias")
    item_factors_, item_bias_ = _gathered("item_factors"), _gathered("item_bias")
    global_mean_ = _fitted("scale.mean")
    offset_ = _fitted("factors.offset")
    summary_ = _fitted("summary")
    n_epochs_ = property(lambda self: self.summary_["epochs"])

    def fit(self, X: Any, y: Any = None, *, validation_frame: Any = None) -> Self:
        """Collective."""
        with self._job(X.comm if isinstance(X, Frame) else None) as job:
            options = seeded(job, collect(Options, self))
            with job.stage("fit"):
                ratings, held = self._ratings(job, X, y), None
                if validation_frame is not None:
                    held = self._ratings(job, validation_frame, earlier=ratings.reading)
                data = as_dataset(job, ratings, options.blocks, options.implicit)
                del ratings
                trained = Trainer(job, data, held).train(job, options)
            trained.summary |= job.usage()
            self._keep(trained, spread=isinstance(X, Frame))
            job.checkpoint_file.remove()
        return self

    def update(self, X: Any, y: Any = None) -> Self:
        """Fold in new users, items and ratings, in place."""
        with self._using(X) as (job, current):
            ratings = self._ratings(job, X, y, current.reading)
            self._keep(update(job, current, ratings), self.model_.comm.size > 1)
        return self

    def predict(self, X: Any) -> Any:
        """Return an array of ratings; for a frame, a frame of user, item, predict and known."""
        with self._using(X) as (job, current):
            pairs = self._ratings(job, X, earlier=current.reading, pairs_only=True)
            estimates, known = predict_rows(job, current, pairs)
            if not isinstance(X, Frame):
                return job.comm.concatenate(estimates)
            ids = {
                "user": _spell(*pairs.user_ids.spelled(pairs.user)),
                "item": _spell(*pairs.item_ids.spelled(pairs.item)),
            }
            return Frame.from_columns(job.comm, ids | {"predict": estimates, "known": known})

    def recommend(
        self, users: Any = None, n: int = 10, *, basket: Any = None, items: Any = None,
        exclude: Any = None, include_seen: bool = False, explain: bool = False,
    ) -> Frame:  # fmt: skip
        """Return user, rank, item, score and known of the best items. No `users` is all users.

        The lists hold only `items`, if given, and none of `exclude`. A `basket` of items stands
        for a user who has nothing else. `explain` adds the past items behind each entry.
        """
        if users is not None and basket is not None:
            raise InputError("Give either users or a basket.")
        basket, items, exclude = (
            None if ids is None else as_ids(ids) for ids in (basket, items, exclude)
        )
        with self._using() as (job, current):
            request = _request(current, n, items, exclude, include_seen)
            for name, ids in (("items", items), ("exclude", exclude), ("basket", basket)):
                ranking.warn_of_strange_items(job, current, f"`{name}`", ids)
            if basket is not None:
                lists = single.basket_lists(current, basket, request, explain, job.comm.rank == 0)
                return _frame(job, lists)
            ids = None if users is None else as_ids(users)
            return _frame(job, ranking.recommend(job, current, ids, request, explain))

    def top(
        self, user: Any = None, n: int = 10, *, basket: Any = None, items: Any = None,
        exclude: Any = None, include_seen: bool = False,
    ) -> tuple[Array, Array]:  # fmt: skip
        """Return the ids and the scores of one list, as `recommend` would make it.

        It is made for serving requests: several threads may call it at once.
        """
        if "model_" not in vars(self):
            check_is_fitted(self)
        current = self.model_  # `update` may replace it meanwhile
        return single.top(current, user, basket, _request(current, n, items, exclude, include_seen))

    def similar_items(self, items: Any = None, n: int = 10) -> Frame:
        """Return item, rank, neighbor and score of the nearest by cosine. None is all."""
        length = collect(ListOption, ListOption(top=n)).top
        with self._using() as (job, current):
            ids = None if items is None else as_ids(items)
            return _frame(job, ranking.similar(job, current, ids, length))

    def evaluate(
        self, X: Any, y: Any = None, *, top: int | None = None, relevant_from: float | None = None,
        include_seen: bool = False,
    ) -> dict[str, Any]:  # fmt: skip
        """Return the figures of `mf-mpi evaluate`."""
        options = _ranking(top, relevant_from, include_seen)
        with self._using(X) as (job, current):
            return metrics.evaluate(
                job, current, self._ratings(job, X, y, current.reading), options
            )

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the RMSE, or NDCG at 10 for ALS and BPR, so that higher is better."""
        figures = self.evaluate(X, y)
        return (figures["ndcg"] or 0.0) if self.model_.options.implicit else -figures["rmse"]

    def save(self, path: PathLike, factors_only: bool = False) -> None:
        """Collective."""
        check_is_fitted(self)
        with self._job(self.model_.comm if self.model_.comm.size > 1 else None) as job:
            self.model_.spread(job.comm).save(path, factors_only)

    def _keep(self, trained: Model, spread: bool) -> None:
        self.model_ = trained if spread and trained.comm.size > 1 else trained.gathered()

    @contextmanager
    def _using(self, data: Any = None) -> Iterator[tuple[Job, Model]]:
        """Start a job on the ranks that the data or the model is spread over, if any."""
        check_is_fitted(self)
        with self._job(data.comm if isinstance(data, Frame) else self.model_.comm) as job:
            yield job, self.model_.spread(job.comm)

    def _ratings(
        self,
        job: Job,
        X: Any,
        y: Any = None,
        earlier: Reading | None = None,
        pairs_only: bool = False,
    ) -> Ratings:
        columns = collect(RatingColumns, self)
        # A parameter that training went by binds later data only where that has the column.
        for role, name in earlier.roles.items() if earlier else ():
            if folded(getattr(columns, role) or "") == folded(name):
                setattr(columns, role, None)
        return as_ratings(job, X, y, columns, pairs_only, earlier, collect(Options, self).implicit)


@dataclass(kw_only=True, repr=False, eq=False)
class SVD(FactorOptions, DescentOptions, Recommender):
    """r ≈ μ + b_u + b_i + p_u·q_i, by gradient descent with a penalty."""

    algorithm = "svd"


class SGD(SVD):
    """r ≈ p_u·q_i, by the plain recipe: 10 factors, 10 epochs, step 0.01, no penalty."""

    algorithm = "sgd"


class SVDpp(SVD):
    """SVD++: like SVD, with what a user has rated as part of their factors."""

    algorithm = "svdpp"


class NMF(SVD):
    """r ≈ p_u·q_i with no factor below zero."""

    algorithm = "nmf"


class BPR(SVD):
    """Bayesian personalised ranking, for implicit feedback. Its scores only order items."""

    algorithm = "bpr"


@dataclass(kw_only=True, repr=False, eq=False)
class ALS(EventOptions, WidthOption, EpochOptions, Recommender):
    """Weighted alternating least squares, for clicks and purchases. Its scores only order items."""

    algorithm = "als"


@dataclass(kw_only=True, repr=False, eq=False)
class Baseline(DescentOptions, Recommender):
    """r ≈ μ + b_u + b_i."""

    algorithm = "baseline"


@dataclass(kw_only=True, repr=False, eq=False)
class KNN(NeighbourOptions, Recommender):
    """The weighted mean rating of the k nearest users, or items."""

    algorithm = "knn"


ESTIMATORS = {kind.algorithm: kind for kind in (SVD, ALS, SGD, SVDpp, NMF, BPR, Baseline, KNN)}


def load(path: PathLike, comm: Any = None) -> Recommender:
    """Read a whole model on the calling rank. `comm` serves its later `fit` and `save`. Local."""
    saved = Model.load(Comm(), path)
    kind = ESTIMATORS[saved.options.algorithm]
    names = {field.name for field in fields(kind)} & vars(saved.options).keys()
    estimator = kind(**{name: getattr(saved.options, name) for name in names}, comm=comm)
    estimator._keep(saved, spread=False)
    return estimator


def cross_validate(
    estimator: Recommender, X: Any, y: Any = None, *, folds: int = 5, split: str = "random",
    test_from: Any = None, top: int | None = None, relevant_from: float | None = None,
    include_seen: bool = False,
) -> dict[str, Any]:  # fmt: skip
    """Return the figures of `mf-mpi cv`. The estimator's seed draws the folds. Collective."""
    first = None if test_from is None else str(test_from)
    splitting = collect(SplitOptions, SplitOptions(folds=folds, split=split, test_from=first))
    lists = _ranking(top, relevant_from, include_seen)
    with estimator._job(X.comm if isinstance(X, Frame) else None) as job:
        options = seeded(job.subtask(), collect(Options, estimator))
        parts = selection.make_folds(
            job, estimator._ratings(job, X, y), options, splitting, options.implicit, include_seen
        )
        return selection.cross_validate(job, parts, options, lists)


def _ranking(top: int | None, relevant_from: float | None, include_seen: bool) -> RankingOptions:
    given = RankingOptions(top=top, relevant_from=relevant_from, include_seen=include_seen)
    return collect(RankingOptions, given)


def _request(model: Model, n: int, items: Any, exclude: Any, include_seen: bool) -> ranking.Request:
    if type(n) is not int or n < 1:  # the full check takes as long as a request
        n = collect(ListOption, ListOption(top=n)).top
    return ranking.Request(n, bool(include_seen), ranking.allowed_items(model, items, exclude))


def _spell(ids: Array, codes: Array) -> Any:
    return text_column(ids).take(codes)


def _frame(job: Job, lists: ranking.Lists) -> Frame:
    return Frame.from_columns(job.comm, lists.columns(spell=_spell))
