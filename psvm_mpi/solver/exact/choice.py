"""Choosing a round's working sets. Each rank fills an equal part of each, from its own rows.

The worst violators make the most of a step. But where many rows are free, each correction upsets
its free neighbours: a violator is then solved with its neighbourhood. Neighbourhoods that lie apart
hardly interact, so many workers can solve them at once.
"""

from typing import NamedTuple

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.keyed_random import uniform
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import Rows, allgather_rows
from psvm_mpi.solver.exact.smo import SETTLED_BY

# A larger set needs fewer rounds, but its kernel and its SMO cost more for each member.
WORKING_SET, NEIGHBOURHOOD = 1024, 1536
WHOLE_SET = 2048  # a subset this small is its own working set
SET_GAP, NEIGHBOURHOOD_GAP = 0.1, 0.03  # SMO stops at this share of the set's gap
APART, NEAR = 1e-4, 2.0**-40  # kernel values: the most between seeds, and the least to a member
SEED_FROM, SEED_POWER, OFFERS = 0.02, 4, 8  # a share of the gap; offers for each seed
POOL = 20  # times as many of the worst violators, from which the lesser ones are drawn
STRAYS = 0.03  # of a set are any free rows: each set keeps its Σβ, so they carry β between regions
SEED_STREAM, IRRATIONAL, TILE_ROWS = 8, (5**0.5 - 1) / 2, 4096


class Sets(NamedTuple):
    members: Array  # local row numbers
    homes: Array  # each member's set
    number: int  # of sets, on all ranks
    gap_share: float  # 0 to solve them to the tolerance


def whole_set(rows: int) -> Sets:
    return Sets(np.arange(rows), np.zeros(rows, int), 1, 0.0)


def worst_violators(
    comm: Comm, slopes: Array, highest: Array, free: Array, crowded: bool, turn: int
) -> Sets:
    """Take the worst in each direction, and some of the last round's `free` members. Local.

    Those stop a zigzag. Where the worst are `crowded` so closely that few of them need to move,
    half give way to lesser ones. `slopes` are `smo.slopes`, and `highest` their global maxima.
    """
    quota = -(-WORKING_SET // comm.size)
    kept = free[: quota // 2]
    slopes[:, kept] = -np.inf
    count, chosen = max(1, (quota - len(kept)) // 2), np.zeros(slopes.shape[1], bool)
    for side in (0, 1):
        rows, worst = np.flatnonzero(slopes[side] > -highest[1 - side]), count
        if crowded and len(rows) > count:
            rows, worst = _best(rows, slopes[side], POOL * count), count - count // 2
            chosen[_drawn(rows, count // 2, turn)] = True
        chosen[_best(rows, slopes[side], worst)] = True
    members = np.concatenate([np.flatnonzero(chosen), kept])
    return Sets(members, np.zeros(len(members), int), 1, SET_GAP)


def neighbourhoods(
    comm: Comm, matrix: KernelMatrix, violations: Array, free: Array, most: int, turn: int
) -> Sets:
    """Take at most `most` violators that lie apart, each with the nearest unsettled rows.

    `violations` are shares of the gap, and `free` flags rows. Collective.
    """
    seeds = _seeds(comm, matrix, violations, most, turn)
    values, quota = matrix.tile(seeds), -(-NEIGHBOURHOOD // comm.size)
    closeness = np.where(violations > -SETTLED_BY, NEAR, np.inf).astype(matrix.rows.dtype)
    nearest = np.full(len(matrix), -1, np.int16)
    matrix.threads.map(
        lambda part: _find_nearest(values(part).copy(), closeness[part], nearest[part]),
        tiles(len(matrix), TILE_ROWS),
    )
    ends = np.bincount(nearest + 1, minlength=len(seeds) + 1).cumsum()
    homes = np.full(len(matrix), -1)
    for home, cell in enumerate(np.split(np.argsort(nearest, kind="stable"), ends)[1:-1]):
        homes[_best(cell, closeness, quota)] = home

    count = int(np.ceil(STRAYS * quota * len(seeds)))
    strays = _drawn(np.flatnonzero(free & (homes < 0)), count, turn)
    homes[strays] = (comm.rank + np.arange(len(strays))) % len(seeds)
    members = np.flatnonzero(homes >= 0)
    return Sets(members, homes[members], len(seeds), NEIGHBOURHOOD_GAP)


def _seeds(comm: Comm, matrix: KernelMatrix, violations: Array, most: int, turn: int) -> Rows:
    """The worst violators crowd together, so chance has a part in their order. Collective."""
    rows = np.flatnonzero(violations > SEED_FROM)
    draws = uniform(rows * comm.size + comm.rank, SEED_STREAM, turn)
    priority = violations[rows] ** SEED_POWER / (1 - draws)
    best = _best(np.arange(len(rows)), priority, -(-OFFERS * most // comm.size))
    offers, priority = allgather_rows(comm, matrix.rows.take(rows[best]), priority[best])
    close = matrix.on(offers).values(offers)[:, : len(offers)] > APART
    seeds = _first_apart(close, np.argsort(-priority), most)
    return offers.take(comm.broadcast(seeds))  # one rank decides, so that all agree


def _drawn(rows: Array, count: int, turn: int) -> Array:
    """Evenly spaced, from another start in each turn."""
    places = np.arange(count if len(rows) else 0) + turn * IRRATIONAL % 1
    return rows[(places * len(rows) / max(1, count)).astype(int)]


def _best(rows: Array, scores: Array, count: int) -> Array:
    return rows[np.argpartition(scores[rows], -count)[-count:]] if len(rows) > count else rows


@compiled()
def _first_apart(close: Array, order: Array, most: int) -> Array:
    taken, count, blocked = np.empty(most, np.intp), 0, np.zeros(len(order), np.bool_)
    for row in order:
        if count < most and not blocked[row]:
            taken[count], count = row, count + 1
            for other in range(len(blocked)):
                blocked[other] |= close[row, other]
    return taken[:count]


@compiled()
def _find_nearest(values: Array, closeness: Array, nearest: Array) -> None:
    for seed in range(len(values)):
        for row in range(len(nearest)):
            closer = values[seed, row] > closeness[row]
            closeness[row] = values[seed, row] if closer else closeness[row]
            nearest[row] = seed if closer else nearest[row]
