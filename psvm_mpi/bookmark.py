"""Where a run is, for its checkpoint: finished steps' results, and the current one's state.

Steps nest (a trial holds folds, a fold holds pairs of classes), and a finished step's result
replaces those of its parts.
"""

import bisect
from collections.abc import Callable
from typing import Any

from lowrank_io.arrays import Array
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Shard, Tree, read_rows, read_whole


class Bookmark:
    """All methods are collective."""

    def __init__(
        self, checkpoint: Checkpoint, finished: Tree | None = None, name: str = "run"
    ) -> None:
        self._checkpoint, self._name = checkpoint, name
        self._finished = {} if finished is None else finished

    @classmethod
    def open(cls, checkpoint: Checkpoint, identity: Callable[[], dict[str, Any]]) -> "Bookmark":
        return cls(checkpoint, checkpoint.resume(identity, lambda s: read_whole(s["finished"])))

    def part(self, name: object) -> "Bookmark":
        return Bookmark(self._checkpoint, self._finished, f"{self._name} {name}")

    def once(self, name: object, work: Callable[["Bookmark"], Tree]) -> Tree:
        """Return a step's result, the same on all ranks; do the step unless an earlier run did."""
        step = self.part(name)
        if self._checkpoint.path is None:
            return work(step)
        if step._name not in self._finished:
            result = work(step)
            for inner in [key for key in self._finished if key.startswith(f"{step._name} ")]:
                del self._finished[inner]
            self._finished[step._name] = result
            self.offer()
        return self._finished[step._name]

    def offer(self, state: Callable[[], Tree] = dict) -> None:
        """Let the checkpoint save this step's state; see `by_row` for state that is spread."""
        self._checkpoint.offer(lambda: self._tree(state()))

    def settle(self) -> None:
        """Save the finished steps now: no more will follow."""
        self._checkpoint.settle(lambda: self._tree({}))

    def _tree(self, state: Tree) -> Tree:
        return {"finished": self._finished, "step": self._name, "state": state}

    def saved(self, ids: Array) -> Tree:
        """Return the state that an earlier run offered in this step, for the rows `ids`."""

        def read(tree: Tree) -> Tree:
            if tree["step"] != self._name:
                return {}
            state = dict(tree["state"])
            spread = state.pop("by_row", {})
            first = bisect.bisect_left(spread["id"], ids[0]) if spread and len(ids) else 0
            mine = slice(first, first + len(ids))
            return read_whole(state) | {k: read_rows(v, mine) for k, v in spread.items()}

        return self._checkpoint.read_state(read) if self._checkpoint.resumed else {}


def by_row(ids: Array, **arrays: Array) -> Tree:
    """Wrap state that has an entry for each local row, so that any rank count can read it."""
    return {"by_row": {name: Shard(rows) for name, rows in {"id": ids, **arrays}.items()}}
