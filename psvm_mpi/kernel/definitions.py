"""Kernels, and the preparation that lets one loop evaluate all of them.

Prepared rows are scaled, and each carries an offset, so that with s = Σₖ product(xₖ, zₖ)

    gaussian     2 ^ (s + offset(x) + offset(z))    product a·b                 offset −‖x‖²/2
    laplacian    the same                           product |a| + |b| − |a−b|   offset −‖x‖₁
    polynomial   (s + offset(x) + offset(z)) ^ d    product a·b                 offset coef0/2
    sigmoid      tanh of that sum, times ln 2 / 2   product a·b                 offset coef0 / ln 2

Each product is zero when either value is, so sparse rows need only their shared columns.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io import csr
from lowrank_io.arrays import Array, Matrix
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import REORDER, compiled
from psvm_mpi.kernel import lattice
from psvm_mpi.kernel.inverted import PANEL_COLUMNS
from psvm_mpi.kernel.loops import GAUSSIAN, LAPLACIAN, POLYNOMIAL, SIGMOID
from psvm_mpi.kernel.rows import NO_COLUMNS, NO_STARTS, Rows

# Rows are held dense above these shares of non-zero values. BLAS, which takes wide rows, gains more
# from it than the panel loop does.
NARROW_COLUMNS = 256
DENSE_SHARE_NARROW, DENSE_SHARE_WIDE = 0.5, 0.25
# The most that float32 may move a decision value, were every coefficient at its bound.
FLOAT32_ERROR = 4e-3
# The most that it may move one kernel value, relatively.
FLOAT32_KERNEL_ERROR = 1e-4
FAR = 1e9  # an offset beyond this leaves even float64 too few digits
CENTRE_ROWS = 255
CENTRE_REACH = 8  # in the kernel's own lengths; no value pulls the centre harder than one this far


@dataclass(frozen=True)
class Kernel:
    name: str = "gaussian"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def kind(self) -> int:
        kinds = {"gaussian": GAUSSIAN, "laplacian": LAPLACIAN, "sigmoid": SIGMOID}
        return kinds.get(self.name, POLYNOMIAL)

    @property
    def by_distance(self) -> bool:
        return self.kind in (GAUSSIAN, LAPLACIAN)

    @property
    def factorable(self) -> bool:
        """A sigmoid is indefinite, and no rank has all values of a precomputed kernel."""
        return self.name not in ("sigmoid", "precomputed")

    @property
    def power(self) -> int:
        return self.degree if self.name == "polynomial" else 1

    @property
    def scale(self) -> float:
        exponent = self.gamma * math.log2(math.e)
        scales = {"laplacian": exponent, "polynomial": math.sqrt(self.gamma), "linear": 1.0}
        return scales.get(self.name, math.sqrt(2 * exponent))

    def offsets(self, norms: Array) -> Array:
        if self.by_distance:
            return -norms / 2 if self.kind == GAUSSIAN else -norms
        share = {"polynomial": 0.5, "sigmoid": 1 / math.log(2)}.get(self.name, 0)
        return np.full_like(norms, share * self.coef0)

    @np.errstate(over="ignore")
    def in_precision(self, rows: Rows, dtype: Any) -> Rows:
        values = rows.values.astype(dtype)
        offsets = self.offsets(_norms(values, rows.starts, len(rows), self.kind == LAPLACIAN))
        return Rows(values, rows.columns, rows.starts, offsets.astype(dtype), rows.width)

    def diagonal(self, rows: Rows) -> Array:
        """Return k(x, x) for each row."""
        if self.by_distance:
            return np.ones(len(rows))
        sums = _norms(rows.values, rows.starts, len(rows), False) + 2 * rows.offsets
        return np.tanh(sums * math.log(2) / 2) if self.kind == SIGMOID else sums**self.power


@dataclass(frozen=True)
class Space:
    """How rows are prepared for a kernel. Rows that are to meet must come from one Space."""

    kernel: Kernel
    width: int
    dense: bool
    centre: Array  # about it, distances lose less to rounding, and sparse rows are sparser
    dtype: Any

    @np.errstate(over="ignore")  # a row that overflows is infinitely far from the others
    def prepare(self, X: Matrix) -> Rows:
        """Columns beyond `width` add to distances and to nothing else, as in LIBSVM. Local."""
        taxicab, count = self.kernel.kind == LAPLACIAN, X.shape[0]
        beyond: Any = 0.0
        if X.shape[1] > self.width:
            excess = abs(X[:, self.width :] * self.kernel.scale) ** (1 if taxicab else 2)
            X, beyond = X[:, : self.width], np.asarray(excess.sum(axis=1)).ravel()
        if self.dense:
            X = np.ascontiguousarray(X) if isinstance(X, np.ndarray) else X.toarray()
            values, columns, starts = np.empty(X.size, self.dtype), NO_COLUMNS, NO_STARTS
            _shift_and_scale(_read_only(X), self.centre, self.kernel.scale, values)
        else:
            given, columns, starts = _compressed(X, self.centre)
            values = np.empty(len(given), self.dtype)
            np.multiply(given, self.kernel.scale, out=values, dtype=float)
        offsets = self.kernel.offsets(_norms(values, starts, count, taxicab) + beyond)
        return Rows(values, columns, starts, offsets.astype(self.dtype), self.width)


def prepare(comm: Comm, kernel: Kernel, X: Matrix, weight: float) -> tuple[Space, Rows]:
    """Choose the fastest form of X that is accurate enough, and put X in it. Collective.

    `weight` is the norm of the coefficients that kernel values will be multiplied by; infinity
    asks for float64.
    """
    rows, width = X.shape
    sample = X[:: max(1, rows // 1024)] if isinstance(X, np.ndarray) else None
    filled = X.nnz if sample is None else np.count_nonzero(sample) * rows / max(1, len(sample))
    rows, filled = comm.sum(np.array([rows, filled], float))
    least = DENSE_SHARE_NARROW if width <= NARROW_COLUMNS else DENSE_SHARE_WIDE
    dense = bool(filled >= least * rows * width)
    centre = np.zeros(width if dense else 0)
    if kernel.by_distance and (dense or width <= PANEL_COLUMNS):
        centre = _centre(comm, X, kernel.scale, dense)
    if math.isfinite(weight):
        space = Space(kernel, width, dense, centre, np.float32)
        prepared = space.prepare(X)
        if float32_suffices(comm, kernel, prepared, weight):
            return space, prepared
    space = Space(kernel, width, dense, centre, np.float64)
    return space, space.prepare(X)


@np.errstate(over="ignore")
def float32_suffices(comm: Comm, kernel: Kernel, rows: Rows, weight: float) -> bool:
    """Rounding grows with the terms that cancel: offsets, or kernel values. Collective."""
    rounding = 2.0**-24
    if kernel.kind == POLYNOMIAL:
        sizes = kernel.power * np.abs(kernel.diagonal(rows))
    elif kernel.kind == SIGMOID:
        sizes = 1 + _norms(rows.values, rows.starts, len(rows), False) + 2 * abs(rows.offsets)
    else:
        sizes = 1 - 2 * rows.offsets.astype(float)
    total, count = comm.sum(np.array([sizes.sum(), len(sizes)]))
    typical, largest = total / max(1, count), comm.max(sizes.max(initial=0))
    return rounding * typical * weight < FLOAT32_ERROR and rounding * largest < FLOAT32_KERNEL_ERROR


def _centre(comm: Comm, X: Matrix, scale: float, dense: bool) -> Array:
    """Return a mean of evenly spaced rows that no wild value can move. Collective.

    For sparse rows it is the value that most of them have, in the columns that have one.
    """
    sample = X[evenly_spaced(comm, X.shape[0], CENTRE_ROWS)].astype(float)
    sample = comm.concatenate(sample if isinstance(sample, np.ndarray) else sample.toarray())
    if not len(sample):
        return np.zeros(X.shape[1])
    median, reach = np.sort(sample, axis=0)[len(sample) // 2], CENTRE_REACH / scale
    centre = median + np.clip(sample - median, -reach, reach).mean(axis=0)
    if not dense:
        centre = np.where((sample == median).mean(axis=0) > 0.5, median, 0.0)
    elif X.shape[1] >= lattice.FROM_COLUMNS:  # a centre among the values keeps them whole
        nearest = np.take_along_axis(sample, abs(sample - centre).argmin(axis=0)[None], axis=0)[0]
        centre = nearest if lattice.step_of((sample - nearest).ravel()) else centre
    # Where most values are wild, subtracting one would wipe out the others.
    wipes_out = abs(centre) > np.maximum(FAR / scale, 2 * abs(sample).min(axis=0))
    return np.where(wipes_out, 0.0, centre)


def evenly_spaced(comm: Comm, local_rows: int, count: int) -> Array:
    """Return this rank's part of `count` rows that are spread evenly over all. Collective."""
    first, rows = comm.span(local_rows)
    local = np.unique(np.arange(count) * rows // count) - first
    return local[(local >= 0) & (local < local_rows)]


def _read_only(X: Array) -> Array:
    """Writable and read-only arrays would each be compiled for."""
    view = X.view()
    view.flags.writeable = False
    return view


def _compressed(X: Matrix, centre: Array) -> tuple[Array, Array, Array]:
    """Return the CSR arrays of X − centre. An empty centre is zero."""
    if isinstance(X, np.ndarray):
        centre = centre if len(centre) else np.zeros(X.shape[1])
        return _differences(_read_only(np.ascontiguousarray(X)), centre)
    if len(shifted := np.flatnonzero(centre)):
        values, columns = np.tile(centre[shifted], X.shape[0]), np.tile(shifted, X.shape[0])
        X = X - csr.matrix(values, columns, np.arange(X.shape[0] + 1) * len(shifted), X.shape[1])
    return X.data, X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int64)


