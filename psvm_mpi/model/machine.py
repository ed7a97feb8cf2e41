"""The one model form: points, coefficients and biases. The same on all ranks; scoring is local.

With one problem, f(x) = coefficients[0] · k(points, x) + biases[0]. With more than two classes
the layout is LIBSVM's: points are sorted by class, and a point has a coefficient against each of
the other classes, in their order. A linear kernel's points are its weight vectors.
"""

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, Matrix, tiles
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.threads import Threads
from lowrank_io.storage.hdf5 import Tree
from lowrank_io.table.distinct import number_keys
from psvm_mpi.kernel.definitions import Kernel, Space, prepare
from psvm_mpi.kernel.loops import POLYNOMIAL
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import Rows
from psvm_mpi.solver.low_rank.icf import find
from psvm_mpi.solver.solution import Solution

TILE_ROWS, TILE_POINTS = 8192, 256
TILE_DECISIONS = 2**19  # with many classes, rows × pairs scored at once
SCORING_CARE = 10  # decision values get this much less rounding error than training allows


@dataclass(eq=False)
class Machine:
    kernel: Kernel
    points: Matrix
    coefficients: Array
    biases: Array
    class_sizes: Array  # points in each class; one entry if there is one problem
    unit: float = 1.0  # the size of a decision value that matters: a target's spread

    @classmethod
    def assemble(
        cls,
        comm: Comm,
        kernel: Kernel,
        X: Matrix,
        ids: Array,
        codes: Array,
        solution: Solution,
    ) -> "Machine":
        """Gather the rows of X that the solution uses. `codes` are their classes. Collective."""
        lines = int(np.sqrt(2 * len(solution.biases)))  # k classes have k(k − 1)/2 pairs
        first, second = np.triu_indices(lines + 1, 1)
        terms, pair = solution.terms, solution.terms["problem"]
        point, firsts = number_keys(terms["id"])
        used, place = np.unique(terms["id"][firsts], return_inverse=True)
        point, local = place[point], find(ids, used)[1]
        biases = solution.biases["value"][solution.biases["problem"].argsort()]

        if kernel.name == "linear":
            from scipy import sparse

            start, _ = comm.span(len(local))
            by_pair = sparse.csc_array(
                (terms["coefficient"], (pair, point)), (len(biases), len(used))
            )
            weights = by_pair[:, start : start + len(local)] @ X[local].astype(float)
            weights = comm.sum(weights if isinstance(weights, np.ndarray) else weights.toarray())
            ones = (np.arange(lines)[:, None] == second - 1).astype(float)
            return cls(
                kernel, weights, ones, biases, np.bincount(first, minlength=lines + (lines > 1))
            )

        classes = comm.concatenate(codes[local].astype(np.int64) * (lines > 1))
        coefficients = np.zeros((lines, len(used)))
        line = np.where(classes[point] == first[pair], second[pair] - 1, first[pair])
        coefficients[line, point] = terms["coefficient"]
        order = np.argsort(classes, kind="stable") if lines > 1 else slice(None)
        sizes = np.bincount(classes, minlength=lines + (lines > 1))
        return cls(kernel, comm.concatenate(X[local])[order], coefficients[:, order], biases, sizes)

    def in_units(self, centre: float, spread: float) -> "Machine":
        """Return the machine whose decision values are centre + spread × these."""
        # A linear kernel's coefficients only say which weight vector is whose.
        part = "points" if self.kernel.name == "linear" else "coefficients"
        scaled = {part: getattr(self, part) * spread, "biases": centre + spread * self.biases}
        return replace(self, unit=spread, **scaled)

    def figures(self) -> dict[str, Any]:
        """Return the size, and H2O's name for the bias."""
        stored = self.points if isinstance(self.points, np.ndarray) else self.points.data
        return {
            "points": self.points.shape[0],
            "model_size_bytes": stored.nbytes + self.coefficients.nbytes,
            "rho": float(self.biases[0]) if len(self.biases) == 1 else None,
        }

    def decide(self, X: Matrix, threads: Threads, finish: Callable[[Array], Array]) -> Array:
        """Return finish(rows × problems decision values), in tiles so that memory stays bounded."""
        rows = X.shape[0]
        size = min(TILE_ROWS, 64 + TILE_DECISIONS // len(self.biases), 64 + rows // threads.count)
        parts = list(tiles(rows, size)) or [slice(0, 0)]
        if self.kernel.name != "linear":
            _ = self._prepared  # once, before the threads start
        return np.concatenate(threads.map(lambda part: finish(self._decisions(X[part])), parts))

    def _decisions(self, X: Matrix) -> Array:
        if self.kernel.name == "linear":
            return X[:, : self.points.shape[1]] @ self.points.T + self.biases
        space, points = self._prepared
        matrix = KernelMatrix(self.kernel, space.prepare(X), Threads())
        if len(self.biases) == 1:
            sums = np.full(len(matrix), self.biases[0])
            matrix.add_product(points, self.coefficients[0], sums)
            return sums[:, None]

        against = np.zeros((len(self.class_sizes), len(self.coefficients), len(matrix)))
        starts = self.class_sizes.cumsum() - self.class_sizes
        for sums, start, size in zip(against, starts, self.class_sizes, strict=True):
            for tile in tiles(size, TILE_POINTS):
                part = slice(start + tile.start, start + tile.stop)
                weights = self.coefficients[:, part].astype(points.dtype)
                sums += weights @ matrix.values(points[part])[:, : len(matrix)]
        first, second = np.triu_indices(len(against), 1)
        return (against[first, second - 1] + against[second, first]).T + self.biases

    @functools.cached_property
    def _prepared(self) -> tuple[Space, Rows]:
        weight = SCORING_CARE * np.linalg.norm(self.coefficients, axis=1).max() / self.unit
        # A polynomial of rows unlike the points could overflow float32.
        weight = np.inf if self.kernel.kind == POLYNOMIAL else weight
        return prepare(Comm(), self.kernel, self.points, weight)

    def to_tree(self) -> Tree:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        return stored | {"kernel": asdict(self.kernel)}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Machine":
        stored = {field.name: tree[field.name] for field in fields(cls) if field.name in tree}
        stored["kernel"] = Kernel(**tree["kernel"])
        return cls(**stored)
