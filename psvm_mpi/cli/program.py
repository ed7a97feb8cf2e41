"""The commands of psvm-mpi and their arguments. Loads nothing heavy."""

from lowrank_io.app import commands
from lowrank_io.app.commands import (
    DATA,
    OUTPUT_FILE,
    SAVED_MODEL,
    VALIDATION,
    Argument,
    Command,
    Program,
)
from lowrank_io.shared_options import ReadOptions
from psvm_mpi.options import FoldOptions, GenerateOptions, ImportanceOptions, Options

LABEL = Argument("--y", "The label column; needed for delimited text and Parquet", metavar="COLUMN")
ID = Argument("--id-column", "A column to copy into the predictions", metavar="COLUMN")
METRIC = Argument(
    "--metric",
    "The score to go by. Default: auc for two classes, accuracy for more, rmse for values",
    metavar="NAME",
)
UNSEEN = Argument(
    "--count-unseen-labels",
    "Count a label that training never saw as an error, not as bad input",
    action="store_true",
)
THRESHOLD = Argument(
    "--threshold",
    "Predict the positive class above this decision value; for a model with probabilities, above "
    "this probability",
    type=float,
    metavar="T",
)
IMPORTANCE = Command(
    "importance", "Say which columns matter, by shuffling each in some rows", "using:importance",
    [SAVED_MODEL, DATA, METRIC, UNSEEN], [ImportanceOptions, ReadOptions], "svm.h5 test.csv",
)  # fmt: skip
FORMAT = Argument("--format", "The format to write", choices=["libsvm"], default="libsvm")
EXPORT = Command("export", "Write a model for LIBSVM's svm-predict", "using:export")

PROGRAM = Program(
    "psvm-mpi",
    "A kernel support vector machine, in one process or on many MPI ranks.",
    [
        commands.TRAIN.like("table.csv --y label --model svm.h5", LABEL, Options),
        commands.PREDICT.like(
            "svm.h5 new.csv --id-column key --output predictions.csv", ID, THRESHOLD
        ),
        commands.EVALUATE.like("svm.h5 test.csv", UNSEEN, THRESHOLD),
        IMPORTANCE,
        commands.CV.like("table.csv --y label -C 10", LABEL, FoldOptions, Options),
        commands.TUNE.like(
            "table.csv --y label --model svm.h5",
            *(LABEL, METRIC, VALIDATION, FoldOptions, Options),
        ),
        commands.SHOW.like("svm.h5"),
        EXPORT.like("svm.h5 --format libsvm --output svm.model", SAVED_MODEL, FORMAT, OUTPUT_FILE),
        commands.GENERATE.like("clusters.h5 --rows 200000 --features 18", GenerateOptions),
        commands.CONVERT.like("table.csv table.h5 --y label", LABEL),
        commands.REPORT.like("svm.h5 test.csv --output report.html", UNSEEN),
        commands.DOCTOR,
    ],
)
