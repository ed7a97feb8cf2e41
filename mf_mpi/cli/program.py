"""The commands of mf-mpi and their arguments. Loads nothing heavy."""

from lowrank_io.app import commands
from lowrank_io.app.commands import DATA, NEW_MODEL, OUTPUT, SAVED_MODEL, Argument, Command, Program
from lowrank_io.shared_options import ReadOptions
from mf_mpi.options import (
    GenerateOptions,
    ListOption,
    ListOptions,
    Options,
    RankingOptions,
    RatingColumns,
    SplitOptions,
)

FACTORS_ONLY = Argument(
    "--factors-only",
    "Leave the training ratings out of the model file; it then cannot be updated",
    action="store_true",
)
METRIC = Argument(
    "--metric",
    "rmse, mae, ndcg, precision or recall. Default: rmse; ndcg for events",
    metavar="NAME",
)
USERS = Argument("--users", "The users to list items for. Default: all", nargs="+", metavar="ID")
USERS_FILE = Argument("--users-file", "A file with one user a line", "input", metavar="FILE")
BASKET = Argument("--basket", "List for a visitor who has these items", nargs="+", metavar="ID")
ITEMS_FILE = Argument("--items-file", "List only these items, one a line", "input", metavar="FILE")
EXCLUDE_FILE = Argument("--exclude-file", "Never list these items", "input", metavar="FILE")
SIDE = Argument(
    "--side",
    "Whose factors to write",
    required=True,
    choices=("users", "items"),
    metavar="users|items",
)
ITEMS = Argument(
    "--items", "The items to list neighbours for. Default: all", nargs="+", metavar="ID"
)
# It has no role, because the new model may replace it.
MODEL_TO_UPDATE = Argument("saved_model", "A model file", metavar="MODEL")
SEARCHING = SplitOptions, RankingOptions, Options, RatingColumns

RECOMMEND = Command(
    "recommend", "List the best items for some or all users, or for a basket", "using:recommend",
    [SAVED_MODEL, USERS, USERS_FILE, BASKET, ITEMS_FILE, EXCLUDE_FILE, OUTPUT], [ListOptions],
    "mf.h5 --users 1 2 --top 5",
)  # fmt: skip
SIMILAR = Command(
    "similar", "List the nearest items to some or all items", "using:similar",
    [SAVED_MODEL, ITEMS, OUTPUT], [ListOption], "mf.h5 --items 50 --top 5",
)  # fmt: skip
EXPORT = Command(
    "export", "Write the ids and factors of the users or of the items", "using:export",
    [SAVED_MODEL, SIDE, OUTPUT], example="mf.h5 --side items --output items.parquet",
)  # fmt: skip
UPDATE = Command(
    "update", "Fold new users, items, ratings and events into a model", "fitting:update",
    [MODEL_TO_UPDATE, DATA, NEW_MODEL, FACTORS_ONLY], [RatingColumns, ReadOptions],
    "mf.h5 today.csv --model mf.h5",
)  # fmt: skip

PROGRAM = Program(
    "mf-mpi",
    "Recommenders by matrix factorization, in one process or on many MPI ranks.",
    [
        commands.TRAIN.like("ratings.csv --model mf.h5", FACTORS_ONLY, Options, RatingColumns),
        commands.PREDICT.like("mf.h5 pairs.csv --output predictions.csv", RatingColumns),
        commands.EVALUATE.like("mf.h5 test.csv --top 10", RankingOptions, RatingColumns),
        RECOMMEND,
        SIMILAR,
        EXPORT,
        UPDATE,
        commands.CV.like("ratings.csv --folds 5", *SEARCHING),
        commands.TUNE.like(
            "ratings.csv --model mf.h5 --grid n_factors=32,64", METRIC, FACTORS_ONLY, *SEARCHING
        ),
        commands.SHOW.like("mf.h5"),
        commands.GENERATE.like("ratings.h5 --users 70000 --ratings 10000000", GenerateOptions),
        commands.CONVERT.like("ratings.csv ratings.h5", RatingColumns),
        commands.REPORT.like("mf.h5 test.csv --output report.html", RatingColumns),
        commands.DOCTOR,
    ],
)
