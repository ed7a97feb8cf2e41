"""How a command is declared, and the commands that both programs have. Loads nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from lowrank_io.shared_options import CheckpointOptions, ReadOptions


class Argument:
    """One argument in argparse's terms. A `role` has the file checked before any work starts."""

    def __init__(
        self,
        flag: str,
        help: str,
        role: Literal["input", "output", "hdf5", ""] = "",
        **keywords: Any,
    ) -> None:
        self.flag, self.role, self.keywords = flag, role, {"help": help, **keywords}
        self.name = flag.lstrip("-").replace("-", "_")


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    # "module:function", imported only when it runs. A module with no dot is in the program's `cli`.
    run: str
    arguments: Sequence[Argument] = ()
    options: Sequence[type] = ()  # dataclasses; each base class is a group, titled by its docstring
    example: str = "--json"  # what follows the command's name

    def like(self, example: str, *extras: Argument | type) -> Command:
        """Return the command with a program's own example, arguments and classes of options."""
        arguments = [*self.arguments, *(extra for extra in extras if isinstance(extra, Argument))]
        options = [*(extra for extra in extras if isinstance(extra, type)), *self.options]
        return replace(self, arguments=arguments, options=options, example=example)


@dataclass(frozen=True)
class Program:
    name: str
    description: str
    commands: Sequence[Command]


DATA = Argument("data", "Files, folders or quoted globs", "input", nargs="+", metavar="DATA")
SAVED_MODEL = Argument("saved_model", "A model file", "input", metavar="MODEL")
NEW_MODEL = Argument("--model", "The model file to write", "output", required=True, metavar="FILE")
VALIDATION = Argument("--validation-frame", "Held-out data", "input", metavar="FILE")
OUTPUT = Argument(
    "--output", "A .csv, .parquet or .h5 file. Default: standard output", "output", metavar="FILE"
)
OUTPUT_FILE = Argument("--output", "The file to write", "output", required=True, metavar="FILE")
OPTIONAL_DATA = Argument("data", "Rows to score, if any", "input", nargs="*", metavar="[DATA]")
NEW_DATA = Argument("output", "The HDF5 file to write", "hdf5", metavar="OUT.h5")
DRY_RUN = Argument("--dry-run", "Print the plan and train nothing", action="store_true")
RANKS = Argument("--ranks", "With --dry-run: the ranks to plan for", type=int, metavar="N")
GRID = Argument(
    "--grid", "Values to try; may be repeated", action="append", default=[], metavar="NAME=A,B"
)


TRAIN = Command(
    "train", "Train a model", "fitting:train",
    [DATA, NEW_MODEL, VALIDATION, DRY_RUN, RANKS], [ReadOptions, CheckpointOptions],
)  # fmt: skip
PREDICT = Command(
    "predict", "Predict each row", "using:predict", [SAVED_MODEL, DATA, OUTPUT], [ReadOptions]
)
EVALUATE = Command(
    "evaluate", "Score a model on some data", "using:evaluate", [SAVED_MODEL, DATA], [ReadOptions]
)
CV = Command("cv", "Cross-validate one set of options", "fitting:cv", [DATA], [ReadOptions])
TUNE = Command(
    "tune", "Search for the best options, and train with them", "fitting:tune",
    [DATA, NEW_MODEL, GRID], [ReadOptions, CheckpointOptions],
)  # fmt: skip
SHOW = Command("show", "Describe a model and how it was trained", "using:show", [SAVED_MODEL])
GENERATE = Command("generate", "Write synthetic data", "writing:generate", [NEW_DATA])
CONVERT = Command(
    "convert", "Convert data to HDF5, which is read fastest", "writing:convert",
    [DATA, NEW_DATA], [ReadOptions],
)  # fmt: skip
REPORT = Command(
    "report", "Write a model, and its scores on some data, as one HTML page", "report:run",
    [SAVED_MODEL, OPTIONAL_DATA, OUTPUT_FILE], [ReadOptions],
)  # fmt: skip
DOCTOR = Command(
    "doctor", "Check MPI, threads, BLAS and the network; start it as you would a job",
    "lowrank_io.app.doctor:run",
)  # fmt: skip
