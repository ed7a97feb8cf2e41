"""The unit and origin in which the solver sees a regression's target."""

from dataclasses import dataclass

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.features import LARGEST
from psvm_mpi.data.moments import column_moments
from psvm_mpi.data.wild_cells import tame_moments


@dataclass(frozen=True)
class TargetScale:
    """The same on all ranks. Wild values count towards neither figure."""

    centre: float = 0.0
    spread: float = 1.0
    constant: bool = False

    @classmethod
    def of(cls, examples: Examples) -> TargetScale:
        """Collective."""
        comm, y, weights = examples.frame.comm, examples.y[:, None].copy(), examples.weights
        moments = column_moments(comm, y, weights)
        if max(-moments.low[0], moments.high[0]) > LARGEST:
            raise InputError(f"Column {examples.label!r} holds a value that is too large.")
        moments = tame_moments(comm, y, weights, moments)
        if not moments.deviation[0]:
            return cls(float(moments.low[0]), constant=True)
        return cls(float(moments.mean[0]), rounded(moments.deviation[0]))

    def standardized(self, y: Array) -> Array:
        return (y - self.centre) / self.spread


def rounded(value: float) -> float:
    """Keep so few digits that the rank count cannot show in them, and they can be typed again."""
    return float(f"{value:.6g}")
