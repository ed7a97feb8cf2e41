"""What a frame remembers of where its rows came from, and of how to read its cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lowrank_io.arrays import Array


@dataclass
class Run:
    """Where some consecutive rows of this rank stand in a file."""

    path: str
    unit: str  # "line" or "row"
    numbers: range | Array  # counted from 1


@dataclass
class Source:
    """The same on all ranks, but for `runs`."""

    name: str = "The data"
    runs: list[Run] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the reader skipped
    na_values: Sequence[str] = ()
    relabel: dict[str, str] = field(default_factory=dict)
    marks: str = "."  # the decimal marks in use
    date_format: str | None = None
    categorical: Sequence[str] = ()  # columns that pandas, polars or Parquet declare so
    untyped: bool = False  # the cells come from a text file, which declares no types
    label_dtype: Any = None  # of a `y` that was passed in
    labels_before: Sequence[str] = ()  # the classes before rows of weight zero were dropped
    # The first row of a text file in which no header was seen. It may yet turn out to be one.
    first_row: Sequence[str] = ()
    trailing: bool = False  # an empty last column was taken for a trailing separator

    def recorded(self) -> dict[str, Any]:
        """Converted cells keep their spelling, so how to read them is stored with them."""
        return {k: getattr(self, k) for k in ("untyped", "na_values", "marks", "date_format")}

    def inherit(self, recorded: dict[str, Any]) -> None:
        self.untyped = recorded.get("untyped", False)
        self.na_values = [*self.na_values, *recorded.get("na_values", ())]
        self.marks = recorded.get("marks", ".") if self.marks == "." else self.marks
        self.date_format = self.date_format or recorded.get("date_format")

    def where(self, row: int) -> str:
        for run in self.runs:
            if row < len(run.numbers):
                return f"{run.path}, {run.unit} {run.numbers[row]}".removeprefix(", ")
            row -= len(run.numbers)
        raise IndexError(row)
