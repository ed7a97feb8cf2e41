"""The options of both programs: how files are read, the machine is used, and progress is saved."""

from collections.abc import Sequence
from dataclasses import dataclass

from lowrank_io.options import option


@dataclass(kw_only=True, repr=False, eq=False)
class ReadOptions:
    """Reading"""

    sep: str | None = option(None, "The column separator. Default: detected")
    header: bool | None = option(None, "Whether a row names the columns. Default: detected")
    skip_rows: int = option(0, "Lines to skip at the top of each text file", at_least=0)
    encoding: str | None = option(None, "utf-8, utf-16 or windows-1252. Default: detected")
    decimal: str | None = option(
        None,
        "The decimal mark. Default: detected",
        choices=(".", ","),
        argparse={"metavar": "MARK"},
    )
    date_format: str | None = option(
        None, "How dates are written, such as %d/%m/%Y", argparse={"metavar": "FORMAT"}
    )
    first_index: int | None = option(
        None,
        "The index of the first feature in LIBSVM text: 0 or 1. Default: detected",
        at_least=0,
        at_most=1,
    )
    na_values: Sequence[str] | None = option(
        None, "More spellings of a missing value", argparse={"nargs": "+", "metavar": "TEXT"}
    )
    relabel: Sequence[Sequence[str]] | None = option(
        None,
        "Read the label OLD as NEW; may be repeated",
        argparse={"nargs": 2, "action": "append", "metavar": ("OLD", "NEW")},
    )


@dataclass(kw_only=True, repr=False, eq=False)
class ResourceOptions:
    """Resources"""

    threads: int = option(
        -1,
        "Threads a rank. Automatic: OMP_NUM_THREADS, or the rank's share of its cores",
        at_least=1,
        automatic=True,
    )
    memory: str | None = option(
        None, "Memory a rank, such as 4G. Default: its share of the node's or the job's limit"
    )


@dataclass(kw_only=True, repr=False, eq=False)
class CheckpointOptions:
    """Checkpoints"""

    checkpoint: str | None = option(
        None,
        "Save progress in this file, and resume from it when it exists",
        argparse={"metavar": "FILE"},
    )
    checkpoint_interval: float = option(
        600.0, "Seconds between checkpoints", at_least=0, argparse={"metavar": "SECONDS"}
    )


@dataclass(kw_only=True, repr=False, eq=False)
class RunOptions(CheckpointOptions, ResourceOptions):
    pass
