"""The ranks of a job and their collectives. Every call to MPI is in this module.

All methods are collective unless they say otherwise. On one rank they send nothing, so a plain
process neither needs nor starts MPI.
"""

import functools
import math
import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from lowrank_io import csr
from lowrank_io.arrays import Array, Matrix, block, tiles
from lowrank_io.errors import InputError
from lowrank_io.runtime.launcher import launched, needs_mpi

type Messages = Sequence[tuple[int, Array]]  # each with the other rank

# Open MPI refuses counts above 2³¹, so larger messages travel in pieces.
PIECE_BYTES = 2**30
DATA_TAG, FAILURE_TAG = range(2)


@dataclass
class Traffic:
    """What one rank has spent on communication."""

    messages: int = 0  # collectives joined, and point-to-point sends
    bytes: int = 0  # sent or received, whichever is more
    seconds: float = 0.0  # inside MPI, mostly waiting for slower ranks
    processor: float = 0.0  # the part of `seconds` that this rank spent running


@functools.cache
def _mpi() -> Any:
    import mpi4py

    # One thread at a time calls MPI. Asked for more, Open MPI may drop its fastest transport. Told
    # so, MPICH picks collectives that spin, and all but stop where ranks outnumber cores.
    if "PMIX_RANK" in os.environ:
        mpi4py.rc.thread_level = "serialized"
    from mpi4py import MPI

    return MPI


def _raw(array: Array) -> Array:
    """View a contiguous array as bytes."""
    return array.reshape(-1).view(np.uint8)


def _pickled(value: Any) -> Array:
    """mpi4py would send a pickle as one message, however large."""
    return np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)


def _unpickled(data: Array, sizes: Array) -> list[Any]:
    return [pickle.loads(part.data) for part in np.split(data, sizes.cumsum()[:-1])]


