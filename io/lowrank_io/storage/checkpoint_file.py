"""The file that a run's state is saved in, at intervals and on request.

Trainers reach it through `Checkpoint`.
"""

import json
import math
import secrets
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.errors import InputError, Stopped
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.keyed_random import hashed
from lowrank_io.storage.atomic import PathLike, check_output
from lowrank_io.storage.hdf5 import Json, Tree, open_tree, plain, write_tree

KIND = "lowrank-mpi checkpoint"
NOW_AUTOMATIC = {"hyper_param": 1.0, "epsilon": 0.1}  # the defaults of version 1


class CheckpointFile:
    """With no path, nothing is saved and nothing resumed."""

    def __init__(
        self, comm: Comm, path: PathLike | None = None, interval: float = math.inf
    ) -> None:
        self._comm, self.path, self._interval = comm, path, interval
        self._saved_at = time.monotonic()
        self._identity: dict[str, Any] = {}
        self._settled = False
        self.resumed = False
        self.stop_requested = False  # set by a signal handler, on any rank

    @property
    def holds_work(self) -> bool:
        """Whether stopping without a save would lose anything. Local."""
        return bool(self._identity) and not self._settled

    def choose_seed(self, seed: int) -> int:
        """Return `seed`; for -1 the stored one, or else a fresh one. Collective."""
        if seed < 0 and self._exists():
            return self._read(lambda tree: tree["identity"]["seed"])
        return int(seed) if seed >= 0 else self._comm.broadcast(secrets.randbelow(2**31))

    def resume(self, identity: Callable[[], dict[str, Any]]) -> None:
        """Tie the file to this run, and see whether an earlier one left it. Collective.

        `identity` gives the options, `seed` among them, and the data's `fingerprint` as `data`.
        """
        if self.path is None:
            return
        check_output(self._comm, self.path)
        ours = json.loads(json.dumps(identity(), default=plain))
        if self._exists():
            theirs, version = self._read(lambda tree: (tree["identity"], tree["format_version"]))
            differing = [name for name in theirs | ours if theirs.get(name) != ours.get(name)]
            if version == 1:
                same = [
                    n
                    for n, old in NOW_AUTOMATIC.items()
                    if (theirs.get(n), ours.get(n)) == (old, -1)
                ]
                differing = [name for name in differing if name in theirs and name not in same]
            # Version 1 had other defaults, so the same command may now have other options.
            if differing and (version > 1 or "data" in differing):
                differences = "; ".join(
                    "the data differs" if name == "data" else
                    f"{name} was {theirs.get(name)}, and is now {ours.get(name)}"
                    for name in differing
                )  # fmt: skip
                raise InputError(
                    f"The checkpoint {self.path} belongs to another run: {differences}. "
                    "Remove it, or name another with --checkpoint."
                )
            self.resumed = not differing
        self._identity = ours

    def read_state[T](self, read: Callable[[Tree], T]) -> T:
        """Return `read(state)`, which takes this rank's part and is local. Collective."""
        return self._read(
            lambda tree: read(tree["state"] if tree["format_version"] > 1 else _migrated(tree))
        )

    def offer(self, state: Callable[[], Tree]) -> None:
        """Save `state()` if that is due; raise Stopped if a rank was told to stop. Collective."""
        if self.path is None:
            return
        due = time.monotonic() - self._saved_at >= self._interval
        due, stop = self._comm.max(np.array([due, self.stop_requested], np.int32))
        if due or stop:
            tree = {"identity": Json(self._identity), "state": state()}
            write_tree(self._comm, self.path, tree, KIND)
            self._saved_at = time.monotonic()
        if stop:
            raise Stopped(f"Stopped. The same command resumes from {self.path}.")

    def settle(self, state: Callable[[], Tree]) -> None:
        """Save the last state, so that a signal need not wait for what follows. Collective."""
        self._saved_at = -math.inf
        self.offer(state)
        self._settled = True

    def remove(self) -> None:
        """Delete the checkpoint, if this run has used it, once the result is safe. Collective."""
        if self._identity and (path := self.path) is not None:
            self._comm.on_root(lambda: Path(path).unlink(missing_ok=True))
        self._identity = {}

    def _exists(self) -> bool:
        return self.path is not None and self._comm.on_root(Path(self.path).exists)

    def _read[T](self, read: Callable[[Tree], T]) -> T:
        assert self.path is not None
        with open_tree(self._comm, self.path, KIND) as tree:
            return read(tree)


def _migrated(tree: Tree) -> Tree:
    """Of version 1, keep the rows in training. Its finished results rest on other defaults."""
    state = tree["state"]
    if "course" in state:  # a recommender's
        state = {"step": "run", "state": state | {"schedule": state["course"]}}
    elif "by_row" not in state.get("state", ()):
        state = {"step": ""}
    return state | {"finished": {}}


def fingerprint(comm: Comm, *arrays: Array) -> int:
    """Hash numeric arrays that are spread by rows, whatever the split. Collective."""
    digest = 0
    for array in arrays:
        values = np.ascontiguousarray(array).reshape(-1)
        bits = values.view(f"u{values.itemsize}")
        first, _ = comm.span(len(bits))
        total = np.zeros(1, np.uint64)  # sums wrap, and so do not depend on their order
        for tile in tiles(len(bits), 2**16):
            places = hashed(np.arange(first + tile.start, first + tile.stop), 0)
            total += hashed(bits[tile] ^ places, 1).sum(keepdims=True)
        digest = zlib.crc32(comm.sum(total).tobytes(), digest)
    return digest
