"""The loop over epochs that every update rule shares: stopping, divergence and checkpoints."""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Json, Shard, Tree, read_rows
from mf_mpi.dsgd.grid import Grid
from mf_mpi.dsgd.rules.base import Rule
from mf_mpi.dsgd.schedule import Schedule
from mf_mpi.model.factors import Factors

# After divergence, training starts again with steps this much shorter, down to the least share.
DAMPING = 0.25
LEAST_DAMPING = 1e-12


@dataclass
class Descent:
    """Every method is collective."""

    job: Job
    rule: Rule
    schedule: Schedule
    start: Callable[[], None]  # fills the rule's zeroed rows
    probe: Grid | None = None
    validated: bool = False  # the probe is the user's, and is never learned from
    _best: dict[str, Array] = field(default_factory=dict)

    @property
    def keeps_best(self) -> bool:
        return self.validated and self.rule.options.n_epochs < 0

    def run(self, checkpoint: Checkpoint) -> Factors:
        """Train to the end of the schedule."""
        job, rule = self.job, self.rule
        planned, usual = copy.deepcopy(self.schedule), self.schedule.damping
        if saved := checkpoint.saved(self._read):
            self._restore(saved)
            job.progress.note(f"Resuming after epoch {self.schedule.epoch}")
        else:
            self._begin(planned)
        with job.stage("descent", "Training") as advance:
            while not self.schedule.done:
                checkpoint.offer(self._state)
                if self._epoch():
                    advance(self.schedule.share_done, self._status())
                else:
                    planned.damping = self.schedule.damping * DAMPING
                    self._begin(planned)
        for name, rows in self._best.items():
            rule.state[name][:] = rows
        if self.validated or not self.probe:
            self.schedule.shrinkage = rule.best_shrinkage(self.probe)
        rule.shrink(self.schedule.shrinkage)
        if self.schedule.damping < usual:
            rate = rule.options.lr_all
            job.progress.warn(
                f"Training diverged with lr_all {rate:g}, and started again with "
                f"{rate * self.schedule.damping:.3g}."
                + " Adaptive steps suit any scale of ratings."
                * (not rule.options.adaptive)
            )
        factors = rule.factors()
        factors.noise, factors.damping = self.schedule.noise, self.schedule.damping
        return factors

    def curve(self) -> list[dict[str, Any]]:
        """Return the losses of each epoch. Local."""
        readable, schedule = self.rule.readable, self.schedule
        losses = itertools.zip_longest(schedule.training_losses, schedule.held_losses)
        return [
            {"epoch": epoch, "training": readable(loss), "held_out": held and readable(held)}
            for epoch, (loss, held) in enumerate(losses, 1)
        ]

    def _begin(self, planned: Schedule) -> None:
        if planned.damping < LEAST_DAMPING:
            raise InputError(
                "Training diverges however short its steps. Lower --lr-all and --init-std-dev, or "
                "use --step adaptive."
            )
        if planned.damping < 1:
            for rows in self.rule.state.values():
                rows[:] = 0
        self.schedule, self._best = copy.deepcopy(planned), {}
        self.start()

    def _epoch(self) -> bool:
        """Run one epoch, and say whether it kept from diverging."""
        rule, schedule = self.rule, self.schedule
        loss = rule.epoch(schedule)
        watching = schedule.searching or self.validated
        held = rule.measure(self.probe) if self.probe and watching else None
        if not (loss <= rule.ceiling and math.isfinite(held or 0)):
            return False
        schedule.record(loss, held)
        if self.probe and not self.validated and schedule.epoch == schedule.searching_epochs:
            schedule.shrinkage = rule.best_shrinkage(self.probe)
        if self.keeps_best and schedule.best_epoch == schedule.epoch:
            self._best = {name: rows.copy() for name, rows in rule.state.items()}
        # An epoch's loss is taken before each update, so the last updates have not been seen.
        return not schedule.done or not self.job.comm.any(not rule.bounded())

    def _status(self) -> str:
        schedule, rule = self.schedule, self.rule
        loss = rule.readable(schedule.training_losses[-1])
        status = f"epoch {schedule.epoch}, {rule.loss_name} {loss:.4g}"
        if len(schedule.held_losses) < schedule.epoch:
            return status
        return f"{status}, held out {rule.readable(schedule.held_losses[-1]):.4g}"

    def _state(self) -> Tree:
        def shards(arrays: dict[str, Array]) -> Tree:
            moved = _with_items(arrays, self.rule.problem.columns.to_codes)
            return {name: Shard(rows) for name, rows in moved.items()}

        schedule = Json(vars(self.schedule))
        return {"schedule": schedule, "rows": shards(self.rule.state), "best": shards(self._best)}

    def _read(self, state: Tree) -> Tree:
        """Local."""
        history = self.rule.problem.history
        items = self.job.comm.block(history.item_count)

        def read(group: Tree) -> dict[str, Array]:
            return {
                name: read_rows(stored, history.users if name.startswith("user") else items)
                for name, stored in group.items()
            }

        return state | {"rows": read(state["rows"]), "best": read(state["best"])}

    def _restore(self, saved: Tree) -> None:
        by_slot = self.rule.problem.columns.from_codes
        for name, rows in _with_items(saved.pop("rows"), by_slot).items():
            self.rule.state[name][:] = rows
        self.schedule = Schedule(**saved["schedule"])
        self._best = _with_items(saved.pop("best"), by_slot)


def _with_items(arrays: dict[str, Array], move: Callable[[Array], Array]) -> dict[str, Array]:
    return {name: rows if name.startswith("user") else move(rows) for name, rows in arrays.items()}
