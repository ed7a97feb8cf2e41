"""The solver's part of a training summary."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowrank_io.progress import Progress
from psvm_mpi.solution import Solution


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


def warn_about(progress: Progress, summary: dict[str, Any]) -> None:
    icf, options = summary["icf"], summary["options"]
    rank, rows = icf["rank"], icf["history"][0][1]
    explained = rows - icf["residual_trace"]  # by the pivots; a lone row explains only itself
    radial = options["kernel_type"] in ("gaussian", "laplacian")
    if radial and 4 <= rank <= rows / 2 and explained < 1.2 * rank:
        progress.warn(
            f"With gamma {summary['gamma']:g} the kernel is nearly diagonal: no row is near another, "
            "and the model will not generalise. Use --standardize on, or a smaller or automatic gamma."
        )
    if not summary["converged"]:
        remedy = "Raise --max-iterations"
        if "refinement" in summary:
            remedy = "Use --standardize on, or lower -C"
        progress.warn(f"The solver stopped before it reached its tolerance. {remedy}.")
