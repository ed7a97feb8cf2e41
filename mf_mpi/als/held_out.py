"""Events that are kept from training, to judge settings by."""

from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.keyed_random import uniform
from mf_mpi.als.sweeps import Problem, Solution
from mf_mpi.data.events import Events
from mf_mpi.data.times import quantiles
from mf_mpi.model.event_terms import linked_to
from mf_mpi.model.list_scores import judge
from mf_mpi.model.top_k import TILE_ROWS, Seen, Top, top_of_product
from mf_mpi.streams import Stream

# Every rank holds the events of about so many users. More judge more steadily, and take longer.
USERS = 2500
RANDOM_SHARE = 0.2  # of those users' events
LATEST_SHARE = 0.1  # of all events
LENGTH = 20  # of the lists


@dataclass
class HeldOut:
    training: Events  # summed and positive, and spread over the ranks
    users: Array  # the codes of those who judge
    past: Events  # their training pairs, a row for each, on every rank
    future: Events  # their held-out pairs, likewise

    @classmethod
    def at_random(cls, log: Events, seed: int) -> HeldOut:
        """Collective."""
        active = log.user_counts() > 1
        drawn = _draw(log, active, seed)
        first, _ = log.comm.span(len(log.items))
        chances = uniform(np.arange(first, first + len(log.items)), seed, Stream.HELD_EVENTS)
        held = drawn.repeat(log.user_counts()) & (chances < RANDOM_SHARE) & (log.values > 0)
        return cls.given(log.select(~held), log.select(held), seed)

    @classmethod
    def latest(cls, log: Events, seed: int) -> HeldOut:
        """Collective."""
        assert log.times is not None
        held = log.times >= quantiles(log.comm, log.times, [1 - LATEST_SHARE])[0]
        return cls.given(log.select(~held), log.select(held), seed)

    @classmethod
    def given(cls, training: Events, held: Events, seed: int) -> HeldOut:
        """The two logs have the same users and items. Collective."""
        training, held = training.summed().positive(), held.summed().positive()
        drawn = _draw(training, (training.user_counts() > 0) & (held.user_counts() > 0), seed)
        rows = np.flatnonzero(drawn)
        users = training.comm.concatenate(rows + training.users.start)
        return cls(training, users, _gathered(training, rows), _gathered(held, rows))

    @property
    def repeats(self) -> int:
        """How many held-out pairs are training pairs too."""
        return int(self.future.among(self.past).sum())

    def ndcg(
        self, job: Job, problem: Problem, solution: Solution, trend: Array,
        repeat_weight: float | None, links: Top | None,
    ) -> Array:  # fmt: skip
        """Judge each user's list: of new items, or with a weight of all items. Collective."""
        comm, past, future, bonus = job.comm, self.past, self.future, None
        if repeat_weight is None:
            future = future.select(~future.among(past))
        else:
            bonus = repeat_weight * problem.weighting.events(past)
        own = problem.by_user.users
        mine = self.users[(self.users >= own.start) & (self.users < own.stop)]
        factors = comm.concatenate(solution.users[mine - own.start])
        # Whole tiles, since BLAS may round a row otherwise in another place.
        tiles = comm.block(-(-len(factors) // TILE_ROWS))
        rows = slice(tiles.start * TILE_ROWS, tiles.stop * TILE_ROWS)
        seen = Seen(past.starts[:-1][rows], past.starts[1:][rows], past.items, bonus)
        items = solution.items * trend[:, None]
        bias = np.where(problem.item_counts, np.float32(0), -np.inf)
        linked = linked_to(links, problem.weighting, past, np.arange(len(factors))[rows])
        lists = top_of_product(
            job.threads, factors[rows], items, bias, seen, LENGTH, linked
        ).columns
        judged = future.user_counts() > 0
        return judge(comm.concatenate(lists)[judged], future, LENGTH)["ndcg"]


def _draw(log: Events, eligible: Array, seed: int) -> Array:
    """Draw about USERS of the eligible users. Collective."""
    chances = uniform(np.arange(log.users.start, log.users.stop), seed, Stream.HELD_USERS)
    return eligible & (chances * log.comm.sum(int(eligible.sum())) < USERS)


def _gathered(pairs: Events, rows: Array) -> Events:
    """Give every rank the entries of some local users of each. Collective."""
    places, starts = pairs.places_of(rows)
    return pairs.with_entries(lambda entries: entries[places], starts=starts).gathered()
