"""Wide sparse rows, split by column: the frequent ones for the panel loop, and an inverted index
of the rare ones. All local."""

import numpy as np

from psvm_mpi.kernel.rows import Rows

PANEL_COLUMNS = 1024  # the most that go through the panel loop
PANEL_FROM_SHARE = 1 / 32  # of rows; a rarer column is faster through the index


class InvertedIndex:
    def __init__(self, rows: Rows) -> None:
        counts = np.bincount(rows.columns, minlength=rows.width)
        frequent = np.flatnonzero(counts > max(2, PANEL_FROM_SHARE * len(rows)))
        frequent = frequent[np.argsort(-counts[frequent], kind="stable")[:PANEL_COLUMNS]]
        self._slots = np.full(rows.width, -1, np.int32)  # each column's place in the panel
        self._slots[frequent], self._width = np.arange(len(frequent)), len(frequent)
        rare = rows.matrix().copy()
        rare.data[self._slots[rows.columns] >= 0] = 0
        rare.eliminate_zeros()
        rare = rare.tocsc()
        self.by_column = rare.data, rare.indices.astype(np.int32), rare.indptr.astype(np.int64)

    def frequent_part(self, rows: Rows) -> Rows:
        slots = self._slots[rows.columns]
        kept = np.flatnonzero(slots >= 0)
        starts = np.searchsorted(kept, rows.starts)
        return Rows(rows.values[kept], slots[kept], starts, rows.offsets, self._width)
