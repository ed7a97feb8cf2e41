"""The commands of psvm-mpi and their arguments. Loads nothing heavy."""

from lowrank_io.app.parser import (
    DATA,
    DOCTOR,
    DRY_RUN,
    GRID,
    NEW_DATA,
    NEW_MODEL,
    OPTIONAL_DATA,
    OUTPUT,
    OUTPUT_FILE,
    RANKS,
    SAVED_MODEL,
    VALIDATION,
    Argument,
    Command,
    Program,
)
from lowrank_io.read_options import ReadOptions
from lowrank_io.run_options import CheckpointOptions
from psvm_mpi.options import FoldOptions, GenerateOptions, Options

LABEL = Argument("--y", "The label column; needed for delimited text and Parquet", metavar="COLUMN")
ID = Argument("--id-column", "A column to copy into the predictions", metavar="COLUMN")
METRIC = Argument(
    "--metric",
    "What to optimise. Default: auc for two classes, accuracy for more, rmse for values",
    metavar="NAME",
)
FORMAT = Argument("--format", "The format to write", choices=["libsvm"], default="libsvm")

PROGRAM = Program(
    "psvm-mpi",
    "A kernel support vector machine, in one process or on many MPI ranks.",
    (
        Command(
            "train",
            "Train a model",
            "titanic.csv --y Survived --model titanic.h5",
            "psvm_mpi.cli.fitting:train",
            (DATA, NEW_MODEL, LABEL, VALIDATION, DRY_RUN, RANKS),
            (Options, ReadOptions, CheckpointOptions),
        ),
        Command(
            "predict",
            "Write a prediction for each row",
            "titanic.h5 passengers.csv --id-column PassengerId --output predictions.csv",
            "psvm_mpi.cli.using:predict",
            (SAVED_MODEL, DATA, OUTPUT, ID),
            (ReadOptions,),
        ),
        Command(
            "evaluate",
            "Measure a model on labelled rows",
            "titanic.h5 test.csv",
            "psvm_mpi.cli.using:evaluate",
            (SAVED_MODEL, DATA),
            (ReadOptions,),
        ),
        Command(
            "cv",
            "Cross-validate one set of options",
            "titanic.csv --y Survived -C 10",
            "psvm_mpi.cli.fitting:cv",
            (DATA, LABEL),
            (FoldOptions, Options, ReadOptions),
        ),
        Command(
            "tune",
            "Cross-validate a grid of options, and train the best",
            "titanic.csv --y Survived --model titanic.h5 --grid hyper_param=1,10,100",
            "psvm_mpi.cli.fitting:tune",
            (DATA, NEW_MODEL, LABEL, GRID, METRIC, VALIDATION),
            (FoldOptions, Options, ReadOptions, CheckpointOptions),
        ),
        Command(
            "show",
            "Describe a model and how it was trained",
            "titanic.h5",
            "psvm_mpi.cli.using:show",
            (SAVED_MODEL,),
        ),
        Command(
            "export",
            "Write a model for LIBSVM's svm-predict",
            "a9a.h5 --format libsvm --output a9a.model",
            "psvm_mpi.cli.using:export",
            (SAVED_MODEL, FORMAT, OUTPUT_FILE),
        ),
        Command(
            "generate",
            "Write synthetic rows of two overlapping classes",
            "clusters.h5 --rows 200000 --features 18",
            "psvm_mpi.data.synthetic:run",
            (NEW_DATA,),
            (GenerateOptions,),
        ),
        Command(
            "convert",
            "Convert data to HDF5, which is read fastest",
            "titanic.csv titanic-data.h5 --y Survived",
            "psvm_mpi.cli.converting:run",
            (DATA, NEW_DATA, LABEL),
            (ReadOptions,),
        ),
        Command(
            "report",
            "Write a model, and its scores on some data, as one HTML page",
            "titanic.h5 test.csv --output report.html",
            "psvm_mpi.cli.report:run",
            (SAVED_MODEL, OPTIONAL_DATA, OUTPUT_FILE),
            (ReadOptions,),
        ),
        DOCTOR,
    ),
)
