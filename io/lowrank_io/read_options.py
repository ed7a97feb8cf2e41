"""Options that override what the reader infers."""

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
