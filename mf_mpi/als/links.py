"""Each item's strongest links to others, which tell rare items apart where factors cannot.

    link(j, i) = Σ 1 / (n_user √(n_i n_j))      over the users who have both

It is the linear filter of GF-CF (Shen et al. 2021), cut to a few entries an item. The sums are of
integers, so no rank count changes them.
Communication, for each batch of items: an all-to-all of sparse rows, and an allgather of the best.
"""

import numpy as np

from lowrank_io import csr
from lowrank_io.arrays import Array, block, tiles
from lowrank_io.job import Job
from mf_mpi.als.sweeps import Problem
from mf_mpi.model.top_k import Top, top_of_rows

LINKS = 128
# A user costs the square of their pairs, and counts for less the more they have.
MOST_PAIRS = 1000
UNIT = 2**24
SUMS_AT_ONCE = 2**25
MEMORY_PER_SUM = 256  # a fifth of it is used, if every item has a link to every other


def item_links(job: Job, problem: Problem, factors: Array) -> Top:
    """Return each item's links, in the order of their targets. Collective.

    The links to item i are multiplied by factors[i].
    """
    comm, side, counts = job.comm, problem.by_user, problem.by_user.user_counts()
    side = side.select((counts <= MOST_PAIRS).repeat(counts))
    shares = (UNIT // counts.clip(1)).repeat(side.user_counts())
    by_user = csr.matrix(shares, side.items, side.starts, side.item_count)
    by_item = by_user.sign().T.tocsr()
    roots, length = np.sqrt(problem.item_counts.clip(1)), min(LINKS, side.item_count)
    links = Top.empty(side.item_count, length)
    sums_at_once = min(SUMS_AT_ONCE, job.memory // MEMORY_PER_SUM)
    for batch in tiles(side.item_count, max(comm.size, sums_at_once // side.item_count)):
        partial, size = by_item[batch] @ by_user, batch.stop - batch.start
        parts = comm.alltoall([partial[block(size, comm.size, r)] for r in range(comm.size)])
        sums, own = sum(parts[1:], parts[0]), np.arange(batch.start, batch.stop)[comm.block(size)]
        sources, targets = own.repeat(np.diff(sums.indptr)), sums.indices
        strengths = sums.data / (UNIT * roots[sources] * roots[targets]) * (sources != targets)
        best = top_of_rows(sums.indptr, targets, strengths.astype(np.float32), length)
        links.columns[batch] = comm.concatenate(best.columns)
        links.scores[batch] = comm.concatenate(best.scores)
    scores = np.where(links.columns < 0, 0, links.scores * factors[links.columns])
    order = links.columns.argsort(axis=1, kind="stable")
    return Top(np.take_along_axis(links.columns, order, 1), np.take_along_axis(scores, order, 1))
