"""Nested samples of a problem's rows, the same on any number of ranks."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.keyed_random import uniform
from psvm_mpi.solver.plan import Instance

RARE_CLASS_SHARE = 0.25  # of a sample, if the class has the rows
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 50_000
SMALLEST_CLASS = 20  # a smaller one cannot spare a row
SAMPLE_STREAM, HELD_OUT_STREAM, GRAM_STREAM = 1, 2, 6


class Sampler:
    def __init__(self, instance: Instance) -> None:
        """Collective; the methods are local."""
        self._ids, self._seed = instance.ids, instance.plan.options.seed
        self._classes = (instance.problem.upper > 0).view(np.uint8)
        self._sizes = instance.job.comm.sum(np.bincount(self._classes, minlength=2))
        self._draws = uniform(self._ids, self._seed, SAMPLE_STREAM).astype(np.float32)

    def draw(self, rows: float) -> tuple[Array, Array]:
        """Return the local rows of a sample of about that size, and the chance that each had."""
        shares = np.maximum(1 / self._sizes.sum(), RARE_CLASS_SHARE / np.maximum(1, self._sizes))
        chances = np.minimum(1, rows * shares)
        index = np.flatnonzero(self._draws <= chances.max())
        index = index[self._draws[index] <= chances[self._classes[index]]]
        return index, chances[self._classes[index]]

    def held_out(self) -> Array:
        """Return whether each local row is held out."""
        share = min(HELD_OUT_SHARE, MOST_HELD_OUT / self._sizes.sum())
        spare = self._sizes >= SMALLEST_CLASS
        return (uniform(self._ids, self._seed, HELD_OUT_STREAM) < share) & spare[self._classes]
