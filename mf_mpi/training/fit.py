"""From a data set and options to a model."""

import dataclasses
from typing import Any

import numpy as np

from lowrank_io.app.describe import many
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.routing import redistribute
from lowrank_io.storage.checkpoint import Checkpoint
from mf_mpi.data.by_user import History
from mf_mpi.data.dataset import Dataset, lined_up
from mf_mpi.data.events import Events
from mf_mpi.data.ratings import Ratings
from mf_mpi.data.scale import Scale, tamed
from mf_mpi.dsgd.descent import Descent
from mf_mpi.dsgd.grid import Grid
from mf_mpi.dsgd.problem import Problem
from mf_mpi.dsgd.rules.by_name import RULES
from mf_mpi.model.factors import Factors
from mf_mpi.model.model import Model
from mf_mpi.options import Options, check, resolve
from mf_mpi.training.dry_run import balance, training_bytes
from mf_mpi.training.events import EventTrainer, warn_of_idle_ranks

# With this many items a user, it pays to turn the ratings round so that the users travel.
ITEMS_PER_USER_TO_TRANSPOSE = 4
# Held-out ratings are few, so a model may explain this share of their variance by chance.
CHANCE_GAIN = 0.02
NO_SIGNAL = (
    "The ratings show no pattern beyond chance, so the model is no better than their mean. Check "
    "the columns, or gather more ratings for each user and item."
)


def seeded(job: Job, options: Options) -> Options:
    """Check the options, and choose the seed. Collective."""
    check(options)
    return dataclasses.replace(options, seed=job.checkpoint_file.choose_seed(options.seed))


def require_ratings(data: Dataset, options: Options) -> None:
    if not data.rated and not options.implicit:
        raise InputError(
            f"The data has users and items but no ratings, which {options.algorithm} needs. Name "
            "their column with --rating, or use --algorithm als."
        )


def learnable(history: History, options: Options) -> History:
    """Return the ratings that the algorithm learns from. Local."""
    return history.positive() if options.implicit else history


def _summed(data: Dataset) -> Dataset:
    if isinstance(data.history, Events):
        return dataclasses.replace(data, history=data.history.summed())
    return data


def _mean_rmse(problem: Problem, probe: Grid) -> float:
    """Return the error of the mean rating on held-out ones. Collective."""
    comm, mean = problem.job.comm, problem.scale.mean - problem.scale.origin
    errors = probe.entries[:, 2].view(np.float32).astype(float) - mean
    return float(np.sqrt(comm.sum(errors @ errors) / comm.sum(len(errors))))


