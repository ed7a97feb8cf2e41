"""The past items that most explain each entry of a list (Hu, Koren and Volinsky 2008)."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from mf_mpi.data.events import Events
from mf_mpi.model.model import Model

REASONS = 3


def explain_users(job: Job, model: Model, users: Array, lists: Array) -> Array:
    """Return REASONS items for each place in the lists of some of this rank's users. Local."""
    catalogue, history = model.catalogue, model.history
    catalogue.require_factors("to explain a list with")
    if history is None:
        raise InputError("The model was saved with --factors-only, so it has no past items.")
    reasons = np.empty((*lists.shape, REASONS), np.int32)

    def explain(part: slice) -> None:
        for n in range(part.start, part.stop):
            row = users[n] - model.own_users.start
            own = np.arange(history.starts[row], history.starts[row + 1])
            if model.options.implicit:
                own = own[history.values[own] > -history.origin]
            items, weights, bonus = history.items[own], np.ones(len(own)), np.zeros(len(own))
            if model.terms and isinstance(history, Events):
                weights = model.terms.weighting.weights(history, own)
                bonus = model.options.repeat_weight * model.terms.weighting.events(history, own)
            targets = catalogue.targets(items, history.values[own], model.factors.user_bias[row])
            parts = catalogue.parts(items, weights, targets)
            parts[targets <= 0] = 0  # a dislike is no reason to give
            reasons[n] = strongest(model, items, weights, parts, bonus, lists[n])

    job.threads.split(explain, len(users), 100)
    return reasons


def strongest(
    model: Model, items: Array, weights: Array, parts: Array, bonus: Array, listed: Array
) -> Array:
    """Return the `items` that add most to the score of each listed one; −1 where none adds."""
    added = model.factors.item_factors[listed] @ parts.T + (listed[:, None] == items) * bonus
    if model.terms and (links := model.terms.links):
        for place, item in enumerate(listed):
            added[place] += weights * (links.scores[items] * (links.columns[items] == item)).sum(1)
    best = np.argsort(-added, axis=1, kind="stable")[:, :REASONS]
    reasons = np.full((len(listed), REASONS), -1, np.int32)
    reasons[:, : best.shape[1]] = np.where(np.take_along_axis(added, best, 1) > 0, items[best], -1)
    return reasons
