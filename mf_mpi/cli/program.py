"""The commands of mf-mpi and their arguments. Loads nothing heavy."""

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
from lowrank_io.read_options import RatingColumns, ReadOptions
from lowrank_io.run_options import CheckpointOptions
from mf_mpi.options import GenerateOptions, ListOptions, Options, RankingOptions, SplitOptions

READING = (RatingColumns, ReadOptions)
FACTORS_ONLY = Argument(
    "--factors-only",
    "Leave the training ratings out of the model file; it then cannot be updated",
    action="store_true",
)
METRIC = Argument(
    "--metric", "rmse, mae, ndcg, precision or recall. Default: rmse; ndcg for bpr", metavar="NAME"
)
USERS = Argument("--users", "The users to list items for. Default: all", nargs="+", metavar="ID")
USERS_FILE = Argument("--users-file", "A file with one user a line", "input", metavar="FILE")
ITEMS = Argument(
    "--items", "The items to list neighbours for. Default: all", nargs="+", metavar="ID"
)
# It has no role, because the new model may replace it.
MODEL_TO_UPDATE = Argument("saved_model", "A model file", metavar="MODEL")

PROGRAM = Program(
    "mf-mpi",
    "Recommenders by matrix factorization, in one process or on many MPI ranks.",
    (
        Command(
            "train",
            "Train a model on ratings, or on pairs of user and item",
            "ratings.csv --model ratings.h5",
            "mf_mpi.cli.fitting:train",
            (DATA, NEW_MODEL, VALIDATION, FACTORS_ONLY, DRY_RUN, RANKS),
            (Options, *READING, CheckpointOptions),
        ),
        Command(
            "predict",
            "Predict the rating of each pair of user and item",
            "ratings.h5 pairs.csv --output predictions.csv",
            "mf_mpi.cli.using:predict",
            (SAVED_MODEL, DATA, OUTPUT),
            READING,
        ),
        Command(
            "evaluate",
            "Measure a model on held-out ratings",
            "ratings.h5 test.csv --top 10",
            "mf_mpi.cli.using:evaluate",
            (SAVED_MODEL, DATA),
            (RankingOptions, *READING),
        ),
        Command(
            "recommend",
            "List the best unrated items for some or all users",
            "ratings.h5 --users 1 2 --top 5",
            "mf_mpi.cli.using:recommend",
            (SAVED_MODEL, USERS, USERS_FILE, OUTPUT),
            (ListOptions,),
        ),
        Command(
            "similar",
            "List the nearest items to some or all items",
            "ratings.h5 --items 50 --top 5",
            "mf_mpi.cli.using:similar",
            (SAVED_MODEL, ITEMS, OUTPUT),
            (ListOptions,),
        ),
        Command(
            "update",
            "Fold new users, items and ratings into a model",
            "ratings.h5 today.csv --model ratings.h5",
            "mf_mpi.cli.fitting:update",
            (MODEL_TO_UPDATE, DATA, NEW_MODEL, FACTORS_ONLY),
            READING,
        ),
        Command(
            "cv",
            "Cross-validate one set of options",
            "ratings.csv --folds 5 --seed 1",
            "mf_mpi.cli.fitting:cv",
            (DATA,),
            (SplitOptions, RankingOptions, Options, *READING),
        ),
        Command(
            "tune",
            "Cross-validate a grid of options, and train the best",
            "ratings.csv --model ratings.h5 --grid n_factors=32,64 --grid reg_all=0.02,0.05",
            "mf_mpi.cli.fitting:tune",
            (DATA, NEW_MODEL, GRID, METRIC, FACTORS_ONLY),
            (SplitOptions, RankingOptions, Options, *READING, CheckpointOptions),
        ),
        Command(
            "show",
            "Describe a model and how it was trained",
            "ratings.h5",
            "mf_mpi.cli.using:show",
            (SAVED_MODEL,),
        ),
        Command(
            "generate",
            "Write synthetic ratings",
            "ratings.h5 --users 70000 --items 10000 --ratings 10000000",
            "mf_mpi.cli.generating:run",
            (NEW_DATA,),
            (GenerateOptions,),
        ),
        Command(
            "convert",
            "Convert ratings to HDF5, which is read fastest",
            "ratings.csv ratings.h5",
            "mf_mpi.cli.converting:run",
            (DATA, NEW_DATA),
            READING,
        ),
        Command(
            "report",
            "Write a model, and its scores on some data, as one HTML page",
            "ratings.h5 test.csv --output report.html",
            "mf_mpi.cli.report:run",
            (SAVED_MODEL, OPTIONAL_DATA, OUTPUT_FILE),
            READING,
        ),
        DOCTOR,
    ),
)