class Comm:
    """A group of ranks. `Comm()` is this process alone."""

    def __init__(self, mpi_comm: Any = None) -> None:
        self._comm = mpi_comm
        self.rank: int = 0 if mpi_comm is None else mpi_comm.Get_rank()
        self.size: int = 1 if mpi_comm is None else mpi_comm.Get_size()
        self.traffic = Traffic()

    def block(self, rows: int) -> slice:
        """Return this rank's block of `rows` rows. Local."""
        return block(rows, self.size, self.rank)

    def span(self, local_rows: int) -> tuple[int, int]:
        """Return the global index of this rank's first row, and the number of rows on all ranks."""
        counts = self.stack(np.int64(local_rows))
        return int(counts[: self.rank].sum()), int(counts.sum())

    def stack(self, values: Any) -> Array:
        """Give every rank all ranks' small arrays of one shape, along a new first axis."""
        whole = np.empty((self.size, *np.shape(values)), values.dtype)
        whole[self.rank] = values
        if self.size > 1:
            self._counted(whole.nbytes, self._comm.Allgather, _mpi().IN_PLACE, _raw(whole))
        return whole

    def sum(self, value: Any) -> Any:
        """Add up a number or an array, elementwise."""
        return self._reduce(value, "SUM")

    def max(self, value: Any) -> Any:
        return self._reduce(value, "MAX")

    def min(self, value: Any) -> Any:
        return self._reduce(value, "MIN")

    def any(self, flag: bool) -> bool:
        return bool(self.max(int(flag)))

    def argmax(self, value: float) -> tuple[float, int]:
        """Return the largest of the ranks' values and the lowest rank that holds it."""
        if self.size == 1:
            return value, 0
        pair = np.array([(value, self.rank)], np.dtype("f8,i4", align=True))
        mpi = _mpi()
        self._counted(
            pair.nbytes, self._comm.Allreduce, mpi.IN_PLACE, [pair, 1, mpi.DOUBLE_INT], mpi.MAXLOC
        )
        return float(pair[0][0]), int(pair[0][1])

    def broadcast[T](self, value: T, root: int = 0) -> T:
        """Give every rank the root's object."""
        if self.size == 1:
            return value
        data = _pickled(value) if self.rank == root else np.empty(0, np.uint8)
        self._broadcast(size := np.array([len(data)]), root)
        self._broadcast(data := data if self.rank == root else np.empty(size, np.uint8), root)
        return pickle.loads(data.data)

    def allgather[T](self, value: T) -> list[T]:
        """Give every rank all ranks' objects, in rank order. For megabytes at most."""
        if self.size == 1:
            return [value]
        mine = _pickled(value)
        sizes = self.stack(np.int64(len(mine)))
        return _unpickled(self.concatenate(mine, sizes), sizes)

    def concatenate(self, rows: Matrix, counts: Array | None = None) -> Matrix:
        """Give every rank all ranks' numeric rows, dense or CSR, in order; `counts` if known."""
        if self.size == 1:
            return rows
        if csr.is_sparse(rows):
            arrays = rows.data, rows.indices.astype(np.int32), np.diff(rows.indptr).astype(int)
            values, columns, lengths = map(self.concatenate, arrays)
            return csr.matrix(values, columns, csr.offsets(lengths), rows.shape[1])
        counts = self.stack(np.int64(len(rows))) if counts is None else counts
        whole = np.empty((counts.sum(), *rows.shape[1:]), rows.dtype)
        whole[counts[: self.rank].sum() :][: len(rows)] = rows
        self.complete(whole, counts)
        return whole

    def complete(self, whole: Array, counts: Array) -> None:
        """Fill in the other ranks' rows of a contiguous array, where each has set `counts` rows."""
        if self.size == 1:
            return
        if whole.nbytes <= PIECE_BYTES:
            sizes = counts * math.prod(whole.shape[1:]) * whole.itemsize
            self._counted(
                whole.nbytes, self._comm.Allgatherv, _mpi().IN_PLACE, [_raw(whole), sizes]
            )
            return
        for rank, part in enumerate(np.split(whole, counts.cumsum()[:-1])):
            self._broadcast(part, rank)

    def exchange(self, rows: Array, counts: Sequence[int] | Array) -> tuple[Array, Array]:
        """Send the first counts[0] rows to rank 0, the next counts[1] to rank 1, and so on.

        Returns the rows received, in the order of their senders, and how many each sent.
        """
        sent = np.asarray(counts, np.int64)
        if self.size == 1:
            return rows, sent
        rows = np.ascontiguousarray(rows)
        told, heard = np.full((2, self.size, 2), rows.nbytes, np.int64)
        told[:, 0] = sent
        self._counted(told.nbytes, self._comm.Alltoall, told, heard)
        received, all_bytes = heard[:, 0], heard[:, 1].sum()
        result = np.empty((received.sum(), *rows.shape[1:]), rows.dtype)
        if all_bytes <= PIECE_BYTES:
            size = math.prod(rows.shape[1:]) * rows.itemsize
            buffers = [_raw(rows), size * sent], [_raw(result), size * received]
            self._counted(max(rows.nbytes, result.nbytes), self._comm.Alltoallv, *buffers)
            return result, received
        outgoing = np.split(rows, sent.cumsum()[:-1])
        incoming = np.split(result, received.cumsum()[:-1])
        self.transfer(list(enumerate(outgoing)), list(enumerate(incoming)))()
        return result, received

    def alltoall[T](self, values: Sequence[T]) -> list[T]:
        """Send values[r] to rank r, and return what each rank sent here."""
        if self.size == 1:
            return list(values)
        parts = list(map(_pickled, values))
        return _unpickled(*self.exchange(np.concatenate(parts), list(map(len, parts))))

    def transfer(self, send: Messages, receive: Messages) -> Callable[[], None]:
        """Start sending and receiving contiguous arrays. Two ranks list theirs in the same order.

        Returns the call that waits for the end. Only the ranks named take part.
        """
        own = iter([array for rank, array in send if rank == self.rank])
        for rank, array in receive:
            if rank == self.rank:
                array[...] = next(own)
        (incoming, received), (outgoing, sent) = self._pieces(receive), self._pieces(send)
        requests: list[Any] = []

        def start() -> None:  # which copies a message that has already arrived
            for post, pieces in ((self._comm.Irecv, incoming), (self._comm.Isend, outgoing)):
                for data, rank in pieces:
                    requests.append(post([data, _mpi().BYTE], rank, DATA_TAG))

        def wait() -> None:
            if requests:
                self._counted(0, _mpi().Request.Waitall, requests, messages=0)
                requests.clear()

        if incoming or outgoing:
            self._counted(max(sent, received), start, messages=len(outgoing))
        return wait

    def barrier(self) -> None:
        if self.size > 1:
            self._counted(0, self._comm.Barrier)

    @contextmanager
    def agree_on_errors(self) -> Iterator[None]:
        """Run local work that may meet bad input or a failing disk; the body holds no collective.

        If any rank fails, all ranks raise the lowest one's failure as an InputError.
        """
        failure: InputError | OSError | None = None
        try:
            yield
        except (InputError, OSError) as error:
            failure = error
        if self.any(failure is not None):
            messages = self.allgather(_describe(failure) if failure else None)
            raise InputError(next(filter(None, messages))) from failure

    def on_root[T](self, work: Callable[[], T]) -> T:
        """Run local work on rank 0, and give every rank its result or its error."""
        result: Any = None
        with self.agree_on_errors():
            if self.rank == 0:
                result = work()
        return self.broadcast(result)

    def allgather_on_node[T](self, value: T) -> list[T]:
        """Like `allgather`, among the ranks that share this rank's memory."""
        if self.size == 1:
            return [value]
        node = self._comm.Split_type(_mpi().COMM_TYPE_SHARED)
        values = node.allgather(value)
        node.Free()
        return values

    def neighbour_failed(self, seconds: float) -> bool:
        """Tell the next rank that this one has failed, and wait so long to hear the same. Local.

        Unless all ranks have failed, at least one of those that have hears nothing.
        """
        if self.size == 1:
            return True
        before, after = ((self.rank + step) % self.size for step in (-1, 1))
        requests = [
            self._comm.Irecv(np.empty(0), before, FAILURE_TAG),
            self._comm.Isend(np.empty(0), after, FAILURE_TAG),
        ]
        deadline = time.monotonic() + seconds
        while not (heard := _mpi().Request.Testall(requests)) and time.monotonic() < deadline:
            time.sleep(1e-3)
        return heard

    def abort(self, code: int) -> NoReturn:
        """End every rank. Local."""
        if self.size > 1:
            time.sleep(0.2)  # MPICH's launcher drops output that an abort follows at once
            self._comm.Abort(code)
        os._exit(code)

    def _pieces(self, messages: Messages) -> tuple[list[tuple[Array, int]], int]:
        """Return what travels, each piece with the other rank, and the bytes in all."""
        pieces, total = [], 0
        for rank, array in messages:
            size = array.nbytes * (rank != self.rank)
            if size > PIECE_BYTES:
                pieces += [(_raw(array)[piece], rank) for piece in tiles(size, PIECE_BYTES)]
            elif size:
                pieces.append((array, rank))
            total += size
        return pieces, total

    def _broadcast(self, array: Array, root: int) -> None:
        for piece in tiles(array.nbytes, PIECE_BYTES):
            self._counted(piece.stop - piece.start, self._comm.Bcast, _raw(array)[piece], root)

    def _reduce(self, value: Any, operation: str) -> Any:
        if self.size == 1:
            return value
        result = np.array(value, order="C")
        flat = result.reshape(-1)
        step, mpi = PIECE_BYTES // flat.itemsize, _mpi()
        for first in range(0, flat.size, step):
            piece = flat[first : first + step]
            self._counted(
                piece.nbytes, self._comm.Allreduce, mpi.IN_PLACE, piece, getattr(mpi, operation)
            )
        return result if result.ndim else result.item()

    def _counted(self, size: int, call: Callable[..., Any], *given: Any, messages: int = 1) -> None:
        start, processor = time.perf_counter(), time.thread_time()
        call(*given)
        self.traffic.processor += time.thread_time() - processor
        self.traffic.messages += messages
        self.traffic.bytes += size
        self.traffic.seconds += time.perf_counter() - start


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error) or type(error).__name__


def library_version() -> str | None:
    """Name the MPI library that mpi4py loads, or None if there is none. Local."""
    import mpi4py

    mpi4py.rc.initialize = needs_mpi()
    try:
        return " ".join(_mpi().Get_library_version().splitlines()[0].strip("\0").split())
    except RuntimeError, ImportError:
        return None


@functools.cache
def world() -> Comm:
    """Return all ranks of the job, after checking that MPI sees what the launcher started."""
    if not needs_mpi():
        return Comm()
    library = library_version()
    comm = Comm(_mpi().COMM_WORLD if library else None)
    started, _ = launched()
    if started > comm.size:
        sees = f"{library} sees {comm.size}" if library else "no MPI library can be loaded"
        raise InputError(
            f"The launcher started {started} processes, but {sees}, so each would run the whole "
            "job. Use the mpiexec of the library that mpi4py loads, or the srun --mpi option that "
            "suits it (pmi2 for MPICH, pmix for Open MPI). To run each process on its own, set "
            "LOWRANK_ALONE=1."
        )
    return comm


def as_comm(comm: Any) -> Comm:
    """Accept None (the world), an mpi4py communicator or a Comm. Local."""
    if comm is None:
        return world()
    return comm if isinstance(comm, Comm) else Comm(comm)
