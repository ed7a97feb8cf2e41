"""Writing a test's data files, and looking at a whole frame."""

import numpy as np
import pytest

from lowrank_io.errors import InputError
from lowrank_io.reading.files import read_frame
from lowrank_io.shared_options import ReadOptions


class Files:
    def __init__(self, job, folder):
        self.job, self.folder, self._count = job, folder, 0

    def make(self, name, write):
        """Call write(path) on rank 0."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self.job.comm.on_root(lambda: write(path) and None)
        return path

    def write(self, content, name=None):
        self._count += 1
        data = content.encode() if isinstance(content, str) else content
        return self.make(name or f"data{self._count}.txt", lambda path: path.write_bytes(data))

    def read(self, content, names=(), recorded=None, **options):
        """Read text, bytes or a path."""
        path = self.write(content) if isinstance(content, str | bytes) else content
        return read_frame(self.job, path, ReadOptions(**options), names, recorded)

    def refusal(self, content, **options):
        with pytest.raises(InputError) as caught:
            self.read(content, **options)
        return str(caught.value)


def whole(comm, values):
    """All ranks' values, as a list."""
    return [value for part in comm.allgather(np.asarray(values).tolist()) for value in part]


def cells(frame):
    """A table's text, by column."""
    return {name: whole(frame.comm, frame.raw(name).texts()) for name in frame.columns}


def dense(comm, X):
    return comm.concatenate(X if isinstance(X, np.ndarray) else X.toarray())
