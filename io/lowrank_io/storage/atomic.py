"""Replacing a file atomically, with every rank writing its own part."""

import fcntl
import glob
import os
import secrets
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm

type PathLike = str | os.PathLike[str]

# A temporary file untouched for this long was left by a run that was killed.
STALE_SECONDS = 3600
unfinished: set[Path] = set()  # temporary files, for a signal to remove


_withheld = 0  # the permissions that some input of this process lacks
_loaded: dict[Path, tuple[int, int]] = {}  # the versions of files that may be replaced


def keep_private(paths: Iterable[PathLike]) -> None:
    """Let nobody read this process's later files who cannot read these. Local."""
    global _withheld
    for status in map(os.stat, paths):
        if not status.st_mode & stat.S_IROTH:
            same_group = status.st_mode & stat.S_IRGRP and status.st_gid == os.getegid()
            _withheld |= stat.S_IRWXO if same_group else stat.S_IRWXO | stat.S_IRWXG


def guard(path: PathLike) -> None:
    """Refuse to replace this file later, if another process has replaced it by then. Local."""
    with suppress(OSError):
        _loaded[Path(os.path.realpath(path))] = _version(path)


def _version(path: PathLike) -> tuple[int, int]:
    with open(path, "rb") as file:  # which makes NFS ask the server
        status = os.fstat(file.fileno())
    return status.st_ino, status.st_mtime_ns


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
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {path}: {reason}.") from error


@contextmanager
def replacing(comm: Comm, path: PathLike) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` only if the body succeeds. Collective."""
    target = Path(os.path.realpath(path))
    temporary = _temporary(comm, target)
    unfinished.add(temporary)

    def create() -> None:
        with writing(path):
            temporary.touch(0o666 & ~_withheld)

    def commit() -> None:
        with writing(path), ExitStack() as stack:
            with open(temporary, "rb") as file:
                os.fsync(file.fileno())
            if target in _loaded:
                with suppress(OSError):  # without locks, the check below still leaves little time
                    stack.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
                    fcntl.flock(folder, fcntl.LOCK_EX)
                if _loaded.pop(target) != _version(target):
                    raise InputError(
                        f"Another run has replaced {path} since this one read it, so nothing was "
                        "saved. Run this command again."
                    )
            if target.exists():
                temporary.chmod(target.stat().st_mode & ~_withheld)
            temporary.replace(target)

    try:
        comm.on_root(create)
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


def print_bytes(pieces: Iterable[Any]) -> None:
    """Write to standard output, which when unbuffered would drop a short write's rest. Local."""
    with writing("standard output"), open(1, "wb", closefd=False) as output:
        output.writelines(pieces)


def write_at(comm: Comm, path: Path, pieces: Iterable[tuple[int, Any]]) -> None:
    """Write (offset, bytes) pieces into a file that the other ranks write too. Local."""
    # Without O_DSYNC, Linux's NFS client widens a write to its page, over another node's bytes.
    with open(os.open(path, os.O_WRONLY | (os.O_DSYNC if comm.size > 1 else 0)), "wb") as file:
        for offset, piece in pieces:
            file.seek(offset)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
