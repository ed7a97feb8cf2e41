"""A trained model: from a frame to predictions and scores, and to and from its file."""

import math
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, Matrix
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.atomic import PathLike
from lowrank_io.storage.hdf5 import Json, Tree, open_tree, read_whole, tree_bytes, write_tree
from lowrank_io.table.frame import Frame
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.data.labels import Classes, id_values, labelled_rows, numeric_target
from psvm_mpi.kernel.definitions import evenly_spaced
from psvm_mpi.model import metrics
from psvm_mpi.model.machine import Machine
from psvm_mpi.model.voting import coupled, sigmoid, vote_scores

KIND = "psvm-mpi model"
BYTES_PER_SCORE = 24  # with its probability, and its place in the curves
PROBES = 32
UNSEEN = "(unseen)"  # the confusion matrix's name for all labels that are no class


@dataclass(eq=False)
class Model:
    """The same on all ranks. A call on a frame is collective over the frame's ranks."""

    task: str
    label: str | None
    classes: Classes | None
    features: FeatureMap
    machine: Machine
    sigmoids: Array | None  # (slopes, intercepts) of each problem, if calibrated
    summary: dict[str, Any]
    probes: Array | None = None  # a number for each of a few training rows, to know them again
    cut: float = 0.0  # the decision value above which a row is positive; not stored

    @property
    def _many(self) -> bool:
        return self.classes is not None and len(self.classes) > 2

    def scores(self, job: Job, X: Matrix) -> Array:
        """Return a decision value a row, or for over two classes a score a class. Local.

        When calibrated, they are the log-odds and the log-probabilities.
        """

        def finish(decisions: Array) -> Array:
            if self.sigmoids is not None:
                decisions = self.sigmoids[0] * decisions + self.sigmoids[1]
            if not self._many:
                return decisions[:, 0]
            count = len(self.machine.class_sizes)
            if self.sigmoids is None:
                return vote_scores(decisions, count)
            return np.log(coupled(decisions, count))

        return self.machine.decide(X, job.threads, finish)

    def scores_of(self, job: Job, frame: Frame) -> Array:
        outputs = BYTES_PER_SCORE * len(frame) * (len(self.classes or ()) + 2)
        need = self.features.bytes_for(frame) + outputs
        job.require_more(need, f"Scoring {frame.source.name}", "Run on more nodes, or in parts.")
        return self.scores(job, self.features.transform(frame, job.progress.warn))

    def codes(self, scores: Array) -> Array:
        """Return the positions of the predicted classes."""
        return scores.argmax(axis=1) if self._many else (scores > self.cut).astype(np.intp)

    def with_threshold(self, threshold: float | None) -> Model:
        """Predict the positive class above this probability, or with none this decision value."""
        if threshold is None:
            return self
        if self.task == "regress" or self._many:
            raise InputError("threshold (--threshold) is for a model of two classes, or of one.")
        if self.sigmoids is None and math.isfinite(threshold):
            return replace(self, cut=threshold)
        if not 0 < threshold < 1:
            kind = "a number" if self.sigmoids is None else "a probability, between 0 and 1"
            raise InputError(f"threshold (--threshold) must be {kind}, not {threshold:g}.")
        return replace(self, cut=math.log(threshold / (1 - threshold)))

    def probabilities(self, scores: Array) -> Array:
        return np.exp(scores) if self._many else sigmoid(np.column_stack([-scores, scores]))

    def predictions(self, scores: Array, as_written: bool = False) -> Array:
        """Return classes, in the labels' own type or `as_written`; values; or −1 for an outlier."""
        if self.classes:
            return (np.array(self.classes.texts) if as_written else self.classes.values)[
                self.codes(scores)
            ]
        return scores if self.task == "regress" else 2 * self.codes(scores) - 1

    def columns(
        self, job: Job, frame: Frame, as_written: bool, id_column: str | None = None
    ) -> dict[str, Array]:
        """Return the prediction table for this rank's rows."""
        frame = self.features.align(frame)
        scores = self.scores_of(job, frame)
        columns = {"predict": self.predictions(scores, as_written)}
        if self.task != "regress" and not self._many:
            columns["decision"] = scores
        if self.classes and self.sigmoids is not None:
            names = (f"p{text}" for text in self.classes.texts)
            columns |= dict(zip(names, self.probabilities(scores).T, strict=True))
        stored = self.summary["options"]["id_column"]
        if name := (frame.resolve(id_column) if id_column else stored and frame.find(stored)):
            return {f"{name}_id" if name in columns else name: id_values(frame, name)} | columns
        return columns

    def labelled(self, job: Job, frame: Frame, count_unseen: bool) -> tuple[Frame, Array]:
        """Return the rows that have a label, and their class codes or values."""
        frame = self.features.align(frame)
        if self.task != "one-class" and self.label is not None:
            label = frame.label_name or frame.resolve(self.label)
            frame = self.classes.kept_in(frame) if self.classes else frame
            frame, _, notes = labelled_rows(job, frame, label)
            for note in notes:
                job.progress.warn(note)
        if not frame.nrows:
            raise InputError(f"{frame.source.name} has no rows.")
        if self.task == "one-class":
            return frame, np.zeros(len(frame))
        if self.classes:
            return frame, self.classes.encode(frame, label, count_unseen)
        return frame, numeric_target(frame, label)

    def evaluate(self, job: Job, frame: Frame, count_unseen: bool = False) -> dict[str, Any]:
        frame, y = self.labelled(job, frame, count_unseen)
        figures = self.metrics(frame.comm, y, self.scores_of(job, frame))
        return figures | {"training_rows": self.was_trained_on(frame)}

    def was_trained_on(self, frame: Frame) -> bool:
        """Whether `labelled` rows are the training rows, in their order. Collective."""
        if self.probes is None or frame.nrows != self.summary["rows"]:
            return False
        some = frame.take(evenly_spaced(frame.comm, len(frame), PROBES))
        found = _probed(frame.comm, self.features.transform(some))
        return bool(np.allclose(found, self.probes, 1e-4, 1e-4 * abs(self.probes).max()))

    def remember(self, comm: Comm, X: Matrix) -> None:
        """Take the `probes` of the training rows. Collective."""
        self.probes = _probed(comm, X[evenly_spaced(comm, X.shape[0], PROBES)])

    def metrics(self, comm: Comm, y: Array, scores: Array) -> dict[str, Any]:
        """Collective."""
        figures: dict[str, Any] = {"rows": comm.sum(len(y))}
        if self.task == "regress":
            return figures | metrics.regression_metrics(comm, y, scores)
        if self.classes is None:
            return figures | {
                "outlier_share": comm.sum(int((scores <= self.cut).sum())) / figures["rows"]
            }
        count = len(self.classes)
        unseen = comm.sum(int((y == count).sum()))
        figures |= metrics.class_metrics(comm, y, self.codes(scores), count, unseen > 0)
        if unseen:  # such rows have no place in a ranking, and leaving them out would flatter
            return figures | {
                "auc": None,
                "unseen": unseen,
                "classes": [*self.classes.texts, UNSEEN],
            }
        figures |= {"auc": None} if self._many else metrics.ranking_metrics(comm, y == 1, scores)
        if self.sigmoids is not None:
            figures["logloss"] = metrics.log_loss(comm, y, self.probabilities(scores))
        return figures | {"classes": self.classes.texts}

    def save(self, comm: Comm, path: PathLike) -> None:
        """Collective."""
        write_tree(comm, path, self._tree(), KIND)

    def file_content(self) -> bytes:
        """Local."""
        return tree_bytes(self._tree(), KIND)

    def _tree(self) -> Tree:
        return self.machine.to_tree() | {
            "task": self.task,
            "label": self.label,
            "classes": self.classes and self.classes.to_tree(),
            "features": self.features.to_tree(),
            "sigmoids": self.sigmoids,
            "probes": self.probes,
            "summary": Json(self.summary),
        }

    @classmethod
    def load(cls, comm: Comm, path: PathLike | BytesIO) -> Model:
        """Collective."""
        with open_tree(comm, path, KIND) as opened:
            tree = read_whole(opened)
            return cls(
                tree["task"],
                tree["label"],
                tree["classes"] and Classes.from_tree(tree["classes"]),
                FeatureMap.from_tree(tree["features"]),
                Machine.from_tree(tree),
                tree["sigmoids"],
                tree["summary"],
                tree.get("probes"),
            )


def _probed(comm: Comm, X: Matrix) -> Array:
    if isinstance(X, np.ndarray):
        return comm.concatenate(X @ np.cos(np.arange(X.shape[1])))
    return comm.concatenate(
        type(X)((X.data * np.cos(X.indices), X.indices, X.indptr), X.shape).sum(1)
    )


def load_summary(comm: Comm, path: PathLike) -> dict[str, Any]:
    """Read a model's summary alone. Collective."""
    with open_tree(comm, path, KIND) as tree:
        return tree["summary"]
