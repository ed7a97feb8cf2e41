"""Dates in text, as days since 1970."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.table.columns import Text
from lowrank_io.table.frame import Frame

DATE_LIKE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ](\d\d){1,2}|[A-Za-z]{3,9} \d\d?, \d{4})($|[T ]\d)"
)
ISO = "%Y-%m-%d"
FORMATS = (
    ISO, "%Y/%m/%d", "%Y.%m.%d", "%B %d, %Y",
    *(f"{day}{year}" for year in ("%y", "%Y") for day in (
        "%d.%m.", "%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d %B ", "%d-%B-",
    )),
)  # fmt: skip
TIMES = (
    "", " %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M", "T%H:%M", " %H:%M:%S%.f%#z", "T%H:%M:%S%.f%#z",
    " %I:%M:%S %p", " %I:%M %p",
)  # fmt: skip
MICROSECONDS_PER_DAY = 86_400e6


def parse_dates(column: Text, date_format: str) -> Array:
    """Return NaN for what does not fit. A time of day may follow the date. Local."""
    import polars as pl

    values = np.full(len(column), np.nan)
    pending = ~column.missing()
    if "%Y" in date_format:  # which would read 24 as the year 24
        pending &= column.cells.str.contains(r"\d{4}").fill_null(False).to_numpy()
    for time in ("",) if "%H" in date_format or "%I" in date_format else TIMES:
        if not pending.any():
            break
        try:
            cells = column.cells.filter(pending)
            parsed = cells.str.to_datetime(date_format + time, time_unit="us", strict=False)
        except pl.exceptions.PolarsError:
            break
        values[pending] = parsed.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY
        pending &= np.isnan(values)
    return values


def find_date_format(frame: Frame, name: str, expected: str = "") -> str | None:
    """Return the format that reads most of a column. Two readings are an error. Collective."""
    expected = frame.source.date_format or expected or frame.source.earlier.get("date_format") or ""
    distinct = Text(frame.column(name, parsed=True).as_text().cells.drop_nulls().unique())
    readings: dict[str, Array] = {}
    unread: dict[str, int] = {}
    for candidate in filter(None, (expected, *FORMATS)):
        readings[candidate] = parse_dates(distinct, candidate)
        unread[candidate] = frame.comm.sum(int(np.isnan(readings[candidate]).sum()))
        if not unread[candidate] and candidate in (expected, ISO):
            return candidate
    best = min(unread, key=unread.__getitem__)
    if unread[best] == frame.comm.sum(len(distinct)):
        return None
    for other in unread:
        differs = not np.array_equal(readings[other], readings[best], equal_nan=True)
        if unread[other] == unread[best] == 0 and frame.comm.any(differs):
            raise InputError(
                f"{frame.source.name}: the dates in column {name!r} can be read as {best} or as "
                f"{other}. Say which with --date-format."
            )
    return best
