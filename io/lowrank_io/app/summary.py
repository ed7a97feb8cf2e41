"""A command's result, as JSON for programs and as aligned lines for people."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Figures: TypeAlias = dict[str, Any]


@dataclass
class Summary:
    figures: Figures
    text: str

    def json(self) -> str:
        return json.dumps(_strict(self.figures), ensure_ascii=False)


def _strict(value: Any) -> Any:
    """JSON has no NaN: an undefined figure becomes null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def cell(value: Any) -> str:
    """Format a figure for reading. Control characters in users' text are shown, not obeyed."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    text = "-" if value is None else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[Any]]) -> str:
    """Align rows of equal length in columns."""
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def records(rows: Sequence[Mapping[str, Any]]) -> str:
    """Align dictionaries under the first one's keys."""
    return table([list(rows[0]), *([row.get(key) for key in rows[0]] for row in rows)])
