"""What an HDF5 file holds as data, whichever tool wrote it. Local."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import h5py

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.storage.checksums import is_sealed
from lowrank_io.storage.hdf5 import JSON_SUFFIX, StoredCsr, checked_hdf5

OWN_KINDS = ("psvm-mpi ", "mf-mpi ", "lowrank-mpi ")
ROLES = ("X", "y", "user", "item", "rating", "time")


@contextmanager
def open_file(path: str) -> Iterator[h5py.File]:
    """A file that this package wrote is checked as it is read. Local."""
    with ExitStack() as stack:
        if is_sealed(path):
            raw = stack.enter_context(open(path, "rb"))
            yield stack.enter_context(checked_hdf5(raw, sealed=True))
        else:
            yield stack.enter_context(_open_unlocked(path))


def _open_unlocked(path: str) -> h5py.File:
    """Open for reading, with no lock, which some cluster file systems lack. Local.

    If this process has the file open already, HDF5 insists on the same locking as then.
    """
    for locking in (False, None, True):
        try:
            return h5py.File(path, "r", locking=locking)
        except OSError as error:
            if "locking" not in str(error):
                raise
    return h5py.File(path, "r", locking="best-effort")


def own_attributes(file: h5py.File, path: str) -> dict[str, Any]:
    """Return what this package recorded. Another tool's `label` or `columns` means nothing here."""
    if isinstance(kind := file.attrs.get("kind"), str) and kind.startswith(OWN_KINDS):
        raise InputError(f"{path} is a {kind}, not data.")
    if not any(name + JSON_SUFFIX in file.attrs for name in ("reading", "columns")):
        return {}
    return {
        name.removesuffix(JSON_SUFFIX): json.loads(value) if name.endswith(JSON_SUFFIX) else value
        for name, value in list(file.attrs.items())
    }


def root_arrays(file: h5py.File) -> dict[str, Any]:
    """Return the root's members; the arrays among them have a shape, and are sliced by rows."""
    # h5py's iterator holds its global lock, and would keep it if an error ended the loop.
    members = list(file.items())
    return {name: _array(name, member) for name, member in members if name[0] != "#"}


def _array(name: str, member: Any) -> Any:
    if member is None:
        if name in ROLES:
            raise InputError(f"{name} is a link to a file or data set that is missing.")
        return None
    if isinstance(member, h5py.Dataset):
        _check_sources(member)
    if (kind := _text(member.attrs.get("MATLAB_class"))) is not None:
        numeric = kind.startswith(("double", "single", "int", "uint", "logical"))
        if numeric and isinstance(member, h5py.Dataset) and "MATLAB_empty" not in member.attrs:
            return _Transposed(member, name != "X")
        if name in ROLES:
            raise InputError(f"{name} must be a full MATLAB array of numbers. Convert it first.")
        return None
    if name == "X" and isinstance(member, h5py.Group):
        if not {"data", "indices", "indptr"} <= set(member) or "shape" not in member.attrs:
            raise InputError("the group X needs data, indices, indptr and a shape attribute.")
        forms = (_text(member.attrs.get(key)) for key in ("encoding-type", "format"))
        if any(form and form.startswith("csc") for form in forms):
            raise InputError("X is stored by columns (CSC). Save X.tocsr() in its place.")
        for part in ("data", "indices", "indptr"):
            _check_sources(member[part])
        return StoredCsr(member, tuple(member.attrs["shape"]))
    return member


def _text(attribute: Any) -> str | None:
    if isinstance(attribute, bytes):
        return attribute.decode(errors="replace")
    return attribute if isinstance(attribute, str) else None


def _check_sources(dataset: h5py.Dataset) -> None:
    """HDF5 reads a virtual data set's fill value, in silence, where it finds no source."""
    if not dataset.is_virtual:
        return
    own = dataset.file.filename
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", os.path.dirname(own))
    folders = [*filter(None, prefixes.split(":")), os.path.dirname(own), ""]
    for path, name in sorted({(s.file_name, s.dset_name) for s in dataset.virtual_sources()}):
        tail = os.path.basename(path) if os.path.isabs(path) else path
        places = [path] if os.path.isabs(path) else []  # in the order in which HDF5 looks
        places += [own] if path == "." else [os.path.join(folder, tail) for folder in folders]
        if found := next(filter(os.path.isfile, places), None):
            with open_file(found) as file:
                if isinstance(source := file.get(name), h5py.Dataset):
                    _check_sources(source)
                    continue
        raise InputError(
            f"{dataset.name} is a virtual data set, and its source {name} in {path} is missing."
        )


class _Transposed:
    """MATLAB stores by columns, so HDF5 shows its matrices transposed, and a vector as a matrix."""

    def __init__(self, dataset: h5py.Dataset, may_be_vector: bool) -> None:
        self._dataset, self.nbytes = dataset, dataset.nbytes
        self._vector = may_be_vector and dataset.ndim == 2 and 1 in dataset.shape
        self.shape = (dataset.size,) if self._vector else dataset.shape[::-1]

    def __getitem__(self, rows: slice) -> Array:
        if not self._vector:
            return self._dataset[..., rows].T
        return self._dataset[0, rows] if len(self._dataset) == 1 else self._dataset[rows, 0]
