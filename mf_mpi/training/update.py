"""Folding new ratings into a model.

The model's own update rule runs on the ratings that matter, with every other row frozen. A user
with a new or changed rating learns again from their whole history. So does an item that came with
this update or an earlier one; the items of the first training never move.
"""

import dataclasses

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from mf_mpi.data.by_user import History, by_user
from mf_mpi.data.dataset import lined_up
from mf_mpi.data.ratings import Ratings
from mf_mpi.data.routing import redistribute
from mf_mpi.data.scale import Scale, extremes, tamed
from mf_mpi.dsgd.descent import Descent
from mf_mpi.dsgd.problem import Problem
from mf_mpi.dsgd.rules.by_name import RULES
from mf_mpi.model.model import Model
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
    need = UPDATE_BYTES_PER_RATING * (len(model.history.items) + len(ratings))
    job.require_memory(need, "The update", "Run on more nodes.")
    data = lined_up(job, ratings, model.users, model.items, model.bounds, model.scale.origin)
    require_ratings(data, model.options)
    news = _news(model.history, data.history)
    merged = model.history.merged(job, news)
    own, items = len(merged.starts) - 1, merged.item_count
    clip, options = model.clip, model.options
    learned = tamed(merged)[0] if options.unit_free and not options.implicit else merged
    if options.rating_scale is None:
        low, high = (merged.origin + end for end in extremes(job.comm, learned.values))
        clip = min(low, clip[0]), max(high, clip[1])
    factors = model.factors.with_users(lambda rows: _padded(rows, own))
    updated = dataclasses.replace(
        model, clip=clip, users=data.users, items=data.items, bounds=merged.bounds, history=merged,
        user_counts=merged.user_counts(), item_counts=merged.item_counts(),
        folded_items=_padded(model.folded_items, items, True),
        factors=factors.with_items(lambda rows: _padded(rows, items)),
    )  # fmt: skip
    touched, news_counts = news.user_counts() > 0, news.item_counts()
    if options.algorithm != "knn" and news_counts.any():
        _fold_in(job, updated, learned, touched, updated.folded_items & (news_counts > 0))
    change = {
        "changed_ratings": int(news_counts.sum()),
        "changed_users": job.comm.sum(int(touched.sum())),
        "new_users": len(data.users) - len(model.users),
        "new_items": len(data.items) - len(model.items),
        "notes": data.notes,
    }
    updates = model.summary.get("updates", 0) + bool(change["changed_ratings"])
    updated.summary = model.summary | updated.outline() | {"updates": updates, "update": change}
    return updated


def _padded(rows: Array, length: int, fill: float = 0) -> Array:
    return np.concatenate([rows, np.full((length - len(rows), *rows.shape[1:]), fill, rows.dtype)])


def _news(old: History, given: History) -> History:
    """Drop the given ratings that the model holds already. Local."""

    def keys(history: History) -> Array:
        return history.user_of_each().astype(np.int64) * given.item_count + history.items

    counts = old.user_counts()
    old = old.select((given.user_counts()[: len(counts)] > 0).repeat(counts))
    _, at_old, at_given = np.intersect1d(keys(old), keys(given), True, return_indices=True)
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
    rule = RULES[options.algorithm](job, problem, options)
    rule.expect(Scale.measure(part))
    problem.user_counts *= redistribute(comm, free_users[active], part.bounds)
    problem.item_counts *= free_items
    before = factors.with_users(lambda rows: redistribute(comm, rows[active], part.bounds))

    def start() -> None:
        rule.adopt(before)
        blank_users, blank_items = (
            ~f.any(axis=1) for f in (before.user_factors, before.item_factors)
        )
        rule.start(problem.user_counts * blank_users, problem.item_counts * blank_items)

    epochs = -1 if options.adaptive else options.n_epochs
    schedule = rule.schedule().planned(epochs, held=0)
    schedule.noise, schedule.damping = factors.noise, factors.damping
    after = Descent(job, rule, schedule, start).run(Checkpoint())
    after = after.with_users(lambda rows: redistribute(comm, rows, homes))
    for name, rows in factors.user_arrays().items():
        rows[active & free_users] = after.user_arrays()[name][free_users[active]]
    for name, rows in factors.item_arrays().items():
        rows[free_items] = after.item_arrays()[name][free_items]
