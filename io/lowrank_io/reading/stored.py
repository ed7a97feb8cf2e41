"""Binary formats, each as a length and a way to read a range of its rows. Local."""

import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.lib import format as npy

from lowrank_io.arrays import Array, narrowed
from lowrank_io.csr import canonical_csr, is_sparse
from lowrank_io.errors import InputError
from lowrank_io.reading.hdf5_data import open_file, own_attributes, root_arrays
from lowrank_io.runtime.threads import claim_polars
from lowrank_io.storage.hdf5 import StoredCsr
from lowrank_io.storage.output import dataset_name
from lowrank_io.table.columns import Numbers, as_column
from lowrank_io.table.from_python import Parts, take_apart
from lowrank_io.table.names import Numbered, listed


@dataclass
class Stored:
    rows: int
    size: int  # bytes of memory that all rows would take
    read: Callable[[slice], Parts]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # what `convert` recorded


@contextmanager
def _damage(path: str, *errors: type[BaseException]) -> Iterator[None]:
    errors += OSError, ValueError, KeyError, EOFError, RuntimeError, TypeError
    try:
        yield
    except InputError as error:
        raise error if path in str(error) else InputError(f"{path}: {error}") from None
    except errors as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read: it may be damaged ({reason}).") from error


@contextmanager
def open_hdf5(path: str) -> Iterator[Stored]:
    with _damage(path), open_file(path) as file:
        attributes = own_attributes(file, path)
        yield _from_arrays(root_arrays(file), attributes)


@contextmanager
def open_npy(path: str) -> Iterator[Stored]:
    with _damage(path):
        array = np.load(path, mmap_mode="r")
        yield Stored(len(array), array.nbytes, lambda rows: take_apart(np.array(array[rows])))


@contextmanager
def open_npz(path: str) -> Iterator[Stored]:
    with _damage(path, zipfile.BadZipFile, zlib.error), zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if not all(name.endswith(".npy") for name in members):
            if {"[Content_Types].xml", "mimetype"} & set(members):
                raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
            raise InputError(f"{path} is a zip archive of several files. Unpack it first.")
        arrays: dict[str, Any] = {name[:-4]: _Zipped(archive, name) for name in members}
        if {"format", "shape", "data"} <= arrays.keys():  # from scipy.sparse.save_npz
            from scipy import sparse

            shape = tuple(arrays["shape"][:])
            by_rows = np.load(archive.open("format.npy")).item() in (b"csr", "csr")
            X = StoredCsr(arrays, shape) if by_rows else canonical_csr(sparse.load_npz(path))
            arrays = {"X": X}
        elif len(arrays) == 1:
            arrays = {"X": next(iter(arrays.values()))}
        yield _from_arrays(arrays, {})


@contextmanager
def open_parquet(path: str) -> Iterator[Stored]:
    import polars as pl

    claim_polars()
    with _damage(path, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        table = pl.scan_parquet(os.path.abspath(path), glob=False, hive_partitioning=False)
        names = [n for n in table.collect_schema() if not n.startswith("__index_level_")]  # pandas'
        rows = table.select(pl.len()).collect().item()
        schema = table.collect_schema()
        unread = [
            pl.lit(None, schema[name]).alias(name) for name in names if schema[name].is_nested()
        ]
        selected = table.select(pl.selectors.by_name(names)).with_columns(unread)
        yield Stored(rows, 8 * rows * len(names), lambda part: take_apart(selected[part].collect()))


def _from_arrays(arrays: dict[str, Any], attributes: Mapping[str, Any]) -> Stored:
    """`X` with or without `y`, or else a column for each array."""
    if "X" in arrays and len(getattr(arrays["X"], "shape", ())) == 2:
        names = ["X", "y"] if "y" in arrays else ["X"]
    elif "columns" in attributes:
        names = [dataset_name(name) for name in attributes["columns"]]
    else:
        names = [name for name in arrays if len(getattr(arrays[name], "shape", ())) == 1]
        if len(names) < max(len(arrays), 1) and not {"user", "item"} <= set(names):
            raise InputError(
                "expected a matrix X with labels y, or user, item and rating; it holds "
                f"{listed(list(arrays)) or 'nothing'}."
            )
        if {"user", "item"} <= set(names):
            length = arrays["user"].shape[0]
            names = [n for n in names if n in ("item", "rating") or arrays[n].shape[0] == length]
    lengths = {name: (getattr(arrays[name], "shape", ()) or (0,))[0] for name in names}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {rows:,}" for name, rows in lengths.items())
        raise InputError(f"the arrays differ in rows: {found}.")

    def read(rows: slice) -> Parts:
        if names[0] == "X" and len(arrays["X"].shape) == 2:
            parts = take_apart(*(arrays[name][rows] for name in names))
            parts.label_dtype = None
            if "first_index" in attributes:
                width = len(parts.matrix_names)
                parts.matrix_names = Numbered(width, int(attributes["first_index"]))
                parts.columns, parts.label_name = {"C1": parts.columns["y"]}, "C1"
                if isinstance(label := parts.columns["C1"], Numbers):
                    label.spellings = dict(attributes.get("spellings", ()))
            return parts
        return Parts(
            {unquote(name): as_column(narrowed(arrays[name][rows])) for name in names},
            label_name=attributes.get("label", "y" if "y" in names else None),
            named=bool(attributes.get("named", True)),
            categorical=attributes.get("categorical", ()),
        )

    size = sum(arrays[n].data.nbytes if is_sparse(arrays[n]) else arrays[n].nbytes for n in names)
    return Stored(lengths[names[0]], size, read, attributes)


class _Zipped:
    """An array in an .npz file, of which a range of rows is read without holding the rest."""

    def __init__(self, archive: zipfile.ZipFile, member: str) -> None:
        self._archive, self._member = archive, member
        with archive.open(member) as stream:
            old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            self.shape, self._by_columns, self._dtype = read_header(stream)
            self._start = stream.tell()
        if self._dtype.hasobject:
            raise InputError(f"{member} holds pickled objects, which are never loaded.")
        self.nbytes = math.prod(self.shape) * self._dtype.itemsize

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize
        with self._archive.open(self._member) as stream:
            if self._by_columns:
                return npy.read_array(stream)[rows].copy()
            stream.seek(self._start + start * row_bytes)
            data = bytearray(stream.read((stop - start) * row_bytes))
        return np.frombuffer(data, self._dtype).reshape(stop - start, *self.shape[1:])
