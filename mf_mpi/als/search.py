"""Choosing the weights, and the number of sweeps, from held-out events.

Each automatic option in turn climbs a ladder of values, from a guess, for as long as the lists of
the held-out users improve by more than chance. The trials train narrow models, which want about
the same weights as wide ones. A trial depends on its settings alone.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.progress import Advance
from lowrank_io.storage.checkpoint import Checkpoint
from mf_mpi.als.held_out import HeldOut
from mf_mpi.als.links import item_links
from mf_mpi.als.sweeps import Problem, Solution, Sweeps
from mf_mpi.data.events import Events
from mf_mpi.data.scale import extremes
from mf_mpi.data.times import quantiles
from mf_mpi.model.event_terms import trend_of
from mf_mpi.options import Options

TRIAL_FACTORS, TRIAL_SWEEPS = 64, 3
# A gain counts if it is so many of its standard errors.
CHANCE = 0.75
# Fewer users than the first number judge nothing; than the second, only what concerns time.
FEWEST_USERS, ENOUGH_USERS = 30, 300
FEWEST_REPEATS = 30
USUAL_TRIALS = 16  # for the progress bar

# The guesses are these times the roots of the pairs' density, and of the pairs a user or item.
UNSEEN_WEIGHT, PENALTY = 0.8, 0.5
GUESSES = {
    "n_epochs": 5, "value_power": 0.0, "half_life": 0.0, "trend": 0.0, "smoothing": 2.0,
    "repeat_weight": 0.5, "link_weight": 0.0,
}  # fmt: skip
LADDERS = {
    "n_epochs": (5, 8, 12),
    "value_power": (0.0, 0.25, 0.5),
    "trend": (0.0, 0.4, 0.7, 1.0, 1.4),
    "smoothing": (0.0, 2.0),
    "link_weight": (0.0, 5.0),
    "repeat_weight": (0.0, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0),
}
# The other ladders are multiples: of the guess, and of the time that the log spans.
PENALTIES = 2.0 ** np.arange(-2, 7)
UNSEEN_WEIGHTS = 2.5 ** np.arange(-3, 4)
HALF_LIVES = (0, 1 / 2, 1 / 5, 1 / 12, 1 / 30)
TREND_HALF_LIVES = 2.0 ** np.arange(-8, -1)
FIRST_TREND_HALF_LIFE = 2.0**-5
# What the pairs' weights depend on, and what a trial's sweeps do, but for their number.
WEIGHT_SETTINGS = ("value_power", "half_life")
SWEEP_SETTINGS = (*WEIGHT_SETTINGS, "unseen_weight", "reg_all")
SETTINGS = (
    *SWEEP_SETTINGS, "n_epochs", "smoothing", "trend", "trend_half_life", "repeat_weight",
    "link_weight",
)  # fmt: skip


def choose_settings(
    job: Job, log: Events, options: Options, validation: Events | None, forecast: bool,
    checkpoint: Checkpoint,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:  # fmt: skip
    """Return a value for each of SETTINGS, and the trials. Collective.

    Without `forecast` the model is not meant for later events, and time is not made to count.
    """
    span = _span(log)
    guesses = _guesses(log.summed().positive(), span)
    free = {name for name in SETTINGS if getattr(options, name) < 0}
    if not (forecast and span):
        free -= {"half_life", "trend", "trend_half_life"}
    if len(set(extremes(job.comm, log.positive().values))) == 1:
        free -= {"value_power"}
    settings = guesses | {n: v for n in SETTINGS if (v := getattr(options, n)) >= 0}
    if not free:
        return settings, []
    with job.stage("weights", "Choosing weights") as advance:
        usual, timed = _held_out(log, validation, options.seed, forecast and span > 0)
        search = Search(job, options, settings, free, checkpoint, advance)
        search.run(usual, timed, guesses, span)
    return search.settings, search.trials


@dataclass
class Search:
    """All methods are collective."""

    job: Job
    options: Options
    settings: dict[str, Any]  # the best so far
    free: set[str]
    checkpoint: Checkpoint
    advance: Advance
    trials: list[dict[str, Any]] = field(default_factory=list)
    _scores: dict[Any, Array] = field(default_factory=dict)
    # The work of the best settings and of the latest, by what it depends on.
    _sweeps: dict[Any, Sweeps] = field(default_factory=dict)
    _solved: tuple[Any, Solution] | None = None

    def run(
        self, usual: HeldOut | None, timed: HeldOut | None, guesses: dict[str, Any], span: float
    ) -> None:
        sweeps = self.settings["n_epochs"]
        self.settings["n_epochs"] = min(sweeps, TRIAL_SWEEPS)
        self._climb(timed, "trend", LADDERS["trend"])
        self._choose_penalty(usual, guesses["reg_all"] * PENALTIES)
        self._climb(usual, "unseen_weight", guesses["unseen_weight"] * UNSEEN_WEIGHTS)
        self._climb(usual, "value_power", LADDERS["value_power"])
        self._climb(timed, "half_life", span * np.array(HALF_LIVES))
        self._climb(usual, "smoothing", LADDERS["smoothing"])
        if self.settings["trend"]:
            self._climb(timed, "trend_half_life", span * TREND_HALF_LIVES)
            self._climb(timed, "trend", LADDERS["trend"])
        if usual and usual.repeats >= FEWEST_REPEATS:
            self._climb(usual, "repeat_weight", LADDERS["repeat_weight"])
        self.settings["n_epochs"] = sweeps
        self._climb(usual, "n_epochs", LADDERS["n_epochs"])
        self._climb(usual, "link_weight", LADDERS["link_weight"])

    def _climb(
        self, held: HeldOut | None, name: str, ladder: Sequence[float] | Array,
        chance: float = CHANCE,
    ) -> None:  # fmt: skip
        if held is None or name not in self.free:
            return
        rungs = [_rounded(value) for value in ladder]

        def score(rung: int) -> Array:
            return self._score(held, name, self.settings | {name: rungs[rung]})

        best = first = rungs.index(self.settings[name])
        for step in (-1, 1):
            while best + step in range(len(rungs)):
                if not _improves(score(best), score(best + step), chance):
                    break
                best += step
                self.settings[name] = rungs[best]
            if best != first:
                break

    def _choose_penalty(self, held: HeldOut | None, ladder: Array) -> None:
        """The penalty matters most, and more to a wide model than to the trials.

        So any gain counts, and the choice is the top of a parabola through the best three rungs.
        """
        self._climb(held, "reg_all", ladder, chance=0)
        rungs, best = [_rounded(value) for value in ladder], self.settings["reg_all"]
        if held and "reg_all" in self.free and best in rungs[1:-1]:
            around = rungs[rungs.index(best) - 1 :][:3]
            below, top, above = (
                self._score(held, "reg_all", self.settings | {"reg_all": rung}).sum()
                for rung in around
            )
            if top > max(below, above):
                shift = (above - below) / (4 * top - 2 * (above + below))
                self.settings["reg_all"] = _rounded(best * (rungs[1] / rungs[0]) ** shift)

    def _score(self, held: HeldOut, name: str, settings: dict[str, Any]) -> Array:
        """Return each held-out user's NDCG."""
        with_seen = name == "repeat_weight"
        key = id(held), with_seen, *settings.values()
        if key not in self._scores:
            done = self.checkpoint.once(
                f"trial-{len(self.trials)}",
                lambda _: {"ndcg": self._try(held, settings, with_seen)},
            )
            self._scores[key] = done["ndcg"]
            ndcg = float(done["ndcg"].sum() / max(1, len(done["ndcg"])))
            self.trials.append({"varied": name} | settings | {"ndcg": ndcg})
            share = len(self.trials) / max(USUAL_TRIALS, len(self.trials) + 2)
            self.advance(share, f"{name} {settings[name]:g}, held-out NDCG {ndcg:.4f}")
        return self._scores[key]

    def _try(self, held: HeldOut, settings: dict[str, Any], with_seen: bool) -> Array:
        width = min(self.options.n_factors, TRIAL_FACTORS)
        options = dataclasses.replace(self.options, n_factors=width, **settings)
        key, best = ((id(held), *(s[n] for n in SWEEP_SETTINGS)) for s in (settings, self.settings))
        sweeps = self._sweeps.get(key)
        if sweeps is None or len(sweeps.losses) > options.n_epochs:
            sweeps = Sweeps.start(self.job, self._problem(held, options), options)
        finished = key, options.n_epochs, options.smoothing
        if self._solved is None or self._solved[0] != finished:
            sweeps = sweeps.copy(options)
            while len(sweeps.losses) < options.n_epochs:
                sweeps.sweep()
            self._sweeps = {k: v for k, v in self._sweeps.items() if k == best} | {key: sweeps}
            self._solved = finished, sweeps.copy(options).finish()
        problem = sweeps.problem
        trend, _ = trend_of(problem.pairs, problem.weighting, options)
        repeat_weight = options.repeat_weight if with_seen else None
        weight = options.link_weight
        links = item_links(self.job, problem, weight * trend) if weight else None
        return held.ndcg(self.job, problem, self._solved[1], trend, repeat_weight, links)

    def _problem(self, held: HeldOut, options: Options) -> Problem:
        """Lay the pairs out again only if their weights change."""
        for sweeps in self._sweeps.values():
            same = all(getattr(sweeps.options, n) == getattr(options, n) for n in WEIGHT_SETTINGS)
            if same and sweeps.problem.pairs is held.training:
                return sweeps.problem
        return Problem(self.job, held.training, options)


