"""Writes a table whose rows are spread over the ranks, in rank order."""

import functools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.atomic import PathLike, print_bytes, replacing, write_at, writing

if TYPE_CHECKING:
    import polars as pl

type Block = Mapping[str, Array]

FORMATS = {".csv": "csv", ".parquet": "parquet", ".h5": "hdf5", ".hdf5": "hdf5"}
FORMULA = r"^(=|[-+@](?s:.*)[(|!])"  # what a spreadsheet would run
ROWS_AT_ONCE = 2**18
PIECE_BYTES = 2**23
HDF5_COPIES = 3  # of a table: its blocks, its columns, and their text as bytes
CELLS_AT_ONCE = 2**21


def check_format(path: PathLike | None) -> str:
    """Return the format that an output's extension names. Local."""
    if path is None:
        return "csv"
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise InputError(f"Cannot tell the format of {path}. End it in .csv, .parquet or .h5.")
    return FORMATS[suffix]


def write_table(
    comm: Comm, blocks: Block | Iterable[Block], path: PathLike | None, room: float = math.inf
) -> None:
    """Write this rank's columns, or blocks of them; with no path, print CSV. Collective.

    HDF5 is written from memory, of which there is so much `room`.
    """
    blocks = [blocks] if isinstance(blocks, Mapping) else blocks
    if path is None:
        with tempfile.SpooledTemporaryFile(PIECE_BYTES) as spool:
            _print(comm, _spool_csv(comm, blocks, spool, "a temporary file"), spool)
    else:
        hdf5 = functools.partial(_write_hdf5, room=room)
        writers: dict[str, Callable[..., None]]
        writers = {"csv": _write_csv, "parquet": _write_parquet, "hdf5": hdf5}
        writers[check_format(path)](comm, blocks, path)


def table_tree(columns: Block) -> dict[str, Any]:
    """Lay a table out for `write_tree`: a data set a column, and their order. Local."""
    from lowrank_io.storage.hdf5 import Shard

    shards = {dataset_name(name): Shard(values) for name, values in columns.items()}
    return shards | {"columns": list(columns)}


def dataset_name(column: str) -> str:
    """Escape what HDF5, or the layout of a features file, would take for something else."""
    reserved = column in (".", "X", "columns", "label", "named", "categorical", "reading")
    return f"%{ord(column[0]):X}{column[1:]}" if reserved else quote(column, safe=" ")


