"""The commands that read a saved model."""

import os
from argparse import Namespace

from lowrank_io.app.handlers import output_format, write_rows
from lowrank_io.app.summary import Summary
from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.reading.files import read_frame
from lowrank_io.shared_options import ReadOptions
from lowrank_io.table.frame import Frame
from psvm_mpi import describe
from psvm_mpi.model.export import write_libsvm
from psvm_mpi.model.model import Model, load_summary
from psvm_mpi.options import ImportanceOptions
from psvm_mpi.selection.importance import importance as shuffle_columns

MODEL_COPIES = 3  # as stored, and prepared for the kernel in two precisions


def predict(job: Job, arguments: Namespace) -> Summary | None:
    as_written = output_format(arguments) == "csv"
    model = load_model(job, arguments).with_threshold(arguments.threshold)
    frame = read_scored(job, model, arguments)
    with job.stage("score", "Scoring"):
        columns = model.columns(job, frame, as_written, arguments.id_column)
    return write_rows(job, arguments, [columns])


def evaluate(job: Job, arguments: Namespace) -> Summary:
    model = load_model(job, arguments).with_threshold(arguments.threshold)
    frame = read_scored(job, model, arguments)
    with job.stage("score", "Scoring"):
        figures = model.evaluate(job, frame, arguments.count_unseen_labels)
    figures.pop("curves", None)
    return Summary(figures, describe.metrics(figures))


def importance(job: Job, arguments: Namespace) -> Summary:
    model, options = load_model(job, arguments), collect(ImportanceOptions, arguments)
    rows = model.labelled(job, read_scored(job, model, arguments), arguments.count_unseen_labels)
    figures = shuffle_columns(job, model, *rows, arguments.metric, options)
    return Summary(figures, describe.importance(figures))


def show(job: Job, arguments: Namespace) -> Summary:
    summary = load_summary(job.comm, arguments.saved_model)
    return Summary(summary, describe.model(summary, arguments.verbose, arguments.saved_model))


def export(job: Job, arguments: Namespace) -> Summary:
    figures = write_libsvm(job.comm, load_model(job, arguments), arguments.output)
    return Summary(figures, f"Wrote {arguments.output}. Score DATA with:\n  {figures['command']}")


def load_model(job: Job, arguments: Namespace) -> Model:
    size = job.comm.on_root(lambda: os.path.getsize(arguments.saved_model))
    job.require_memory(MODEL_COPIES * size, "The model", "Every rank holds all of it.")
    return Model.load(job.comm, arguments.saved_model)


def read_scored(job: Job, model: Model, arguments: Namespace) -> Frame:
    layout = model.features.layout
    names = layout.names if layout.named else ()
    return read_frame(job, arguments.data, collect(ReadOptions, arguments), names, layout.reading)