def _held_out(
    log: Events, validation: Events | None, seed: int, timed: bool
) -> tuple[HeldOut | None, HeldOut | None]:
    """Return the events that judge most settings, and those that judge the ones about time."""
    if validation is not None:
        given = HeldOut.given(log, validation, seed)
        return given, given
    latest = HeldOut.latest(log, seed) if timed else None
    if latest and len(latest.users) >= ENOUGH_USERS:
        return latest, latest
    usual, latest = (
        held if held and len(held.users) >= FEWEST_USERS else None
        for held in (HeldOut.at_random(log, seed), latest)
    )
    return usual, latest


def _guesses(pairs: Events, span: float) -> dict[str, Any]:
    users = pairs.comm.sum(int(np.count_nonzero(pairs.user_counts())))
    counts = pairs.item_counts()
    cells, total = users * int(np.count_nonzero(counts)), int(counts.sum())
    from_data = {
        "unseen_weight": _rounded(UNSEEN_WEIGHT * math.sqrt(total / cells)),
        "reg_all": _rounded(PENALTY * math.sqrt(total / math.sqrt(cells))),
        "trend_half_life": _rounded(span * FIRST_TREND_HALF_LIFE),
    }
    return {name: (GUESSES | from_data)[name] for name in SETTINGS}


def _span(log: Events) -> float:
    """Return the days that the log covers, but for its ends; 0 if it has no times."""
    if log.times is None:
        return 0.0
    return float(np.nan_to_num(np.ptp(quantiles(log.comm, log.times, [0.01, 0.99]))))


def _improves(before: Array, after: Array, chance: float) -> bool:
    gains = after - before
    return len(gains) > 0 and gains.mean() > chance * gains.std() / math.sqrt(len(gains))


def _rounded(value: float) -> float:
    """So that the summary prints what reproduces the model."""
    return value if isinstance(value, int) else float(f"{value:.3g}")
