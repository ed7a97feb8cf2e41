"""The commands that read a saved model."""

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
from psvm_mpi.model.model import Model


def predict(job: Job, arguments: Namespace) -> Summary | None:
    as_written = output_format(arguments) == "csv"
    model = Model.load(job.comm, arguments.saved_model)
    frame = read_scored(job, model, arguments)
    with job.stage("score", "Scoring"):
        columns = model.columns(job, frame, as_written, arguments.id_column)
    return write_rows(job.comm, arguments, columns, len(columns["predict"]))


def evaluate(job: Job, arguments: Namespace) -> Summary:
    model = Model.load(job.comm, arguments.saved_model)
    frame = read_scored(job, model, arguments)
    with job.stage("score", "Scoring"):
        figures = model.evaluate(job, frame, arguments.count_unseen_labels)
    figures.pop("curves", None)
    return Summary(figures, describe.metrics(figures))


def show(job: Job, arguments: Namespace) -> Summary:
    summary = Model.load(job.comm, arguments.saved_model).summary
    return Summary(summary, describe.model(summary))


def export(job: Job, arguments: Namespace) -> Summary:
    figures = write_libsvm(job.comm, Model.load(job.comm, arguments.saved_model), arguments.output)
    return Summary(figures, f"Wrote {arguments.output}. Score DATA with:\n  {figures['command']}")


def read_scored(job: Job, model: Model, arguments: Namespace) -> Frame:
    layout = model.features.layout
    names = layout.names if layout.named else ()
    return read_frame(job, arguments.data, collect(ReadOptions, arguments), names, layout.reading)