def _consume(
    comm: Comm, blocks: Iterable[Block], write: Callable[[Block], Any], path: PathLike
) -> dict[str, Array]:
    """Pass each block to `write`, and return empty columns of the types that all ranks share."""
    empty: dict[str, Array] = {}
    pending, rows = iter(blocks), 0
    with comm.agree_on_errors():
        for block in pending:
            columns = {name: np.asarray(values) for name, values in block.items()}
            length = len(next(iter(columns.values())))
            if not rows:
                empty, rows = {name: values[:0].copy() for name, values in columns.items()}, length
            try:
                with writing(path):
                    for part in tiles(length, min(ROWS_AT_ONCE, 1 + CELLS_AT_ONCE // len(columns))):
                        write({name: values[part] for name, values in columns.items()})
            except InputError:
                for _ in pending:  # making a block may be collective
                    pass
                raise
    return max(comm.allgather((bool(rows), bool(empty), empty)), key=lambda entry: entry[:2])[2]


def _polars(block: Block) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame(
        pl.Series(name, values.tolist(), pl.String)
        if values.dtype.kind in "OUT"
        else pl.Series(name, values, nan_to_null=True)
        for name, values in block.items()
    )


def _csv(block: Block) -> bytes:
    import polars as pl

    text = pl.col(pl.String).str.replace(FORMULA, "'$1").replace("", None)
    return _polars(block).with_columns(text).write_csv(include_header=False).encode()


def _spool_csv(comm: Comm, blocks: Iterable[Block], spool: IO[bytes], path: PathLike) -> bytes:
    """Write this rank's rows into `spool`, and return the header."""
    names = _consume(comm, blocks, lambda block: spool.write(_csv(block)), path)
    return _csv({name: np.array([name]) for name in names}) if names and comm.rank == 0 else b""


def _pieces(spool: IO[bytes]) -> Iterator[bytes]:
    spool.seek(0)
    return iter(lambda: spool.read(PIECE_BYTES), b"")


def _write_csv(comm: Comm, blocks: Iterable[Block], path: PathLike) -> None:
    with (
        replacing(comm, path) as temporary,
        tempfile.SpooledTemporaryFile(PIECE_BYTES, dir=str(temporary.parent)) as spool,
    ):
        header = _spool_csv(comm, blocks, spool, path)
        with comm.agree_on_errors(), writing(path):
            if comm.rank == 0:
                temporary.write_bytes(header)
        start = comm.span(len(header) + spool.tell())[0] + len(header)
        with comm.agree_on_errors(), writing(path):
            write_at(
                comm,
                temporary,
                ((start + i * PIECE_BYTES, p) for i, p in enumerate(_pieces(spool))),
            )


def _print(comm: Comm, header: bytes, spool: IO[bytes]) -> None:
    """Launchers mix the ranks' standard outputs, so rank 0 prints for all."""
    sizes = comm.allgather(spool.tell())

    def received() -> Iterator[Any]:
        yield header
        yield from _pieces(spool)
        for rank in range(1, comm.size):
            for part in tiles(sizes[rank], PIECE_BYTES):
                piece = np.empty(part.stop - part.start, np.uint8)
                comm.transfer([], [(rank, piece)])()
                yield piece.data

    pieces = received() if comm.rank == 0 else iter(())
    for piece in _pieces(spool) if comm.rank else ():
        comm.transfer([(0, np.frombuffer(piece, np.uint8))], [])()
    with comm.agree_on_errors():
        try:
            print_bytes(pieces)
        finally:
            for _ in pieces:  # after `| head`, the other ranks are still sending
                pass


def _write_parquet(comm: Comm, blocks: Iterable[Block], path: PathLike) -> None:
    """Parquet has one writer: each rank writes parts, and rank 0 streams them into one file."""
    import polars as pl

    parts: list[Path] = []
    with replacing(comm, path) as temporary:

        def write_part(block: Block) -> None:
            parts.append(Path(f"{temporary}.{comm.rank}.{len(parts)}"))
            with _reported(path):
                _polars(block).write_parquet(parts[-1], compression="lz4")

        def merge() -> None:
            scans = [pl.scan_parquet(part, glob=False) for rank in everyone for part in rank]
            with _reported(path):
                table = pl.concat([_polars(empty).lazy(), *scans], how="vertical_relaxed")
                table.sink_parquet(temporary)

        try:
            empty = _consume(comm, blocks, write_part, path)
            everyone = comm.allgather(parts)
            comm.on_root(merge)
        finally:
            for part in parts:
                part.unlink(missing_ok=True)


@contextmanager
def _reported(path: PathLike) -> Iterator[None]:
    import polars as pl

    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot write {path}: {error}.") from error


def _write_hdf5(comm: Comm, blocks: Iterable[Block], path: PathLike, room: float) -> None:
    from lowrank_io.storage.hdf5 import write_tree

    held: list[Block] = []

    def hold(block: Block) -> None:
        nonlocal room
        held.append(block)
        if (room := room - HDF5_COPIES * sum(values.nbytes for values in block.values())) < 0:
            raise InputError(
                f"{path} does not fit in memory (--memory). Write .csv or .parquet, which are "
                "streamed."
            )

    empty = _consume(comm, blocks, hold, path)
    columns = {name: np.concatenate([empty[name], *(b[name] for b in held)]) for name in empty}
    write_tree(comm, path, table_tree(columns))
