"""The solver's part of a training summary."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psvm_mpi.solver.solution import Solution


def combine(solutions: Sequence[Solution]) -> dict[str, Any]:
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
