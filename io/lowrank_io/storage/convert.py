"""Writes a frame as HDF5 from which the reader makes the same frame."""

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.storage.atomic import PathLike
from lowrank_io.storage.hdf5 import Json, Shard, Tree, write_tree
from lowrank_io.storage.output import table_tree
from lowrank_io.table.columns import Numbers, Text
from lowrank_io.table.frame import Frame
from lowrank_io.table.names import position_of


def write_frame(frame: Frame, path: PathLike) -> None:
    """Collective."""
    tree = _table(frame) if frame.matrix is None else _matrix(frame)
    write_tree(frame.comm, path, tree | {"reading": Json(frame.source.recorded())})


def _table(frame: Frame) -> Tree:
    def values(name: str) -> Array:
        column = frame.raw(name)
        spelled = isinstance(column, Text) or column.decimals > 0
        if name == frame.label_name and frame.comm.any(spelled):
            return column.texts()
        return frame.typed_values(name)

    tree = table_tree({name: values(name) for name in frame.columns})
    described = {"label": frame.label_name, "categorical": list(frame.source.categorical)}
    return tree | described | {"named": frame.named}


def _matrix(frame: Frame) -> Tree:
    X, comm = frame.matrix, frame.comm
    assert X is not None
    tree: Tree = {"X": Shard(X)}
    if (first_index := getattr(frame.matrix_names, "first_index", None)) is not None:
        tree["first_index"] = first_index
    if frame.label_name and position_of(frame.matrix_names, frame.label_name) is not None:
        raise InputError(
            f"{frame.source.name} is a matrix that holds its label. Convert it without --y, and "
            "give --y when training."
        )
    for name, column in frame.columns.items():
        text = comm.any(isinstance(column, Text))
        tree["y"] = Shard(column.texts() if text else frame.typed_values(name))
        if not text and isinstance(column, Numbers):
            tree["spellings"] = list(column.spellings.items())
    return tree
