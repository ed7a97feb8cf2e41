"""How a training run would spread over the ranks, and the memory that it would need."""

from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.csr import offsets
from lowrank_io.job import Job
from lowrank_io.runtime.memory import BASE_BYTES
from mf_mpi.data.by_user import balanced_edges, count, rank_bounds
from mf_mpi.data.dataset import SORTING_BYTES_PER_EVENT, SORTING_BYTES_PER_RATING
from mf_mpi.data.ratings import Ratings
from mf_mpi.dsgd.rows import row_width
from mf_mpi.options import Options

# The ratings by user, and the grid. bpr adds its negatives; knn has its ratings both ways round.
# als has the log, its sums, and a held-out copy of them, each with times, and two sides.
BYTES_PER_RATING = {"als": 130, "bpr": 52, "knn": 28}
USUAL_BYTES_PER_RATING = 20
CELL_BYTES = 64
LINK_BYTES = 4096  # of an item's links, while they are sorted


def training_bytes(
    options: Options, ratings: Any, users: Any, shape: tuple[int, int], cells: Any, validated: bool
) -> Any:
    """Estimate the arrays of a rank that holds so many ratings, users and cells.

    `shape` is the number of all users and of all items.
    """
    # The rows, and the model made from them; the items also have buffers in which they travel.
    copies = 2 + 2 * (options.algorithm == "svdpp") + validated
    rows = copies * users + (copies + 1) * shape[1]
    if options.algorithm == "als":  # its own rows, a whole side, and the model
        rows, cells = 2 * users + shape[1] + max(shape), 0
        if options.link_weight:
            rows += shape[1] * LINK_BYTES // (4 * row_width(options.n_factors))
    per_rating = BYTES_PER_RATING.get(options.algorithm, USUAL_BYTES_PER_RATING)
    return (
        per_rating * ratings + 4 * row_width(max(0, options.n_factors)) * rows + CELL_BYTES * cells
    )


def balance(loads: Array) -> float:
    """Return the mean load over the largest: the share of the time that ranks spend working."""
    return float(np.mean(loads) / np.max(loads))


def plan(job: Job, pairs: Ratings, options: Options, ranks: int, validated: bool) -> dict[str, Any]:
    """Describe a run on `ranks` ranks. Repeated pairs are counted. Collective."""
    counts, items = job.comm.sum(count(pairs.user, len(pairs.user_ids))), len(pairs.item_ids)
    edges = balanced_edges(counts, items, options.blocks)
    bounds, blocks, total = rank_bounds(edges, ranks), len(edges) - 1, int(counts.sum())
    loads = np.diff(offsets(counts)[bounds])
    cells = blocks * -(-blocks // ranks)
    training = training_bytes(
        options, loads, np.diff(bounds), (len(counts), items), cells, validated
    )
    sorting = SORTING_BYTES_PER_EVENT if options.implicit else SORTING_BYTES_PER_RATING
    need = BASE_BYTES + max(training.max(), sorting * loads.max())
    return {
        "algorithm": options.algorithm,
        "ratings": total,
        "users": len(counts),
        "items": items,
        "ranks": ranks,
        "blocks": blocks,
        "idle_ranks": max(0, ranks - blocks),
        "balance": balance(loads),
        "ratings_per_rank": int(loads.max()),
        "memory_mb": float(need) / 2**20,
    }
