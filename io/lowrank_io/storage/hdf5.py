"""HDF5 files as nested dictionaries: written atomically by all ranks, read by slices.

    dict -> group        array, Shard -> data set, or for CSR a group
    number, text, bool -> attribute        anything else -> attribute holding JSON

Rank 0 lays the file out; every rank then writes its shards at their offsets, so that no rank is a
funnel and serial HDF5 is enough.
"""

import io
import json
import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from lowrank_io import csr
from lowrank_io.arrays import Array, Matrix, narrowed, tiles
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage import checksums
from lowrank_io.storage.atomic import PathLike, keep_private, replacing, write_at, writing

type Tree = dict[str, Any]

FORMAT_VERSION = 2
JSON_SUFFIX = ".json"
CSR_PARTS = ("data", "indices", "indptr", "shape")


@dataclass
class Shard:
    """This rank's rows of a data set whose blocks follow each other in rank order.

    The type and the shape of a row must be the same on all ranks. Text is stored as UTF-8 bytes.
    """

    rows: Matrix


@dataclass
class Json:
    """A dictionary to be stored as one attribute, not as a group."""

    value: Any


class StoredCsr:
    """A CSR matrix on disk."""

    def __init__(self, arrays: Mapping[str, Any], shape: tuple[int, ...]) -> None:
        self._arrays, self.shape = arrays, shape
        self.nbytes = arrays["data"].nbytes + arrays["indices"].nbytes
        if len(shape) != 2 or arrays["indptr"].shape != (shape[0] + 1,):
            raise InputError("X must be a CSR matrix, whose indptr is one longer than its rows.")

    def __getitem__(self, rows: slice) -> Matrix:
        first, last, _ = rows.indices(self.shape[0])
        indptr = self._arrays["indptr"][first : last + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        values, indices = (self._arrays[name][stored] for name in ("data", "indices"))
        X = csr.matrix(values, narrowed(indices), narrowed(indptr - indptr[0]), int(self.shape[1]))
        X.check_format()  # compiled loops trust the indices
        return X


def write_tree(comm: Comm, path: PathLike, tree: Tree, kind: str | None = None) -> None:
    """Replace `path` by the tree; a `kind` marks a model or a checkpoint. Collective."""
    leaves = dict(_leaves(comm, _marked(tree, kind) if kind else tree))
    shards = {name: _storable(v.rows) for name, v in leaves.items() if isinstance(v, Shard)}
    for name, rows in shards.items():
        if rows.dtype.kind == "S":
            shards[name] = rows.astype(f"S{comm.max(rows.itemsize)}", copy=False)
    spans = {name: comm.span(len(rows)) for name, rows in shards.items()}

    def lay_out(temporary: Path) -> dict[str, int]:
        # Through a Python file, a full disk is an OSError; HDF5's own driver can crash on it.
        with writing(path), open(temporary, "w+b") as raw, h5py.File(raw, "w") as file:
            for name, value in leaves.items():
                if name not in shards:
                    _write_leaf(file, name, value)
            return {name: _reserve(file, name, shards[name], spans[name][1]) for name in shards}

    with replacing(comm, path) as temporary:
        offsets = comm.on_root(lambda: lay_out(temporary))
        pieces = [
            (offsets[name] + spans[name][0] * rows[:1].nbytes, rows.reshape(-1).view(np.uint8))
            for name, rows in shards.items()
            if rows.size
        ]
        with comm.agree_on_errors(), writing(path):
            if pieces:
                write_at(comm, temporary, pieces)
        _seal(comm, temporary, path)


def _seal(comm: Comm, temporary: Path, path: PathLike) -> None:
    """Append the checksums, of which each rank computes a part."""
    with comm.agree_on_errors(), writing(path), open(temporary, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        sums = checksums.block_sums(file, comm.block(checksums.block_count(size)), size)
    trailer = checksums.trailer(comm.concatenate(sums), size)
    with comm.agree_on_errors(), writing(path):
        if comm.rank == 0:
            write_at(Comm(), temporary, [(size, trailer)])


def tree_bytes(tree: Tree, kind: str) -> bytes:
    """Return the content of the file that one rank would write. Local."""
    with h5py.File(content := io.BytesIO(), "w") as file:
        for name, value in _leaves(Comm(), _marked(tree, kind)):
            _write_leaf(file, name, value.rows if isinstance(value, Shard) else value)
    size = content.seek(0, os.SEEK_END)
    sums = checksums.block_sums(content, slice(0, checksums.block_count(size)), size)
    return content.getvalue() + checksums.trailer(sums, size)


@contextmanager
def checked_hdf5(raw: IO[bytes], sealed: bool = False) -> Iterator[h5py.File]:
    """Open a file whose damaged blocks raise OSError; `sealed` says that it has had checksums."""
    try:
        with h5py.File(checked := checksums.CheckedFile(raw), "r") as file:
            ours = sealed or ("kind" in file.attrs and file.attrs.get("format_version", 0) > 1)
            if ours and checked.lost_its_trailer():
                raise OSError("it has lost its checksums")
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        # HDF5 would crash at exit on an access list that still points to the Python file.
        traceback.clear_frames(error.__traceback__)
        raise


@contextmanager
def open_tree(comm: Comm, path: PathLike | io.BytesIO, kind: str) -> Iterator[Tree]:
    """Open a file that `write_tree` wrote. Collective; the body must hold no collective.

    Data sets are left on disk: read one with `read_rows`.
    """
    with comm.agree_on_errors(), path if isinstance(path, io.BytesIO) else open(path, "rb") as raw:
        keep_private([] if isinstance(path, io.BytesIO) else [path])
        try:
            with checked_hdf5(raw) as file:
                _check_kind(path, file.attrs, kind)
                yield _read_group(file)
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(
                f"{path} is not a whole {kind}: it is truncated, damaged, changed by another "
                f"program, or another kind of file ({error})."
            ) from error


def read_rows(dataset: h5py.Dataset, rows: slice = slice(None)) -> Array:
    """Read some rows of a data set; text comes back as str. Local."""
    values = dataset[rows]
    return np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values


def read_some(dataset: h5py.Dataset, rows: slice | Array) -> Array:
    """Read a slice of numeric rows, or rising ones, and little else of the file. Local."""
    if isinstance(rows, slice):
        return dataset[rows]
    result = np.empty((len(rows), *dataset.shape[1:]), dataset.dtype)
    pieces = rows * result[:1].nbytes // checksums.BLOCK_BYTES
    for first, stop in pairwise(np.flatnonzero(np.diff(pieces, prepend=-1, append=-1))):
        some = rows[first:stop]
        result[first:stop] = dataset[some[0] : some[-1] + 1][some - some[0]]
    return result


def read_whole(tree: Tree) -> Tree:
    """Read every data set of an opened tree. Local."""

    def read(value: Any) -> Any:
        if isinstance(value, h5py.Dataset):
            return read_rows(value)
        if not isinstance(value, dict):
            return value
        return StoredCsr(value, value["shape"])[:] if "indptr" in value else read_whole(value)

    return {name: read(value) for name, value in tree.items()}


def plain(value: Any) -> Any:
    """Turn a numpy value into one that JSON can hold; the `default` of `json.dumps`."""
    return value.tolist()


def _marked(tree: Tree, kind: str) -> Tree:
    return tree | {"kind": kind, "format_version": FORMAT_VERSION}


def _leaves(comm: Comm, tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if csr.is_sparse(value):
            value = {part: getattr(value, part) for part in CSR_PARTS}
        elif isinstance(value, Shard) and csr.is_sparse(X := value.rows):
            ends = X.indptr[bool(comm.rank) :].astype(np.int64) + comm.span(X.nnz)[0]
            shards = map(Shard, (X.data, X.indices.astype(np.int32, copy=False), ends))
            value = dict(zip(CSR_PARTS, (*shards, (comm.sum(X.shape[0]), X.shape[1])), strict=True))
        if isinstance(value, dict) and value:
            yield from _leaves(comm, value, f"{prefix}/{name}")
        else:
            yield f"{prefix}/{name}", value


def _storable(array: Array) -> Array:
    if array.dtype.kind in "UOT":
        parts = (array[part].tolist() for part in tiles(max(1, len(array)), 2**16))
        return np.concatenate([np.array([text.encode() for text in part], "S") for part in parts])
    return np.ascontiguousarray(array)


def _write_leaf(file: h5py.File, path: str, value: Any) -> None:
    parent, _, name = path.rpartition("/")
    group = file.require_group(parent or "/")
    if isinstance(value, np.ndarray):
        group[name] = _storable(value)
    elif isinstance(value, str | int | float | np.number | np.bool_):
        group.attrs[name] = str(value) if isinstance(value, str) else value
    elif isinstance(value, tuple) and name == "shape":
        group.attrs[name] = value
    else:
        value = value.value if isinstance(value, Json) else value
        group.attrs[name + JSON_SUFFIX] = json.dumps(value, default=plain)


def _reserve(file: h5py.File, name: str, rows: Array, total: int) -> int:
    """Allocate a contiguous data set without filling it, and return where it starts."""
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    shape = (total, *rows.shape[1:])
    dataset = file.create_dataset(name, shape, rows.dtype, dcpl=layout, fill_time="never")
    return dataset.id.get_offset() if dataset.size else 0


def _check_kind(path: object, attributes: Any, kind: str) -> None:
    found = attributes.get("kind")
    if found != kind:
        instead = f"; it is a {found}" if isinstance(found, str) else ""
        raise InputError(f"{path} is not a {kind}{instead}.")
    if attributes["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {attributes['format_version']}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade lowrank-mpi."
        )


def _read_group(group: h5py.Group) -> Tree:
    members = list(group.items())  # h5py's iterator would keep its global lock after an error
    tree = {name: _read_group(v) if isinstance(v, h5py.Group) else v for name, v in members}
    for name, value in list(group.attrs.items()):
        if name.endswith(JSON_SUFFIX):
            tree[name.removesuffix(JSON_SUFFIX)] = json.loads(value)
        else:
            tree[name] = value if isinstance(value, str) else value.tolist()
    return tree
