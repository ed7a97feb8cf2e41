"""Expands files, folders and globs into the files of one data set. Local."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from lowrank_io.errors import InputError, did_you_mean
from lowrank_io.storage.atomic import PathLike

type Paths = PathLike | Sequence[PathLike]

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class DataFile:
    path: str
    partitions: dict[str, str] = field(default_factory=dict)  # from `key=value` folders


def as_list(paths: Paths) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def expand(paths: Paths) -> list[DataFile]:
    """Arguments keep their order; what a folder or a glob holds is sorted by name."""
    files = [file for path in as_list(paths) for file in _expand(path)]
    if not files:
        raise InputError("No data file was named.")
    seen: set[str] = set()
    for file in files:
        if (real := os.path.realpath(file.path)) in seen:
            raise InputError(f"{file.path} is named twice, so its rows would count twice.")
        seen.add(real)
    return files


def existing_files(paths: Sequence[str]) -> Iterator[str]:
    """Yield what `expand` would find, leaving it to the reader to complain of the rest."""
    for path in paths:
        with suppress(InputError):
            yield from (file.path for file in _expand(path))


def _expand(path: str) -> list[DataFile]:
    if re.match(r"[A-Za-z][\w+.-]+://", path):
        raise InputError(f"{path} is a URL. Download it first, and give the file's path.")
    path = os.path.expanduser(path)
    if os.path.isfile(path):
        return [DataFile(path)]
    if os.path.isdir(path):
        root, found = path, list(_walk(path))
    elif os.path.exists(path):
        raise InputError(f"{path} is not a regular file. Save the data in one first.")
    elif wildcard := re.search(r"[*?[]", path):
        root = os.path.dirname(path[: wildcard.start()])
        matches = [m for m in glob.glob(path, recursive=True) if not _hidden(os.path.basename(m))]
        found = list({file for match in matches for file in _walk(match)})
    else:
        folder, name = os.path.split(path)
        beside = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        raise InputError(f"{path}: No such file or directory.{did_you_mean(name, beside)}")
    if not found:
        raise InputError(f"{path}: no data files found.")
    return [DataFile(file, _partitions(file, root)) for file in sorted(found)]


def _hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _walk(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    for name in os.listdir(path):
        if not _hidden(name):
            yield from _walk(os.path.join(path, name))


def _partitions(file: str, root: str) -> dict[str, str]:
    folders = Path(os.path.relpath(file, root or ".")).parent.parts
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): "" if value == NULL_PARTITION else unquote(value) for key, value in pairs}
