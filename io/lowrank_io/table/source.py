"""What a frame remembers of where its rows came from, and of how to read its cells."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lowrank_io.arrays import Array
from lowrank_io.table.columns import as_number

type Recorded = dict[str, Any]  # see `Source.recorded`
type Key = int | float | str  # what makes two labels one: +1 is 1.0


@dataclass
class Run:
    """Where some consecutive rows of this rank stand in a file."""

    path: str
    unit: str  # "line" or "row"
    numbers: range | Array  # counted from 1


@dataclass
class TextForm:
    """How one text file was laid out, and the options that were given to read it."""

    separator: str | None = None
    width: int = 0
    names: Sequence[str] = ()  # of its header
    sep: str | None = None
    header: bool | None = None
    encoding: str | None = None
    skip_rows: int = 0
    skipped_checksum: int = 0  # of those lines


@dataclass
class Source:
    """The same on all ranks, but for `runs`."""

    name: str = "The data"
    runs: list[Run] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the reader skipped
    na_values: Sequence[str] = ()
    relabel: dict[str, str] = field(default_factory=dict)
    relabelled: dict[str, str] = field(default_factory=dict)  # by `convert`, already
    marks: str = "."  # the decimal marks in use
    decimal: str | None = None  # the same, if they were given or the file leaves no doubt
    date_format: str | None = None
    first_index: int | None = None  # of LIBSVM text, if it was given
    earlier: Recorded = field(default_factory=dict)  # how the data of the model in use was read
    form: TextForm = field(default_factory=TextForm)
    categorical: Sequence[str] = ()  # columns that pandas, polars or Parquet declare so
    untyped: bool = False  # the cells come from a text file, which declares no types
    label_dtype: Any = None  # of a `y` that was passed in
    labels_before: Sequence[str] = ()  # the classes before rows of weight zero were dropped
    # The first row of a text file in which no header was seen. It may yet turn out to be one.
    first_row: Sequence[str] = ()
    sample_bytes: float = math.inf  # of memory; of a larger data set, only a sample is read
    share: float = 1.0  # of the data set that was read
    trailing: bool = False  # an empty last column was taken for a trailing separator

    @property
    def by_text_rules(self) -> bool:
        """Whether `NA` and the like are missing. Typed data follows a model's text file."""
        return self.untyped or self.earlier.get("untyped") or self.earlier.get("always_text", False)

    def recorded(self) -> Recorded:
        """Return how the data was read, as JSON, for a model or a converted file to store."""
        return {
            "untyped": self.untyped,
            "na_values": list(self.na_values),
            "relabel": [list(pair) for pair in (self.relabelled | self.relabel).items()],
            "marks": self.marks,
            "decimal": self.decimal,
            "date_format": self.date_format or self.earlier.get("date_format"),
            "first_index": self.first_index,
            "form": vars(self.form) | {"names": list(self.form.names)},
        }

    def recall(self, recorded: Recorded) -> None:
        """Let cells mean what they did in a model's data, unless options now say otherwise."""
        self.na_values = list(dict.fromkeys([*self.na_values, *recorded.get("na_values", ())]))
        pending = (pair for pair in recorded.get("relabel", ()) if pair[0] not in self.relabelled)
        self.relabel = dict(pending) | self.relabel
        self.earlier = recorded
        if not self.decimal and (decimal := recorded.get("decimal")):
            # A file with another separator was saved by other rules, so either mark may be meant.
            alike = self.form.separator == recorded["form"]["separator"]
            self.marks = decimal if alike else "".join(sorted({*self.marks, *decimal}))

    def inherit(self, recorded: Recorded) -> None:
        """Converted cells keep their spelling, so they are read as their text file was."""
        self.untyped = recorded.get("untyped", False)
        self.na_values = [*self.na_values, *recorded.get("na_values", ())]
        self.relabelled = dict(recorded.get("relabel", ()))
        self.marks = self.decimal or recorded.get("marks", ".")
        self.decimal = self.decimal or recorded.get("decimal")
        self.date_format = self.date_format or recorded.get("date_format")
        if self.first_index is None:
            self.first_index = recorded.get("first_index")
        self.form = TextForm(**recorded.get("form", {}))

    def key(self, text: str) -> Key:
        if re.fullmatch(r"[-+]?[0-9]{1,18}", text):
            return int(text)
        number = as_number(text.replace(",", ".") if "," in self.marks else text)
        if number is None or math.isnan(number):
            return text.title() if text.lower() in ("true", "false") else text
        return int(number) if number.is_integer() and abs(number) < 2**53 else number

    def where(self, row: int) -> str:
        for run in self.runs:
            if row < len(run.numbers):
                return f"{run.path}, {run.unit} {run.numbers[row]}".removeprefix(", ")
            row -= len(run.numbers)
        raise IndexError(row)
