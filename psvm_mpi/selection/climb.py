"""The search of `tune` with no grid: a climb over C, gamma and class weights, on growing samples.

The first sample gets a coarse grid. From the best trial the search steps to a better neighbour for
as long as there is one, and then goes on from there with four times the rows. So poor trials cost
little, and only the best one's neighbours see all rows.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lowrank_io.app import search
from lowrank_io.app.summary import Figures
from psvm_mpi.data.target import rounded

GROWTH, LEAST_ROWS = 4, 1500
FIRST_COSTS, FIRST_GAMMAS = (-2, 0, 2, 4), (-2, 0, 2)  # 0.1 to 100, and a quarter to four
COSTS, GAMMAS = range(-6, 11), range(-10, 13)  # the steps that a climb may reach
# A smaller gain is not worth the next trials. It is absolute, or a share of an error.
LEAST_GAIN = 3e-4
# Class weights must gain this much: for next to nothing in AUC, they can cost points of accuracy.
BALANCING_GAIN = 2.5e-3
KEPT = 2  # trials that go on to the next sample, unless that is the last


class Point(NamedTuple):
    balanced: bool
    gamma: int  # doublings of the automatic one
    cost: int  # steps of 1, 3, 10, 30 from the automatic C


# Scores batches of trials, which differ within a batch only in C, on about so many rows.
type Scoring = Callable[[list[list[search.Trial]], int], list[list[Figures]]]


@dataclass
class Lattice:
    """The automatic values, or None for an option that is not to vary. Local."""

    cost: float | None
    gamma: float | None
    uneven: bool  # so that balanced class weights are tried

    def trial(self, point: Point) -> search.Trial:
        trial: search.Trial = {}
        if self.cost:
            factor = (1, 3)[point.cost % 2] * 10.0 ** (point.cost // 2)
            trial["hyper_param"] = rounded(self.cost * factor)
        if self.gamma:
            trial["gamma"] = float(f"{self.gamma * 2.0**point.gamma:.4g}")
        return trial | (
            {"class_weight": "balanced" if point.balanced else None} if self.uneven else {}
        )

    def first(self) -> list[Point]:
        gammas, costs = FIRST_GAMMAS if self.gamma else [0], FIRST_COSTS if self.cost else [0]
        return [Point(False, gamma, cost) for gamma in gammas for cost in costs]

    def around(self, point: Point, widely: bool) -> list[Point]:
        """`widely` adds the other class weights, and the ridge where C and gamma trade off."""
        steps = [(0, -1), (0, 1), (-1, 0), (1, 0), *[(-1, 1), (1, -1)] * widely]
        near = [
            Point(point.balanced, point.gamma + g, point.cost + c)
            for g, c in steps
            if (self.gamma or not g) and (self.cost or not c)
        ]
        near += [point._replace(balanced=not point.balanced)] * (widely and self.uneven)
        return [p for p in near if p.cost in COSTS and p.gamma in GAMMAS]


@dataclass
class Climb:
    """The trials on one sample. Collective."""

    lattice: Lattice
    scoring: Scoring
    metric: str
    rows: int
    scores: dict[Point, list[Figures]] = field(default_factory=dict)

    def run(self, starts: list[Point], widely: bool) -> None:
        """Go on from the first of `starts` until no trial is clearly better."""
        centre = starts[0]
        while True:
            self.attempt([*starts, *self.lattice.around(centre, widely)])
            best = self.ranked()[0]
            if self._merit(best) <= self._merit(centre) + LEAST_GAIN:
                return
            centre = best

    def ranked(self) -> list[Point]:
        return sorted(self.scores, key=self._merit, reverse=True)

    def record(self, point: Point) -> Figures:
        return {"rows": self.rows} | self.lattice.trial(point) | {self.metric: self._mean(point)}

    def _mean(self, point: Point) -> float:
        return search.mean_figures(self.scores[point])[self.metric]

    def _merit(self, point: Point) -> float:
        score = self._mean(point)
        if self.metric in search.LOWER_IS_BETTER:
            score = -math.log(score + 1e-300)
        return -math.inf if math.isnan(score) else score - BALANCING_GAIN * point.balanced

    def attempt(self, points: Iterable[Point]) -> None:
        if new := sorted(set(points) - self.scores.keys()):
            runs = itertools.groupby(new, lambda point: point[:2])
            batches = [[self.lattice.trial(point) for point in run] for _, run in runs]
            self.scores |= zip(new, self.scoring(batches, self.rows), strict=True)


def climb(
    lattice: Lattice, scoring: Scoring, metric: str, rows: int
) -> tuple[search.Trial, Figures]:
    """Return the best trial on all `rows`, and the search's summary. Collective."""
    samples = 1 + max(0, int(math.log(rows / LEAST_ROWS, GROWTH)))
    starts, trials = list[Point](), list[Figures]()
    for size in np.ceil(rows / GROWTH ** np.arange(samples)[::-1]).astype(int).tolist():
        stage = Climb(lattice, scoring, metric, size)
        if not starts:
            stage.attempt(lattice.first())
            stage.run(stage.ranked(), widely=True)
        elif size < rows:
            stage.run(starts, widely=True)
        else:
            stage.run(starts[:1], widely=False)
        trials += [stage.record(point) for point in sorted(stage.scores)]
        starts = stage.ranked()[:KEPT]
    best, tuning = search.choose([lattice.trial(starts[0])], [stage.scores[starts[0]]], metric)
    return best, tuning | {"best": stage.record(starts[0]), "trials": trials}
