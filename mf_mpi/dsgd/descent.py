"""The loop over epochs that every update rule shares: stopping, divergence and checkpoints."""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.hdf5 import Json, Shard, Tree, read_rows
from mf_mpi.dsgd.grid import Probe
from mf_mpi.dsgd.rules.base import Rule
from mf_mpi.dsgd.schedule import Course
from mf_mpi.model.factors import Factors

# After divergence, training starts again with steps this much shorter, down to the least share.
DAMPING = 0.25
LEAST_DAMPING = 1e-12


@dataclass
class Descent:
    """Every method is collective."""

    job: Job
    rule: Rule
    course: Course
    start: Callable[[], None]  # fills the rule's zeroed rows
    probe: Probe | None = None
    validated: bool = False  # the probe is the user's, and is never learned from
    _best: dict[str, Array] = field(default_factory=dict)

    @property
    def keeps_best(self) -> bool:
        return self.validated and self.rule.options.n_epochs < 0

    def run(self, identity: Callable[[], dict[str, Any]] = dict) -> Factors:
        """Train to the end of the course; `identity` ties a checkpoint to the run."""
        job, rule = self.job, self.rule
        planned, usual = copy.deepcopy(self.course), self.course.damping
        if job.checkpoint.resume(identity, self._restore):
            job.progress.note(f"Resuming after epoch {self.course.epoch}")
        else:
            self._begin(planned)
        with job.stage("descent", "Training") as advance:
            while not self.course.done:
                job.checkpoint.offer(self._state)
                if self._epoch():
                    advance(self.course.share_done, self._status())
                else:
                    planned.damping = self.course.damping * DAMPING
                    self._begin(planned)
        for name, rows in self._best.items():
            rule.state[name][:] = rows
        if self.course.damping < usual:
            rate = rule.options.lr_all
            job.progress.warn(
                f"Training diverged with lr_all {rate:g}, and started again with "
                f"{rate * self.course.damping:.3g}."
                + " Adaptive steps suit any scale of ratings."
                * (not rule.options.adaptive)
            )
        factors = rule.factors()
        factors.noise, factors.damping = self.course.noise, self.course.damping
        return factors

    def curve(self) -> list[dict[str, Any]]:
        """Return the losses of each epoch. Local."""
        readable, course = self.rule.readable, self.course
        losses = itertools.zip_longest(course.training_losses, course.held_losses)
        return [
            {"epoch": epoch, "training": readable(loss), "held_out": held and readable(held)}
            for epoch, (loss, held) in enumerate(losses, 1)
        ]

    def _begin(self, planned: Course) -> None:
        if planned.damping < LEAST_DAMPING:
            raise InputError(
                "Training diverges however short its steps. Lower --lr-all and --init-std-dev, or "
                "use --step adaptive."
            )
        if planned.damping < 1:
            for rows in self.rule.state.values():
                rows[:] = 0
        self.course, self._best = copy.deepcopy(planned), {}
        self.start()

    def _epoch(self) -> bool:
        """Run one epoch, and say whether it kept from diverging."""
        rule, course = self.rule, self.course
        loss = rule.epoch(course)
        watching = course.searching or self.validated
        held = rule.measure(self.probe) if self.probe and watching else None
        if not (loss <= rule.ceiling and math.isfinite(held or 0)):
            return False
        course.record(loss, held)
        if self.keeps_best and course.best_epoch == course.epoch:
            self._best = {name: rows.copy() for name, rows in rule.state.items()}
        # An epoch's loss is taken before each update, so the last updates have not been seen.
        return not course.done or not self.job.comm.any(not rule.bounded())

    def _status(self) -> str:
        course, rule = self.course, self.rule
        loss = rule.readable(course.training_losses[-1])
        status = f"epoch {course.epoch}, {rule.loss_name} {loss:.4g}"
        if len(course.held_losses) < course.epoch:
            return status
        return f"{status}, held out {rule.readable(course.held_losses[-1]):.4g}"

    def _state(self) -> Tree:
        def shards(arrays: dict[str, Array]) -> Tree:
            return {
                name: Shard(
                    rows if name.startswith("user") else rows[self.job.comm.block(len(rows))]
                )
                for name, rows in arrays.items()
            }

        course = Json(vars(self.course))
        return {"course": course, "rows": shards(self.rule.state), "best": shards(self._best)}

    def _restore(self, state: Tree) -> bool:
        """Local."""

        def read(group: Tree) -> dict[str, Array]:
            users = self.rule.problem.history.users
            return {
                name: read_rows(stored, users if name.startswith("user") else np.s_[:])
                for name, stored in group.items()
            }

        for name, rows in read(state["rows"]).items():
            self.rule.state[name][:] = rows
        self.course, self._best = Course(**state["course"]), read(state["best"])
        return True
