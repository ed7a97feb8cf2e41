"""How a training run would spread over the ranks, and the memory that it would need."""

from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.memory import BASE_BYTES
from mf_mpi.data.by_user import count, rank_bounds, user_edges
from mf_mpi.data.dataset import SORTING_BYTES_PER_EVENT, SORTING_BYTES_PER_RATING
from mf_mpi.data.ratings import Ratings
from mf_mpi.dsgd.rows import row_width
from mf_mpi.options import Options

# The ratings by user, and the grid. bpr adds its negatives; knn has its ratings both ways round.
# als has the log, its sums, and a held-out copy of them, each with times, and two sides.
BYTES_PER_RATING = {"als": 130, "bpr": 52, "knn": 28}
USUAL_BYTES_PER_RATING = 20
CELL_BYTES = 96
BYTES_PER_OWN_ID, BYTES_PER_ITEM = 48, 24  # beside the rows: ids, counts, columns and slots
LINK_BYTES = 4096  # of an item's links, while they are sorted


def training_bytes(
    options: Options, ratings: Any, users: Any, cells: Any, shape: tuple[int, int], ranks: int,
    validated: bool,
) -> Any:  # fmt: skip
    """Estimate the arrays of one of `ranks`, which holds so many ratings, users and cells.

    `shape` is the number of all users and of all items.
    """
    items, copies = shape[1] / ranks, 1 + validated
    if options.algorithm == "svdpp":
        copies = 3 + 2 * validated
    elif not options.biased:  # to choose the shrinkage
        copies += 1
    # The items are copied into the model, and on several ranks into the room in which they travel.
    rows = copies * users + (copies + (1.6 if ranks > 1 else 0.8)) * items
    if options.algorithm == "bpr" and ranks > 1:  # into each epoch's columns and back
        rows += 2 * items
    if options.algorithm == "als":  # its own rows, a whole side, and the model
        rows, cells = 2 * users + shape[1] + max(shape), 0
        if options.link_weight:
            rows += shape[1] * LINK_BYTES // (4 * row_width(options.n_factors))
    return (
        BYTES_PER_RATING.get(options.algorithm, USUAL_BYTES_PER_RATING) * ratings
        + 4 * row_width(max(0, options.n_factors)) * rows
        + CELL_BYTES * cells
        + BYTES_PER_OWN_ID * (users + items)
        + BYTES_PER_ITEM * shape[1]
    )


def balance(loads: Array) -> float:
    """Return the mean load over the largest: the share of the time that ranks spend working."""
    return float(np.mean(loads) / np.max(loads))


def plan(job: Job, pairs: Ratings, options: Options, ranks: int, validated: bool) -> dict[str, Any]:
    """Describe a run on `ranks` ranks. Repeated pairs are counted. Collective."""
    edges, shape = user_edges(job.comm, pairs.user, pairs.shape, options.blocks), pairs.shape
    bounds, blocks = rank_bounds(edges, ranks), len(edges) - 1
    loads = job.comm.sum(count(bounds.searchsorted(pairs.user, "right") - 1, ranks))
    cells = blocks * -(-blocks // ranks)
    training = training_bytes(options, loads, np.diff(bounds), cells, shape, ranks, validated)
    sorting = SORTING_BYTES_PER_EVENT if options.implicit else SORTING_BYTES_PER_RATING
    need = BASE_BYTES + max(training.max(), sorting * loads.max())
    return {
        "algorithm": options.algorithm,
        "ratings": int(loads.sum()),
        "users": shape[0],
        "items": shape[1],
        "ranks": ranks,
        "blocks": blocks,
        "idle_ranks": max(0, ranks - blocks),
        "balance": balance(loads),
        "ratings_per_rank": int(loads.max()),
        "memory_mb": float(need) / 2**20,
    }
