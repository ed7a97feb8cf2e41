"""Replacing a file atomically, with every rank writing its own part."""

import glob
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm

PathLike: TypeAlias = str | os.PathLike[str]

# A temporary file untouched for this long was left by a run that was killed.
STALE_SECONDS = 3600
unfinished: set[Path] = set()  # temporary files, for a signal to remove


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
        for left in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.tmp"):
            with suppress(OSError):
                if time.time() - left.stat().st_mtime > STALE_SECONDS:
                    left.unlink()

    comm.on_root(probe)
    if comm.size > 1:
        _check_shared(comm, target)


def _check_shared(comm: Comm, target: Path) -> None:
    """Every rank writes its own part, so each must see the folder that rank 0 sees."""
    marker = _temporary(comm, target)
    try:
        comm.on_root(marker.touch)
        if comm.any(not marker.exists()):
            raise InputError(f"Cannot write {target}: not all nodes share its folder.")
    finally:
        if comm.rank == 0:
            marker.unlink(missing_ok=True)


def _temporary(comm: Comm, target: Path) -> Path:
    return target.with_name(f".{target.name}.{comm.broadcast(secrets.token_hex(4))}.tmp")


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
    temporary = _temporary(comm, target)
    unfinished.add(temporary)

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
        unfinished.discard(temporary)


def write_text(comm: Comm, path: PathLike, lines: Callable[[], Iterable[str]]) -> None:
    """Replace `path` by the lines that rank 0 makes. Collective."""

    def write() -> None:
        with writing(path), open(temporary, "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines())

    with replacing(comm, path) as temporary:
        comm.on_root(write)


def write_at(path: Path, pieces: Iterable[tuple[int, Any]]) -> None:
    """Write (offset, bytes) pieces into a file that other ranks write too. Local."""
    with open(os.open(path, os.O_WRONLY), "wb") as file:
        for offset, piece in pieces:
            file.seek(offset)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
