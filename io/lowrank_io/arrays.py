"""Array types, and how rows are cut into blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Matrix = Any  # a two-dimensional numpy array or a scipy.sparse CSR array

LINE_BYTES = 64


def block(rows: int, parts: int, part: int) -> slice:
    """Return one of `parts` consecutive, nearly equal blocks of `rows` rows."""
    return slice(rows * part // parts, rows * (part + 1) // parts)


def tiles(rows: int, size: int) -> Iterator[slice]:
    """Cut `rows` rows into consecutive slices of at most `size`."""
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def aligned_zeros(rows: int, width: int, dtype: Any = np.float32) -> Array:
    """Return a matrix that starts on a cache line."""
    size = rows * width * np.dtype(dtype).itemsize
    memory = np.zeros(size + LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % LINE_BYTES :][:size].view(dtype).reshape(rows, width)


def narrowed(values: Array) -> Array:
    """Halve the memory of integers that fit in 32 bits."""
    wide = values.dtype.kind in "iu" and values.itemsize > 4
    fits = wide and values.min(initial=0) >= -(2**31) and values.max(initial=0) < 2**31
    return values.astype(np.int32) if fits else values


def even_bounds(rows: int, parts: int) -> Array:
    """Return where each `block` starts, and where the last one ends."""
    return np.arange(parts + 1) * rows // parts
