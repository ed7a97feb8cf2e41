"""Many pairs of small classes, solved in one compiled loop. All local.

A band is a run of small classes. The pairs between two bands take their kernels from three blocks:
one between the bands, and the bands' own, which serve every other band too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowrank_io import csr
from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.solver.exact import smo
from psvm_mpi.solver.solution import BIAS, TERM, Solution, after_refinement, without_factor

LARGEST_CLASS = smo.LARGEST_SET // 2
BAND_ROWS = 1024  # unless it is one class
STEPS = 20_000, 30  # for a pair, and for each of its rows; a harder one is left to the other routes
OUTCOME = np.dtype([("bias", float), ("gap", float), ("steps", int), ("objective", float)])


def bands_of(sizes: Array, largest: int) -> list[list[int]]:
    """Group the classes of at most `largest` rows, in order."""
    bands: list[list[int]] = []
    room = -1
    for code in np.flatnonzero(sizes <= min(largest, LARGEST_CLASS)).tolist():
        if sizes[code] > room:
            bands.append([])
            room = BAND_ROWS
        bands[-1].append(code)
        room -= sizes[code]
    return bands


def pair_number(first: Any, second: Any, classes: int) -> Any:
    """Return the place of pairs of classes, first < second, in LIBSVM's order."""
    return first * (2 * classes - first - 3) // 2 + second - 1


class Band:
    def __init__(
        self, matrix: KernelMatrix, codes: Sequence[int], ids: Array, labels: Array, weights: Array
    ) -> None:
        """The rows are those of the classes `codes`, sorted by class."""
        self.matrix, self.codes, self.ids, self.weights = matrix, np.array(codes), ids, weights
        self.starts = np.searchsorted(labels, [*codes, codes[-1] + 1])
        self._block: Array | None = None

    def keep_block(self) -> None:
        self._block = self.block()

    def block(self) -> Array:
        return self.matrix.square(Comm()) if self._block is None else self._block


def solve_bands(
    first: Band, second: Band, classes: int, costs: list[float], tolerance: float, route: str
) -> tuple[list[Solution], list[tuple[int, int]]]:
    """Return the solution at each cost of all pairs between two bands, or within one.

    The pairs that did not converge are left out of them, and returned.
    """
    a, b = np.nonzero(first.codes[:, None] < second.codes)
    pairs = np.column_stack([*first.starts[[a, a + 1]], *second.starts[[b, b + 1]]])
    own = first.block()
    blocks = own, own, own
    if second is not first:
        blocks = own, second.block(), second.matrix.values(first.matrix.rows)
    # Rows are numbered through the first band and on through the second.
    lengths, offset = pairs[:, 1::2] - pairs[:, ::2], len(first.ids)
    rows = csr.joined_ranges((pairs[:, ::2] + (0, offset)).ravel(), lengths.ravel())
    pair_of = np.arange(len(pairs)).repeat(lengths.sum(axis=1))
    betas, outcomes = np.empty((len(costs), len(rows))), np.zeros((len(costs), len(pairs)), OUTCOME)
    for cost, beta, outcome in zip(costs, betas, outcomes, strict=True):
        bounds = cost * first.weights, cost * second.weights
        smo.solve_pairs(blocks, bounds, pairs, tolerance, STEPS, beta, outcome)

    solved = outcomes["gap"].max(axis=0) < tolerance
    left = list(
        zip(first.codes[a[~solved]].tolist(), second.codes[b[~solved]].tolist(), strict=True)
    )
    if not solved.any():
        return [], left
    numbers = pair_number(first.codes[a], second.codes[b], classes)
    ids, weights = np.append(first.ids, second.ids), np.append(first.weights, second.weights)
    diagonal = np.append(blocks[0].diagonal(), blocks[1].diagonal())
    solutions = []
    for cost, beta, outcome in zip(costs, betas, outcomes, strict=True):
        used = np.flatnonzero((beta != 0) & solved[pair_of])
        terms, biases = np.empty(len(used), TERM), np.empty(solved.sum(), BIAS)
        terms["id"], terms["coefficient"] = ids[rows[used]], beta[used]
        terms["problem"] = numbers[pair_of[used]]
        terms["bounded"] = abs(beta[used]) >= cost * weights[rows[used]]
        biases["value"], biases["problem"] = outcome["bias"][solved], numbers[solved]

        hardest = (np.bincount(pair_of[used], minlength=len(pairs)) + solved).argmax()
        _, gap, steps, objective = outcome[hardest].item()
        bounded = terms["bounded"][pair_of[used] == hardest]
        figures = without_factor(route, float(diagonal[rows[pair_of == hardest]].sum()))
        figures |= after_refinement(
            True, len(bounded), int(bounded.sum()),
            rounds=1, steps=steps, gap=max(gap, 0.0), objective=objective, gaps=[],
        )  # fmt: skip
        solutions.append(Solution(terms, biases, figures))
    return solutions, left
