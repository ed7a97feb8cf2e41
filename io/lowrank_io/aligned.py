"""Figures and users' text, in aligned columns for people to read."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

# Words in many scripts need the joiners, which are no control characters to a reader.
JOINERS = "\u200c\u200d"


def cell(value: Any) -> str:
    """Format a figure for reading. Control characters in users' text are shown, not obeyed."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    text = "-" if value is None else str(value)
    return "".join(c if _readable(c) else repr(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """Like `repr`, but with no-break and wide spaces as they were typed."""
    return f'"{cell(text)}"' if "'" in text else f"'{cell(text)}'"


def table(rows: Sequence[Sequence[Any]]) -> str:
    """Align rows of equal length in columns."""
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def records(rows: Sequence[Mapping[str, Any]]) -> str:
    """Align dictionaries under the first one's keys."""
    return table([list(rows[0]), *([row.get(key) for key in rows[0]] for row in rows)])


def _readable(character: str) -> bool:
    return (
        character.isprintable() or character in JOINERS or unicodedata.category(character) == "Zs"
    )
