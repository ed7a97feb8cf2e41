"""Folding new ratings or events into a model.

Gradient descent runs the model's own update rule on the ratings that matter, with every other row
frozen. A user with a new or changed rating learns again from their whole history. So does an item
that came with this update or an earlier one; the items of the first training never move.

ALS adds the events to its pairs, moves its present on, and sweeps once more over all rows.
"""

import dataclasses

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.routing import redistribute
from lowrank_io.storage.checkpoint import Checkpoint
from mf_mpi.data.by_user import History, by_user
from mf_mpi.data.dataset import Dataset, lined_up
from mf_mpi.data.events import Events
from mf_mpi.data.ratings import Ratings
from mf_mpi.data.scale import Scale, extremes, tamed
from mf_mpi.dsgd.descent import Descent
from mf_mpi.dsgd.problem import Problem
from mf_mpi.dsgd.rules.by_name import RULES
from mf_mpi.model.model import Model
from mf_mpi.training.dry_run import training_bytes
from mf_mpi.training.events import continued
from mf_mpi.training.fit import learnable, require_ratings
from mf_mpi.training.swapped import refuse_swapped

# The old ratings, their rows, and the copies that sorting them with the new ones makes.
UPDATE_BYTES_PER_RATING = 36


def update(job: Job, model: Model, ratings: Ratings) -> Model:
    """Return a new model; the given one is left as it is. Collective."""
    if model.history is None:
        raise InputError(
            "The model was saved with --factors-only, and an update needs its ratings. Update the "
            "full model."
        )
    refuse_swapped(model, ratings)
    options, size = model.options, len(model.history.items) + len(ratings)
    need, shape = UPDATE_BYTES_PER_RATING * size, (len(model.users), len(model.items))
    if model.terms:
        need = training_bytes(options, size, len(model.user_counts), 0, shape, job.comm.size, False)
    arrays = model.factors.user_arrays() | model.factors.item_arrays()
    copies = sum(rows.nbytes for rows in arrays.values())
    job.require_more(need + copies, "The update", "Run on more nodes.")
    ids, origin = (model.users, model.items), model.scale.origin
    data = lined_up(job, ratings, *ids, model.bounds, origin, options.implicit)
    require_ratings(data, options)
    updated, news = (_add_events if model.terms else _add_ratings)(job, model, data)
    change = {
        "changed_ratings": job.comm.sum(len(news.items)),
        "changed_users": job.comm.sum(int(np.count_nonzero(news.user_counts()))),
        "new_users": len(data.users) - len(model.users),
        "new_items": len(data.items) - len(model.items),
        "notes": data.notes,
    }
    updates = model.summary.get("updates", 0) + bool(change["changed_ratings"])
    updated.summary = model.summary | updated.outline() | {"updates": updates, "update": change}
    return updated


def _add_ratings(job: Job, model: Model, data: Dataset) -> tuple[Model, History]:
    """Return the new model, and the ratings that were news to it."""
    assert model.history is not None
    given = data.history.summed() if isinstance(data.history, Events) else data.history
    news, options = _news(model.history, given), model.options
    merged = model.history.merged(job, news)
    updated = _extended(model, data, merged)
    learned = tamed(merged)[0] if options.unit_free and not options.implicit else merged
    if options.rating_scale is None:
        low, high = (merged.origin + end for end in extremes(job.comm, learned.values))
        updated.clip = min(low, model.clip[0]), max(high, model.clip[1])
    touched, rated = news.user_counts() > 0, news.item_counts() > 0
    if options.algorithm != "knn" and rated.any():
        _fold_in(job, updated, learned, touched, updated.folded_items & rated)
    return updated, news


def _add_events(job: Job, model: Model, data: Dataset) -> tuple[Model, History]:
    """Return the new model, and the events that were news to it."""
    old, news, terms = model.history, data.history, model.terms
    assert isinstance(old, Events) and isinstance(news, Events) and terms
    if old.times is not None and news.times is None:
        news = dataclasses.replace(news, times=np.full(len(news.items), terms.weighting.now))
        data.notes.append("The events have no times, and are taken to be as late as any.")
    elif old.times is not None:
        counted = _counted(old, news)
        if count := job.comm.sum(int(counted.sum())):
            news = news.select(~counted)
            data.notes.append(
                f"Left out {count:,} events as counted already: the model has one of the same user "
                "and item that is no earlier."
            )
    updated = _extended(model, data, old.followed_by(news).summed())
    if job.comm.any(len(news.items) > 0):
        assert isinstance(updated.history, Events)
        trend = _padded(terms.trend, len(data.items), 1)
        updated.factors, updated.terms = continued(
            job, updated.history, model.options, updated.factors, trend
        )
    return updated, news


