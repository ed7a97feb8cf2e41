"""Options that say what each column of the training data is for."""

from collections.abc import Sequence
from dataclasses import dataclass

from lowrank_io.options import option

ONE = {"metavar": "COLUMN"}
SEVERAL = {"nargs": "+", "metavar": "COLUMN"}


@dataclass(kw_only=True, repr=False, eq=False)
class ColumnOptions:
    """Columns"""

    ignored_columns: Sequence[str] | None = option(None, "Columns to leave out", argparse=SEVERAL)
    ignore_const_cols: bool = option(True, "Leave out columns that hold one value")
    keep_columns: Sequence[str] | None = option(
        None, "Columns to use although they look like ids or free text", argparse=SEVERAL
    )
    categorical_columns: Sequence[str] | None = option(
        None, "Columns to take as categories, whatever they hold", argparse=SEVERAL
    )
    id_column: str | None = option(
        None, "A column that is no feature, and is copied into the predictions", argparse=ONE
    )
    weights_column: str | None = option(None, "A column of row weights", argparse=ONE)
