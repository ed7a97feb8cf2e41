"""Column names: making them up, cleaning them, and finding the one that a user typed."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lowrank_io.aligned import quoted
from lowrank_io.errors import InputError, did_you_mean

LISTED = 12  # names or values shown in a message


@dataclass(frozen=True)
class Numbered(Sequence[str]):
    """C1, C2, ... without a string for each of a million columns.

    In a LIBSVM file the label is C1, so index 1 is C2, and index 0 is C0.
    """

    width: int
    first_index: int | None = None  # of a LIBSVM file: 0 or 1

    def __len__(self) -> int:
        return self.width

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[p] for p in range(self.width)[position]]
        index = range(self.width)[position] + (self.first_index or 0)
        return "C0" if index == 0 == self.first_index else f"C{index + 1}"

    def find(self, name: str) -> int | None:
        if not name[1:].isdecimal():
            return None
        position = max(int(name[1:]) - 1 - (self.first_index or 0), 0)
        return position if position < self.width and self[position] == name.upper() else None


def folded(name: str) -> str:
    """Names match whatever their letter case and the spaces around them."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def position_of(names: Sequence[str], typed: str) -> int | None:
    if isinstance(names, Numbered):
        return names.find(typed)
    if typed in names:
        return names.index(typed)
    matches = [position for position, name in enumerate(names) if folded(name) == folded(typed)]
    return matches[0] if len(matches) == 1 else None


def header_names(cells: Iterable[Any], place: str) -> list[str]:
    """Name the columns after a header's cells; an empty cell's column is numbered."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells):
        name = str(cell) if str(cell).strip() else f"C{position + 1}"
        if name in names:
            raise InputError(f"{place}: two columns are named {name!r}. Rename one.")
        names[name] = None
    return list(names)


def is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Tell whether a row holds the label's name, or most of a model's names."""
    if not names or isinstance(names, Numbered):
        return False
    found = set(map(folded, cells)) & set(map(folded, names))
    return len(found) >= 0.75 * min(len(set(names)), len(cells))


def listed(values: Sequence[Any]) -> str:
    more = f" and {len(values) - LISTED:,} more" if len(values) > LISTED else ""
    return ", ".join(quoted(str(value)[:60]) for value in values[:LISTED]) + more


def no_such_column(source: str, typed: str, names: Sequence[str]) -> InputError:
    hint = did_you_mean(typed, names[:5000])
    return InputError(f"{source} has no column {typed!r}.{hint} Its columns are {listed(names)}.")