@compiled()
def _differences(X: Array, centre: Array) -> tuple[Array, Array, Array]:
    starts, filled = np.zeros(len(X) + 1, np.int64), np.uintp(0)
    values, columns = np.empty(X.size + 1), np.empty(X.size + 1, np.int32)  # mostly never touched
    for row in range(len(X)):
        for column in range(X.shape[1]):
            values[filled], columns[filled] = X[row, column] - centre[column], column
            filled += np.uintp(X[row, column] != centre[column])
        starts[row + 1] = filled
    return values[:filled], columns[:filled].copy(), starts


@compiled()
def _shift_and_scale(X: Array, centre: Array, scale: float, flat: Array) -> None:
    width = X.shape[1]
    for row in range(len(X)):
        for column in range(width):
            flat[np.uintp(row * width + column)] = (X[row, column] - centre[column]) * scale


@compiled(fastmath=REORDER)
def _norms(values: Array, starts: Array, count: int, taxicab: bool) -> Array:
    """Return each row's sum of squares, or of absolute values."""
    norms = np.empty(count)
    width = len(values) // max(1, count)
    for row in range(count):
        begin = starts[row] if len(starts) else row * width
        end = starts[row + 1] if len(starts) else begin + width
        total = 0.0
        for entry in range(np.uintp(begin), np.uintp(end)):
            value = np.float64(values[entry])
            total += abs(value) if taxicab else value * value
        norms[row] = total
    return norms
