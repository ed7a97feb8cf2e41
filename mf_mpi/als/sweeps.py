"""Weighted ALS (Hu, Koren and Volinsky 2008, in the form of Rendle et al. 2021). It minimises

    Σ_seen w (1 − p·q)² + a Σ_all (p·q)² + λ (‖P‖² + ‖Q‖²)

for the users' factors P with the items' Q fixed, and then the reverse. A user's row solves

    (a QᵀQ + λ I + Σ w q qᵀ) p = Σ w q

Both sides are first turned into the eigenbasis of QᵀQ, which changes no p·q. The first two terms
are then a diagonal D, which costs nothing to apply and is most of its own preconditioner.

A rank owns blocks of users and blocks of items. The blocks follow from the data alone, and all work
is done block by block, so no rank count changes a bit.
Communication, for a half-sweep: one k × k allreduce and broadcast, and an allgather in `_whole`.
"""

from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from mf_mpi.als import loops
from mf_mpi.data.by_user import History, automatic_blocks, balanced_edges, by_user
from mf_mpi.data.events import Events
from mf_mpi.data.weights import Weighting
from mf_mpi.options import Options
from mf_mpi.streams import Stream

# Conjugate gradient steps a row. The last solve is not followed by another that would mend it.
STEPS, LAST_STEPS = 2, 3
# Turning a row costs about as much as so many of its entries.
ROW_COST = 16
FIRST_LENGTH = 0.1
# The blocks' Gram matrices are added as integers, with room for the most blocks.
GRAM_BITS = 49


class Problem:
    """The pairs' weights, by user and by item."""

    def __init__(self, job: Job, pairs: Events, options: Options) -> None:
        """`pairs` are summed and positive. Collective."""
        self.pairs = pairs
        self.weighting, weights = Weighting.measure(pairs, options)
        self.user_counts = job.comm.concatenate(pairs.user_counts())
        self.item_counts = pairs.item_counts()
        user_edges = edges_of(self.user_counts, pairs.item_count, options.blocks)
        item_edges = edges_of(self.item_counts, pairs.user_count, options.blocks)
        rows = pairs.user_of_each(), pairs.items, weights
        self.by_user = by_user(job, *rows, (pairs.user_count, pairs.item_count), user_edges)
        self.by_item = self.by_user.transposed(job, item_edges)


def edges_of(counts: Array, others: int, blocks: int) -> Array:
    """Cut one side into blocks of equal work; −1 blocks is automatic."""
    if blocks < 0:
        blocks = automatic_blocks(int(counts.sum()), len(counts), max(others, len(counts)))
    return balanced_edges(Comm(), counts + ROW_COST, 2 * len(counts), blocks)


@dataclass
class Solution:
    """In the eigenbasis of the items' Gram matrix."""

    users: Array  # this rank's, as in `Problem.by_user`
    items: Array  # all
    diagonal: Array  # D


@dataclass
class Sweeps:
    """All methods are collective."""

    job: Job
    problem: Problem
    options: Options
    users: Array  # this rank's rows
    items: Array
    losses: list[float]  # after each sweep, over the number of pairs

    @classmethod
    def start(cls, job: Job, problem: Problem, options: Options) -> Sweeps:
        side, width = problem.by_item, options.n_factors
        users = np.zeros((len(problem.by_user.starts) - 1, width), np.float32)
        items = np.empty((len(side.starts) - 1, width), np.float32)
        for block, rows in enumerate(side.block_users(), job.comm.block(side.blocks).start):
            rng = np.random.default_rng([options.seed, Stream.ITEM_START, block])
            rng.random(dtype=np.float32, out=items[rows])
        items -= 0.5
        items *= np.float32(FIRST_LENGTH * (12 / width) ** 0.5) * (side.user_counts() > 0)[:, None]
        return cls(job, problem, options, users, items, [])

    def copy(self, options: Options) -> Sweeps:
        rows = self.users.copy(), self.items.copy()
        return Sweeps(self.job, self.problem, options, *rows, list(self.losses))

    def sweep(self) -> None:
        problem = self.problem
        self._solve(self.users, problem.by_user, self.items, problem.by_item, STEPS)
        *_, loss = self._solve(self.items, problem.by_item, self.users, problem.by_user, STEPS)
        self.losses.append(loss / int(problem.item_counts.sum()))

    def finish(self) -> Solution:
        """Smooth the items, and fit the users to them, as a basket will be. Overwrites the rows."""
        problem = self.problem
        if self.options.smoothing:
            self._smooth()
        items, diagonal, _ = self._solve(
            self.users, problem.by_user, self.items, problem.by_item, LAST_STEPS
        )
        return Solution(self.users, items, diagonal)

    def _smooth(self) -> None:
        """q ← q + smoothing · Σ p / √(n_user n_item), over the item's users (as in LightGCN)."""
        problem, side, users = self.problem, self.problem.by_item, self._whole(self.users)
        counts = problem.item_counts[side.user_of_each()] * problem.user_counts[side.items]
        weights = (self.options.smoothing / np.sqrt(counts)).astype(np.float32)

        def add(rows: slice) -> None:
            starts = side.starts[rows.start : rows.stop + 1]
            loops.add_neighbours(self.items[rows], users, starts, side.items, weights)

        self.job.threads.map(add, side.block_users())

    def _solve(
        self, moving: Array, side: History, fixed: Array, fixed_side: History, steps: int
    ) -> tuple[Array, Array, float]:
        """Return the whole fixed side as it was turned, D, and the loss."""
        threads, options = self.job.threads, self.options
        squares, basis = self._eigenbasis(fixed, fixed_side)
        diagonal = (options.unseen_weight * squares + options.reg_all).astype(np.float32)
        spread = (squares / fixed_side.user_count).astype(np.float32)

        def turn(rows: slice) -> None:
            fixed[rows] = fixed[rows] @ basis

        def solve(rows: slice) -> float:
            turned, starts = moving[rows] @ basis, side.starts[rows.start : rows.stop + 1]
            loss = loops.solve_rows(
                turned, whole, starts, side.items, side.values, diagonal, spread, steps
            )
            moving[rows] = turned
            return loss

        threads.map(turn, fixed_side.block_users())
        whole = self._whole(fixed)
        loss = side.sum_blocks(np.array(threads.map(solve, side.block_users())))
        return whole, diagonal, float(loss + options.reg_all * squares.sum())

    def _eigenbasis(self, rows: Array, side: History) -> tuple[Array, Array]:
        """Return the eigenvalues and eigenvectors of the Gram matrix of all ranks' rows."""
        comm, width = self.job.comm, rows.shape[1]
        grams = self.job.threads.map(lambda part: rows[part].T @ rows[part], side.block_users())
        largest = comm.max(max((float(gram.diagonal().max()) for gram in grams), default=0.0))
        unit, total = np.float64(largest or 1) / 2**GRAM_BITS, np.zeros((width, width), np.int64)
        for gram in grams:
            total += (gram / unit).astype(np.int64)
        total = comm.sum(total)
        # Another type of processor could choose other signs, so one rank decides.
        squares, basis = comm.on_root(lambda: tuple(np.linalg.eigh(total * unit)))
        return squares.clip(0), basis.astype(np.float32)

    def _whole(self, rows: Array) -> Array:
        """The one place where a rank receives all of a side's factors."""
        return self.job.comm.concatenate(rows)
