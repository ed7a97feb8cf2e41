"""Where a run is: the results of its finished parts, and the state of the current one.

Parts nest (a search holds folds, a fold holds pairs of classes), and a finished part's result
replaces those of its own parts. A trainer calls `offer` wherever its state is consistent, every few
seconds at the least. The state must not depend on the rank count.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.checkpoint_file import CheckpointFile
from lowrank_io.storage.hdf5 import Shard, Tree, read_rows, read_whole


@dataclass
class Checkpoint:
    """One part's view of the file; `Checkpoint()` saves nothing. All methods are collective."""

    file: CheckpointFile = field(default_factory=lambda: CheckpointFile(Comm()))
    finished: Tree = field(default_factory=dict)
    name: str = "run"

    @classmethod
    def open(cls, file: CheckpointFile, identity: Callable[[], dict[str, Any]]) -> Checkpoint:
        file.resume(identity)
        return cls(
            file, file.read_state(lambda s: read_whole(s["finished"])) if file.resumed else {}
        )

    def part(self, name: object) -> Checkpoint:
        return replace(self, name=f"{self.name} {name}")

    def once(self, name: object, work: Callable[[Checkpoint], Tree]) -> Tree:
        """Return a part's result, the same on all ranks; do the work unless an earlier run did."""
        part = self.part(name)
        if self.file.path is None:
            return work(part)
        if part.name not in self.finished:
            result = work(part)
            for inner in [key for key in self.finished if key.startswith(f"{part.name} ")]:
                del self.finished[inner]
            self.finished[part.name] = result
            self.offer()
        return self.finished[part.name]

    def offer(self, state: Callable[[], Tree] = dict) -> None:
        """Let the file save this part's state; see `by_row` for state that is spread."""
        self.file.offer(lambda: self._tree(state()))

    def settle(self) -> None:
        """Save the finished parts now: no more will follow."""
        self.file.settle(lambda: self._tree({}))

    def saved[T](self, read: Callable[[Tree], T]) -> T | None:
        """Return `read(state)` if an earlier run stopped in this part. `read` is local."""

        def ours(tree: Tree) -> T | None:
            return read(tree["state"]) if tree["step"] == self.name and tree["state"] else None

        return self.file.read_state(ours) if self.file.resumed else None

    def saved_rows(self, ids: Array) -> Tree:
        """Return the saved state, if any, with the entries of `by_row` for the rows `ids`."""

        def read(state: Tree) -> Tree:
            spread = state.pop("by_row", {})
            first = bisect.bisect_left(spread["id"], ids[0]) if spread and len(ids) else 0
            mine = slice(first, first + len(ids))
            return read_whole(state) | {k: read_rows(v, mine) for k, v in spread.items()}

        return self.saved(read) or {}

    def _tree(self, state: Tree) -> Tree:
        return {"finished": self.finished, "step": self.name, "state": state}


def by_row(ids: Array, **arrays: Array) -> Tree:
    """Wrap state that has an entry for each local row, so that any rank count can read it."""
    return {"by_row": {name: Shard(rows) for name, rows in {"id": ids, **arrays}.items()}}