class Trainer:
    """Trains on one data set any number of times, and lays it out only once. Collective."""

    def __init__(
        self, job: Job, data: Dataset, validation: Ratings | None = None, forecast: bool = True
    ) -> None:
        """`forecast` says that the model is meant for events later than these."""
        self._log, self._forecast = data.history, forecast
        events = isinstance(data.history, Events)
        with job.stage("partition"):
            self._data, self._validation = _summed(data), None
        self._events: EventTrainer | None = None
        self._problem: Problem | None = None
        self._layout: tuple[Any, ...] = ()
        history = self._data.history
        self._item_counts = history.item_counts()
        with job.stage("partition"):
            self._tame, self._wild = tamed(history)
            self._tame_scale = Scale.measure(self._tame)
            if validation is not None:
                ids = data.users, data.items
                held = lined_up(job, validation, *ids, history.edges, history.origin, events)
                self._validation = _summed(held)

    def train(self, job: Job, options: Options, checkpoint: Checkpoint | None = None) -> Model:
        """`options` have been through `seeded`. A search passes its part of the checkpoint."""
        data, history, validated = self._data, self._data.history, self._validation is not None
        shape, users = (history.user_count, history.item_count), history.user_counts()
        options, terms = resolve(options, validated, *shape), None
        require_ratings(data, options)
        self._taming = bool(self._wild) and options.unit_free and not options.implicit
        self._scale, notes = self._tame_scale, data.notes
        if self._taming:
            ends = f"{self._scale.low:.10g} or {self._scale.high:.10g}"
            notes = [*notes, f"Learned {many(self._wild, 'rating')} far from the rest as {ends}."]
        elif self._wild:
            self._scale = Scale.measure(history)
        local = len(self._log.items), len(users), len(history.block_users()) * history.blocks
        need = training_bytes(options, *local, shape, job.comm.size, validated)
        job.require_memory(
            need + (0 if self._problem else max(0, job.held() - 8 * local[0])),  # such as folds
            "Training",
            "Run on more nodes, or lower --n-factors.",
        )
        if options.algorithm == "knn":
            if validated:
                raise InputError("knn has no epochs to stop, so it takes no --validation-frame.")
            factors = Factors.flat(self._scale.mean, len(users), len(data.items.own))
            figures: dict[str, Any] = {"epochs": 0}
        elif options.algorithm == "als":
            events = self._event_trainer(job, options)
            fit = events.train(job, options, checkpoint or self._checkpoint(job, options))
            options, factors, terms, figures = fit.options, fit.factors, fit.terms, fit.figures
            history = events.pairs
        else:
            factors, figures = self._descend(job, options, checkpoint)
            history = history.plain() if isinstance(history, Events) else history
        low, high = options.rating_scale or (self._scale.low, self._scale.high)
        scale = dataclasses.replace(self._scale, origin=history.origin)
        folded = np.zeros(history.item_count, bool)
        model = Model(
            job.comm, options, scale, (float(low), float(high)), data.users, data.items,
            history.bounds, users, self._item_counts, folded, factors, history,
            reading=data.reading, terms=terms,
        )  # fmt: skip
        if figures.get("no_signal"):
            notes = [*notes, NO_SIGNAL]
            job.progress.warn(NO_SIGNAL)
        model.summary = model.outline() | figures | {"repeats": data.repeats, "notes": notes}
        return model

    def _event_trainer(self, job: Job, options: Options) -> EventTrainer:
        if self._events is None:
            held = Events.of(self._held_out(job, options)) if self._validation else None
            logs = Events.of(self._log), Events.of(self._data.history)
            self._events = EventTrainer(*logs, held, self._forecast)
        return self._events

    def _checkpoint(self, job: Job, options: Options) -> Checkpoint:
        def identity() -> dict[str, Any]:
            validation = self._validation and self._validation.history.fingerprint()
            return options.applicable() | {"data": [self._log.fingerprint(), validation]}

        return Checkpoint.open(job.checkpoint_file, identity)

    def _descend(
        self, job: Job, options: Options, checkpoint: Checkpoint | None
    ) -> tuple[Factors, dict[str, Any]]:
        rule_type, history = RULES[options.algorithm], self._data.history
        turned = rule_type.symmetric and (
            history.item_count > ITEMS_PER_USER_TO_TRANSPOSE * history.user_count
        )
        with job.stage("partition"):
            problem = self._lay_out(job, options, turned)
            rule = rule_type(job, problem, options)
            probe = None
            if self._validation:
                pairs = self._held_out(job, options)
                probe = rule.probe(
                    pairs.transposed(job, problem.history.edges) if turned else pairs
                )
            elif problem.held_share:
                probe = rule.grid(0).held_out()
        blocks, loads = problem.history.blocks, job.comm.allgather(len(problem.history.items))
        warn_of_idle_ranks(job, blocks)
        held = job.comm.sum(len(probe.entries)) if probe else 0
        schedule = rule.schedule().planned(options.n_epochs, held)
        descent = Descent(
            job, rule, schedule, lambda: rule.start(problem.user_counts, problem.item_counts),
            probe, validated=self._validation is not None,
        )  # fmt: skip
        factors = descent.run(checkpoint or self._checkpoint(job, options))
        if turned:
            comm, bounds = job.comm, self._data.items.bounds
            factors = factors.transposed().with_items(lambda rows: redistribute(comm, rows, bounds))
            factors = factors.with_users(lambda rows: redistribute(comm, rows, history.bounds))
        schedule = descent.schedule
        no_signal, scores = False, None
        flat = _mean_rmse(problem, probe) if probe and not options.implicit else 0.0
        best = rule.readable(min(schedule.held_losses, default=np.inf))
        if flat and np.isfinite(best):
            kept = best if options.n_epochs < 0 else rule.readable(schedule.held_losses[-1])
            scores = {"rows": held, "rmse": kept, "mean_rmse": float(f"{flat:.6g}")}
        if not options.implicit and problem.scale.deviation and not any(problem.bias_variances):
            no_signal = best**2 >= (1 - CHANCE_GAIN) * flat**2 and (bool(probe) or options.adaptive)
        return factors, {
            "no_signal": no_signal,
            "held_out": scores,
            "epochs": schedule.epoch,
            "kept_epoch": schedule.best_epoch if descent.keeps_best else schedule.epoch,
            "blocks": blocks,
            "balance": balance(np.array(loads)),
            "diverged": schedule.damping < 1,
            "loss": rule.loss_name,
            "curve": descent.curve(),
        }

    def _lay_out(self, job: Job, options: Options, turned: bool) -> Problem:
        hold_out = options.adaptive and self._validation is None
        layout = options.seed, options.implicit, hold_out, turned, self._taming
        if self._problem is None or layout != self._layout:
            self._problem = None
            history = learnable(self._tame if self._taming else self._data.history, options)
            if not job.comm.any(len(history.items) > 0):
                raise InputError("bpr needs pairs with no value or a value above 0; none has one.")
            counts = self._item_counts if not options.implicit else None
            if turned:
                history, counts = history.transposed(job, options.blocks), None
            self._problem = Problem(job, history, options.seed, hold_out, self._scale, counts)
            self._layout = layout
        return self._problem

    def _held_out(self, job: Job, options: Options) -> History:
        """Return the validation ratings whose user and item are known."""
        assert self._validation is not None
        require_ratings(self._validation, options)
        held, known = learnable(self._validation.history, options), self._data.history
        held = held.select(
            (held.user_of_each() < known.user_count) & (held.items < known.item_count)
        )
        if not job.comm.any(len(held.items) > 0):
            raise InputError("No pair of the validation data has a known user and a known item.")
        own = known.users.stop - known.users.start
        held = dataclasses.replace(
            held, edges=known.edges, item_count=known.item_count, starts=held.starts[: own + 1]
        )
        if options.unit_free and not options.implicit:
            held = tamed(held)[0]
        return held
