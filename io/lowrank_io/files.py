"""Replacing a file atomically, with every rank writing its own part."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from lowrank_io.comm import Comm
from lowrank_io.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def check_output(comm: Comm, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work, an output that cannot be written or is also an input. Collective."""
    target = Path(os.path.realpath(path))

    def probe() -> None:
        if target.exists():
            if not target.is_file():
                raise InputError(f"Cannot write {path}: it is not a regular file.")
            if any(os.path.exists(source) and target.samefile(source) for source in inputs):
                raise InputError(f"{path} is an input of this command. Name another output.")
        with writing(path):
            tempfile.TemporaryFile(dir=target.parent).close()

    comm.on_root(probe)


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Report a failing disk under the name that the user gave, not the temporary one. Local."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {path}: {reason}.") from error


@contextmanager
def replacing(comm: Comm, path: PathLike) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` only if the body succeeds. Collective."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name}.{comm.broadcast(secrets.token_hex(4))}.tmp")

    def commit() -> None:
        with writing(path):
            with open(temporary, "rb") as file:
                os.fsync(file.fileno())
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)

    try:
        yield temporary
        comm.barrier()
        comm.on_root(commit)
    finally:
        if comm.rank == 0 and temporary.exists():
            temporary.unlink()


def write_at(path: Path, pieces: Iterable[tuple[int, Any]]) -> None:
    """Write (offset, bytes) pieces into a file that other ranks write too. Local."""
    with open(os.open(path, os.O_WRONLY), "wb") as file:
        for offset, piece in pieces:
            file.seek(offset)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
