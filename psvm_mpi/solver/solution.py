"""The answer to a dual problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.hdf5 import Tree
from psvm_mpi.solver.low_rank.icf import Basis

TERM = np.dtype([("id", np.int64), ("coefficient", float), ("bounded", bool)])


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
    bias: float
    figures: dict[str, Any]  # how each stage went

    @classmethod
    def gather(
        cls,
        comm: Comm,
        ids: Array,
        coefficients: Array,
        bounded: Array,
        bias: float,
        figures: dict[str, Any],
    ) -> "Solution":
        """Collect the local rows' coefficients. Collective."""
        used = np.flatnonzero(coefficients)
        terms = np.empty(len(used), TERM)
        terms["id"], terms["coefficient"] = ids[used], coefficients[used]
        terms["bounded"] = bounded[used]
        return cls(comm.concatenate(terms), float(bias), figures)


def combined_figures(solutions: Sequence[Solution]) -> dict[str, Any]:
    """With many pairs of classes: the stages of the hardest pair, and rows counted once."""
    if len(solutions) == 1:
        return solutions[0].figures
    terms = np.concatenate([solution.terms for solution in solutions])
    hardest = max(solutions, key=lambda s: (not s.figures["exact"], s.figures["svs_count"]))
    return hardest.figures | {
        "problems": len(solutions),
        "exact": all(solution.figures["exact"] for solution in solutions),
        "converged": all(solution.figures["converged"] for solution in solutions),
        "svs_count": len(np.unique(terms["id"])),
        "bsv_count": len(np.unique(terms["id"][terms["bounded"]])),
    }


def pack(solutions: Sequence[Solution]) -> Tree:
    return {
        "terms": np.concatenate([np.empty(0, TERM), *(s.terms for s in solutions)]),
        "heads": [[len(s.terms), s.bias, s.figures] for s in solutions],
    }


def unpack(tree: Tree) -> list[Solution]:
    ends = np.cumsum([count for count, *_ in tree["heads"]], dtype=int)
    return [
        Solution(tree["terms"][end - count : end], bias, figures)
        for end, (count, bias, figures) in zip(ends, tree["heads"], strict=True)
    ]
