"""The one model form: points, coefficients and biases. The same on all ranks; scoring is local.

With one problem, f(x) = coefficients[0] · k(points, x) + biases[0]. With more than two classes
the layout is LIBSVM's: points are sorted by class, and a point has a coefficient against each of
the other classes, in their order. A linear kernel's points are its weight vectors, and a
precomputed kernel's are the numbers of their columns.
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
from psvm_mpi.kernel.definitions import Kernel, Space, prepare
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import Rows
from psvm_mpi.model.support import Support, pairs_in, rows_in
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
    numbers: Array | None = None  # of the training rows that the points are, if they are

    @classmethod
    def assemble(
        cls,
        comm: Comm,
        kernel: Kernel,
        X: Matrix,
        ids: Array,
        codes: Array,
        numbers: Array,
        solution: Solution,
    ) -> Machine:
        """Gather the rows of X that the solution uses. `codes` are their classes. Collective."""
        biases = solution.biases["value"][solution.biases["problem"].argsort()]
        if kernel.name == "linear":
            return cls._of_weights(comm, kernel, X, ids, solution, biases)
        support = Support.of(comm, ids, codes, solution)
        sizes = support.class_sizes if len(biases) > 1 else np.array([len(support.order)])
        points, numbers = support.gather(comm, X), support.gather(comm, numbers)
        return cls(kernel, points, support.coefficients, biases, sizes, numbers=numbers)

    @classmethod
    def _of_weights(
        cls, comm: Comm, kernel: Kernel, X: Matrix, ids: Array, solution: Solution, biases: Array
    ) -> Machine:
        from scipy import sparse

        (first, second), (point, count, local) = pairs_in(solution), rows_in(solution, ids)
        terms, start, lines = solution.terms, comm.span(len(local))[0], second[-1]
        by_pair = sparse.csc_array(
            (terms["coefficient"], (terms["problem"], point)), (len(biases), count)
        )
        weights = by_pair[:, start : start + len(local)] @ X[local].astype(float, copy=False)
        weights = comm.sum(weights if isinstance(weights, np.ndarray) else weights.toarray())
        ones = (np.arange(lines)[:, None] == second - 1).astype(float)
        return cls(kernel, weights, ones, biases, np.bincount(first, minlength=lines + (lines > 1)))

    def in_units(self, centre: float, spread: float) -> Machine:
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
        if self.kernel.name not in ("linear", "precomputed"):
            _ = self._prepared  # once, before the threads start
        return np.concatenate(threads.map(lambda part: finish(self._decisions(X[part])), parts))

    def _decisions(self, X: Matrix) -> Array:
        if self.kernel.name == "linear":
            return X[:, : self.points.shape[1]] @ self.points.T + self.biases
        if self.kernel.name == "precomputed":
            columns = self.points[:, 0].astype(np.intp)

            def weighted(part: slice) -> Array:
                return self.coefficients[:, part] @ X[:, columns[part]].T
        else:
            space, points = self._prepared
            matrix = KernelMatrix(self.kernel, space.prepare(X), Threads())
            if len(self.biases) == 1:
                sums = np.full(len(matrix), self.biases[0])
                matrix.add_product(points, self.coefficients[0], sums)
                return sums[:, None]

            def weighted(part: slice) -> Array:
                weights = self.coefficients[:, part].astype(points.dtype)
                return weights @ matrix.values(points[part])[:, : len(matrix)]

        against = np.zeros((len(self.class_sizes), len(self.coefficients), X.shape[0]))
        starts = self.class_sizes.cumsum() - self.class_sizes
        for sums, start, size in zip(against, starts, self.class_sizes, strict=True):
            for tile in tiles(size, TILE_POINTS):
                sums += weighted(slice(start + tile.start, start + tile.stop))
        if len(self.biases) == 1:
            return against[0].T + self.biases
        first, second = np.triu_indices(len(against), 1)
        return (against[first, second - 1] + against[second, first]).T + self.biases

    @functools.cached_property
    def _prepared(self) -> tuple[Space, Rows]:
        weight = SCORING_CARE * float(np.linalg.norm(self.coefficients, axis=1).max()) / self.unit
        # Products of rows unlike the points could overflow float32.
        weight = weight if self.kernel.by_distance else np.inf
        return prepare(Comm(), self.kernel, self.points, weight)

    def to_tree(self) -> Tree:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        return stored | {"kernel": asdict(self.kernel)}

    @classmethod
    def from_tree(cls, tree: Tree) -> Machine:
        stored = {field.name: tree[field.name] for field in fields(cls) if field.name in tree}
        stored["kernel"] = Kernel(**tree["kernel"])
        return cls(**stored)
