"""Training ALS on a log of events, and continuing it when more arrive."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.routing import redistribute
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Shard, Tree, read_rows
from mf_mpi.als.links import item_links
from mf_mpi.als.search import TRIAL_FACTORS, choose_settings
from mf_mpi.als.sweeps import Problem, Sweeps
from mf_mpi.data.events import Events
from mf_mpi.model.event_terms import EventTerms, trend_of
from mf_mpi.model.factors import Factors
from mf_mpi.options import Options
from mf_mpi.training.dry_run import balance


@dataclass
class Fit:
    options: Options  # none is left automatic
    factors: Factors
    terms: EventTerms
    figures: dict[str, Any]


@dataclass
class EventTrainer:
    """Trains on one log any number of times. Collective."""

    log: Events
    pairs: Events  # the same, summed
    validation: Events | None
    forecast: bool  # see choose_settings
    # The latest search, and what it depended on: `tune` often varies only what it does not.
    _search: tuple[Any, Tree] = field(default_factory=lambda: (None, {}))

    def train(self, job: Job, options: Options, checkpoint: Checkpoint) -> Fit:
        if self.log.times is None and max(options.half_life, options.trend) > 0:
            raise InputError("--half-life and --trend need a column of times. Name it with --time.")
        pairs = _learnable(self.pairs)
        # Given links play no part in the search, so `tune` can vary them after one.
        links = {"link_weight": options.link_weight} if options.link_weight > 0 else {}
        searched = dataclasses.replace(options, link_weight=min(0.0, options.link_weight))
        chosen = self._choose(job, searched, checkpoint)
        options = dataclasses.replace(options, **chosen["settings"] | links)
        with job.stage("partition"):
            problem = Problem(job, pairs, options)
        warn_of_idle_ranks(job, max(problem.by_user.blocks, problem.by_item.blocks))
        with job.stage("descent", "Training") as advance:
            sweeps = Sweeps.start(job, problem, options)
            if checkpoint.saved(lambda state: _restore(sweeps, state)):
                job.progress.note(f"Resuming after epoch {len(sweeps.losses)}")
            while (done := len(sweeps.losses)) < options.n_epochs:
                checkpoint.offer(lambda: _state(sweeps))
                sweeps.sweep()
                status = f"epoch {done + 1}, loss {sweeps.losses[-1]:.4g}"
                advance((done + 1) / (options.n_epochs + 0.5), status)
            factors, terms = _finished(sweeps, self.pairs)
        side = problem.by_user
        return Fit(options, factors, terms, {
            "epochs": options.n_epochs,
            "kept_epoch": options.n_epochs,
            "blocks": side.blocks,
            "balance": balance(job.comm.stack(np.int64(len(side.items)))),
            "loss": "loss",
            "curve": [
                {"epoch": epoch, "training": loss, "held_out": None}
                for epoch, loss in enumerate(sweeps.losses, 1)
            ],
            "weight_trials": chosen["trials"],
        })  # fmt: skip

    def _choose(self, job: Job, options: Options, checkpoint: Checkpoint) -> Tree:
        def search(part: Checkpoint) -> Tree:
            found = choose_settings(job, self.log, options, self.validation, self.forecast, part)
            return dict(zip(("settings", "trials"), found, strict=True))

        key = options.applicable() | {"n_factors": min(options.n_factors, TRIAL_FACTORS)}
        if key != self._search[0]:
            self._search = key, checkpoint.once("weights", search)
        return self._search[1]


def continued(
    job: Job, pairs: Events, options: Options, factors: Factors, trend: Array
) -> tuple[Factors, EventTerms]:
    """Sweep once more, from `factors`, which have zeros for new ids. Collective."""
    problem = Problem(job, _learnable(pairs), options)
    users = redistribute(job.comm, factors.user_factors, problem.by_user.bounds)
    side = problem.by_item
    items = redistribute(job.comm, factors.item_factors, side.bounds) / trend[side.users, None]
    sweeps = Sweeps(job, problem, options, users, items, [])
    sweeps.sweep()
    return _finished(sweeps, pairs)


def warn_of_idle_ranks(job: Job, blocks: int) -> None:
    if job.comm.size > blocks:
        job.progress.warn(
            f"The grid has {blocks} blocks a side, so {job.comm.size - blocks} of "
            f"{job.comm.size} ranks are idle. Use fewer ranks, or raise --blocks."
        )


def _learnable(pairs: Events) -> Events:
    pairs = pairs.positive()
    if not pairs.comm.any(len(pairs.items) > 0):
        raise InputError("als needs pairs with no value, or values that sum to over 0; none has.")
    return pairs


def _finished(sweeps: Sweeps, pairs: Events) -> tuple[Factors, EventTerms]:
    """Return factors whose users are spread as in `pairs`."""
    problem, solution = sweeps.problem, sweeps.finish()
    trend, popularity = trend_of(problem.pairs, problem.weighting, sweeps.options)
    users = redistribute(pairs.comm, solution.users, pairs.bounds)
    own = pairs.comm.block(len(trend))
    items = solution.items[own] * trend[own, None]
    user_bias, item_bias = (np.zeros(len(rows), np.float32) for rows in (users, items))
    factors = Factors(0.0, users, user_bias, items, item_bias)
    terms = EventTerms(problem.weighting, solution.diagonal, trend, popularity)
    if weight := sweeps.options.link_weight:
        terms.links = item_links(sweeps.job, problem, weight * trend)
    return factors, terms


def _state(sweeps: Sweeps) -> Tree:
    return {"users": Shard(sweeps.users), "items": Shard(sweeps.items), "losses": sweeps.losses}


def _restore(sweeps: Sweeps, state: Tree) -> bool:
    """Local."""
    sweeps.users = read_rows(state["users"], sweeps.problem.by_user.users)
    sweeps.items = read_rows(state["items"], sweeps.problem.by_item.users)
    sweeps.losses = state["losses"]
    return True
