"""The answer to a dual problem, or to those of many pairs of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.hdf5 import Tree
from lowrank_io.table.distinct import number_keys
from psvm_mpi.solver.low_rank.icf import Basis

TERM = np.dtype(
    [("id", np.int64), ("coefficient", float), ("problem", np.int32), ("bounded", bool)]
)
BIAS = np.dtype([("value", float), ("problem", np.int32)])


@dataclass
class LowRankSolution:
    """What stages 1 and 2 give. Its `errors` and `beta` are those of the local rows."""

    basis: Basis
    z: Array  # (bias, w)
    errors: Array  # target − f
    beta: Array
    complete: bool  # more pivots would add nothing
    figures: dict[str, Any]
    residual_diagonal: Array | float = 0.0  # of K − HHᵀ; known where H is stored


@dataclass
class Solution:
    """The same on all ranks."""

    terms: Array  # a TERM for each row with a coefficient
    biases: Array  # a BIAS for each problem, in any order
    figures: dict[str, Any]  # how each stage went, in the hardest problem

    @classmethod
    def gather(
        cls,
        comm: Comm,
        ids: Array,
        coefficients: Array,
        bounded: Array,
        bias: float,
        figures: dict[str, Any],
    ) -> Solution:
        """Collect the local rows' coefficients in one problem. Collective."""
        used = np.flatnonzero(coefficients)
        terms = np.zeros(len(used), TERM)
        terms["id"], terms["coefficient"] = ids[used], coefficients[used]
        terms["bounded"] = bounded[used]
        return cls(comm.concatenate(terms), np.array([(bias, 0)], BIAS), figures)

    @classmethod
    def joined(cls, parts: Sequence[Solution]) -> Solution:
        figures = [part.figures for part in parts]
        hardest = max(figures, key=lambda f: (not f["exact"], f["svs_count"]))
        return cls(
            np.concatenate([part.terms for part in parts]),
            np.concatenate([part.biases for part in parts]),
            hardest | {name: all(f[name] for f in figures) for name in ("exact", "converged")},
        )

    def summary(self) -> dict[str, Any]:
        """Return the figures, with a row counted once however many problems it supports."""
        if len(self.biases) == 1:
            return self.figures
        codes, firsts = number_keys(self.terms["id"])
        return self.figures | {
            "problems": len(self.biases),
            "svs_count": len(firsts),
            "bsv_count": int(np.count_nonzero(np.bincount(codes, self.terms["bounded"]))),
        }


def pack(solutions: Sequence[Solution]) -> Tree:
    return {str(k): vars(s) | {"figures": [s.figures]} for k, s in enumerate(solutions)}


def unpack(tree: Tree) -> list[Solution]:
    parts = (tree[str(k)] for k in range(len(tree)))
    return [Solution(part["terms"], part["biases"], *part["figures"]) for part in parts]


def without_factor(route: str, trace: float) -> dict[str, Any]:
    """Return the figures of stages 1 and 2 where they do not run."""
    ipm = "rows iterations svs_count bsv_count surrogate_gap primal_residual dual_residual"
    return {
        "route": route,
        "icf": {"rank": 0, "residual_trace": trace, "first_pivots": [], "history": []},
        "ipm": dict.fromkeys(ipm.split(), 0) | {"gaps": []},
    }


def after_refinement(
    converged: bool, support: int, bounded: int, **refinement: Any
) -> dict[str, Any]:
    return {
        "exact": converged,
        "converged": converged,
        "svs_count": support,
        "bsv_count": bounded,
        "form": "support vectors",
        "refinement": refinement,
    }