def _counted(old: Events, news: Events) -> Array:
    """Flag the events that are no later than the latest of their pair in the model. Local."""
    old, counted = old.select(old.among(news)), news.among(old)
    assert old.times is not None and news.times is not None
    keys = old.keys(news.item_count)
    order = keys.argsort()
    held = order[keys.searchsorted(news.keys()[counted], sorter=order)]
    counted[counted] = news.times[counted] <= old.times[held]
    return counted


def _extended(model: Model, data: Dataset, history: History) -> Model:
    """Return the model with a longer history, and rows of zeros for its new ids."""
    own, items = len(history.starts) - 1, history.item_count
    factors = model.factors.with_users(lambda rows: _padded(rows, own))

    def spread_anew(rows: Array) -> Array:
        return _padded(redistribute(model.comm, rows, data.items.bounds), len(data.items.own))

    return dataclasses.replace(
        model, users=data.users, items=data.items, bounds=history.bounds, history=history,
        user_counts=history.user_counts(), item_counts=history.item_counts(),
        folded_items=_padded(model.folded_items, items, True),
        factors=factors.with_items(spread_anew),
    )  # fmt: skip


def _padded(rows: Array, length: int, fill: float = 0) -> Array:
    return np.concatenate([rows, np.full((length - len(rows), *rows.shape[1:]), fill, rows.dtype)])


def _news(old: History, given: History) -> History:
    """Drop the given ratings that the model holds already. Local."""
    old = old.select(old.among(given))
    keys = old.keys(given.item_count), given.keys()
    _, at_old, at_given = np.intersect1d(*keys, True, return_indices=True)
    fresh = np.ones(len(given.items), bool)
    fresh[at_given] = old.values[at_old] != given.values[at_given]
    return given.select(fresh)


def _fold_in(
    job: Job, model: Model, history: History, free_users: Array, free_items: Array
) -> None:
    """Train the free rows of the model, in place."""
    comm, options, factors = job.comm, model.options, model.factors
    history = learnable(history, options)
    # bpr places an item by the users who lack it too.
    if not (options.implicit and free_items.any()):
        history = history.select(
            free_users.repeat(history.user_counts()) | free_items[history.items]
        )
    if not comm.any(len(history.items) > 0):
        return
    # The users who take part get codes of their own, and blocks that no rank count changes.
    counts = history.user_counts()
    active = counts > 0
    homes = np.cumsum([0, *comm.allgather(int(active.sum()))])
    codes = np.arange(homes[comm.rank], homes[comm.rank + 1], dtype=np.int32).repeat(counts[active])
    shape = homes[-1], history.item_count
    part = by_user(job, codes, history.items, history.values, shape, origin=history.origin)
    problem = Problem(job, part, options.seed, False, model.scale, trained=factors)
    held = len(part.items), len(part.starts), 0
    need = training_bytes(options, *held, shape, comm.size, True)
    job.require_more(need, "The update", "Run on more nodes.")
    rule = RULES[options.algorithm](job, problem, options)
    rule.expect(Scale.measure(part))
    problem.user_counts *= redistribute(comm, free_users[active], part.bounds)
    problem.item_counts *= free_items[problem.columns.own]
    before = factors.with_users(lambda rows: redistribute(comm, rows[active], part.bounds))

    def start() -> None:
        rule.adopt(before)
        blank_users = ~before.user_factors.any(axis=1)
        blank_items = problem.columns.from_codes(np.count_nonzero(before.item_factors, axis=1) == 0)
        rule.start(problem.user_counts * blank_users, problem.item_counts * blank_items)

    epochs = -1 if options.adaptive else options.n_epochs
    schedule = rule.schedule().planned(epochs, held=0)
    schedule.noise, schedule.damping = factors.noise, factors.damping
    after = Descent(job, rule, schedule, start).run(Checkpoint())
    after = after.with_users(lambda rows: redistribute(comm, rows, homes))
    for name, rows in factors.user_arrays().items():
        rows[active & free_users] = after.user_arrays()[name][free_users[active]]
    own = free_items[model.items.block]
    for name, rows in factors.item_arrays().items():
        rows[own] = after.item_arrays()[name][own]
