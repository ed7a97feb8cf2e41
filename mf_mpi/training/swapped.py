"""Refusing an update whose users are the model's items, and whose items are its users."""

import numpy as np

from lowrank_io.errors import InputError
from mf_mpi.data.ids import Ids
from mf_mpi.data.ratings import Ratings
from mf_mpi.model.model import Model

# Where users and items are numbered alike, the ids must fit the wrong way round beyond this chance.
CHANCE = 1e-6


def refuse_swapped(model: Model, ratings: Ratings) -> None:
    """Columns that the user named are taken at their word. Collective."""
    if ratings.roles.given >= {"user", "item"}:
        return
    users, items = ratings.user_ids, ratings.item_ids
    straight = _share(users, model.users), _share(items, model.items)
    turned = _share(users, model.items), _share(items, model.users)
    swapped = max(straight) < 0.5 < min(turned)
    if ratings.roles.guessed & {"user", "item"} and sum(turned) > sum(straight):
        items_as_users = _share(model.items, model.users)
        shared = items_as_users * len(model.items)
        # New users who rate known items show on one side only.
        apart = shared < min(len(model.users), len(model.items)) / 2
        swapped |= apart and max(straight) < 0.5 < max(turned)
        # If one range of numbers holds the other, a swapped file never leaves the shorter.
        chance = (shared / len(model.users)) ** len(users) * items_as_users ** len(items)
        swapped |= min(turned) == 1 and min(straight) > 0 and chance < CHANCE
    if swapped:
        names = ratings.roles.names
        raise InputError(
            f"The users and items look swapped: the model knows {turned[0]:.0%} of the ids in "
            f"column {names['user']!r} as items and {straight[0]:.0%} as users, and "
            f"{turned[1]:.0%} of those in {names['item']!r} as users and {straight[1]:.0%} as "
            "items. Name the columns with --user and --item."
        )


def _share(ids: Ids, known: Ids) -> float:
    return ids.comm.sum(int(np.count_nonzero(known.codes(ids.own) >= 0))) / len(ids)
