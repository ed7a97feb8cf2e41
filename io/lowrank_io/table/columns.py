"""One rank's cells of one column: `Numbers` in numpy, or `Text` in polars. Everything is local.

A column of a text file keeps its spelling until its use is known, since `007` may be an id or a
seven. Both classes answer alike, so ranks need not hold a column in the same one.
"""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.csr import offsets
from lowrank_io.errors import InputError
from lowrank_io.runtime.threads import claim_polars

if TYPE_CHECKING:
    import polars as pl

    from lowrank_io.table.texts import Texts
    from lowrank_io.table.vocabulary import Vocabulary

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "?", "\\N")
TILE_ROWS = 2**18  # bounds the 64-bit index arrays that numpy makes on the way


@dataclass
class Numbers:
    values: Array  # NaN is missing
    spellings: dict[float, str] = field(default_factory=dict)  # such as 1.0 -> "+1"
    decimals: int = 0  # if every cell was written with this many

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array | slice) -> Numbers:
        return dataclasses.replace(self, values=self.values[rows])

    def missing(self) -> Array:
        return np.isnan(self.values)

    def without(self, na_values: Sequence[str]) -> Numbers:
        """Mark as missing the cells that equal one of `na_values`."""
        codes = numbers_among(na_values)
        if not codes or not (found := np.isin(self.values, codes)).any():
            return self
        return dataclasses.replace(self, values=np.where(found, np.nan, self.values))

    def numbers(self, marks: str = ".") -> Array:
        return self.values

    def texts(self) -> Array:
        """Return each cell as it was written; a missing one is empty."""
        codes, distinct = self.factorize()
        return np.append(self.spell(distinct), "")[codes]

    def spell(self, distinct: Array) -> Array:
        if distinct.dtype.kind in "iu" and len(distinct):
            return distinct.astype(f"U{max(len(str(distinct.min())), len(str(distinct.max())))}")
        if self.decimals:
            return np.array([f"{value:.{self.decimals}f}" for value in distinct.tolist()], str)
        return np.array([self.spellings.get(value) or spell(value) for value in distinct], str)

    def factorize(self) -> tuple[Array, Array]:
        """Return int32 codes, -1 where missing, and the distinct values that they index."""
        values = self.values
        if values.dtype.kind in "iu" and len(values):
            from lowrank_io.table.distinct import close_gaps

            low, high = values.min(), values.max()
            span = int(high) - int(low)
            if span < min(len(values) + 2**21, np.iinfo(values.dtype).max, 2**31):
                codes = np.subtract(values, low, np.empty(len(values), np.int32), casting="unsafe")
                return codes, close_gaps(codes, span + 1).astype(values.dtype) + low
        whole = values.dtype.kind != "f"
        keys = values.astype(np.int64, copy=False) if whole else values.astype(np.float64) + 0.0
        codes, firsts = _number_cells(keys, self.missing())
        return codes, values[firsts]

    def distinct_texts(self) -> tuple[Array, Texts]:
        """Like `factorize`, with the values as they were written."""
        from lowrank_io.table.texts import Texts

        codes, distinct = self.factorize()
        if distinct.dtype.kind in "iu":
            return codes, Texts.of_integers(distinct)
        return codes, Texts.of(self.spell(distinct).tolist())

    def as_text(self) -> Text:
        import polars as pl

        claim_polars()
        if self.values.dtype.kind in "iu":
            return Text(pl.Series(self.values).cast(pl.String))
        codes, distinct = self.factorize()
        return text_column([*self.spell(distinct).tolist(), ""]).take(codes % (len(distinct) + 1))


@dataclass
class Text:
    cells: pl.Series  # of strings; null is missing

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: Array | slice) -> Text:
        return Text(self.cells[rows])

    def missing(self) -> Array:
        return self.cells.is_null().to_numpy()

    def without(self, na_values: Sequence[str]) -> Text:
        found = self.cells.is_in(list(na_values)).fill_null(False)
        if codes := numbers_among(na_values):
            found |= type(found)(np.isin(self.numbers(".,"), codes))
        return Text(self.cells.set(found, None)) if found.any() else self

    def numbers(self, marks: str = ".") -> Array:
        """Return float64, with NaN for what is no number. `marks` are the decimal marks allowed."""
        import polars as pl

        cells = self.cells
        if "." not in marks:
            cells = cells.str.replace(".", "?", literal=True)
        if "," in marks:
            cells = cells.str.replace(",", ".", literal=True)
        return cells.cast(pl.Float64, strict=False).to_numpy()

    def texts(self) -> Array:
        return self.cells.fill_null("").to_numpy()

    def spell(self, distinct: Array) -> Array:
        return distinct

    def factorize(self) -> tuple[Array, Array]:
        codes, distinct = self._numbered()
        return codes, distinct.to_numpy()

    def distinct_texts(self) -> tuple[Array, Texts]:
        from lowrank_io.table.texts import Texts

        codes, distinct = self._numbered()
        data = bytearray(distinct.str.join().item(), "utf-8")
        starts = offsets(distinct.str.len_bytes().to_numpy())
        return codes, Texts(np.frombuffer(data, np.uint8), starts)

    def _numbered(self) -> tuple[Array, pl.Series]:
        for seed in itertools.count():  # until no two texts share a hash
            codes, firsts = _number_cells(self.cells.hash(seed).to_numpy(), self.missing())
            distinct = self.cells[firsts]
            parts = tiles(len(self) if len(firsts) else 0, TILE_ROWS)
            if all((distinct[codes[p].clip(0).view("u4")] == self.cells[p]).all() for p in parts):
                break
        return codes, distinct

    def as_text(self) -> Text:
        return self


class Words(Text):
    """Short ASCII cells, none empty, as their codes in a vocabulary. Ids need no more than this."""

    def __init__(self, codes: Array, vocabulary: Vocabulary) -> None:
        self.codes, self.vocabulary = codes, vocabulary

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Array | slice) -> Words:
        return Words(self.codes[rows], self.vocabulary)

    def missing(self) -> Array:
        return np.zeros(len(self), bool)

    def has_any(self, texts: Sequence[str]) -> bool:
        codes = (self.vocabulary.code_of(text) for text in set(texts))
        return any(code >= 0 and code in self.codes for code in codes)

    @functools.cached_property
    def cells(self) -> pl.Series:  # type: ignore[override]
        codes, distinct = self.distinct_texts()
        return text_column(distinct.tolist()).take(codes).cells

    def distinct_texts(self) -> tuple[Array, Texts]:
        from lowrank_io.table.texts import Texts

        codes, words = self.vocabulary.distinct(self.codes)
        return codes, Texts.of_padded(words)


class Unusable(Text):
    """A column of lists or the like. It is an error only to look at its cells."""

    def __init__(self, length: int, fault: str) -> None:
        self.length, self.fault = length, fault

    def __len__(self) -> int:
        return self.length

    def take(self, rows: Array | slice) -> Unusable:
        return Unusable(len(np.empty(self.length, bool)[rows]), self.fault)

    @property
    def cells(self) -> pl.Series:  # type: ignore[override]
        raise InputError(self.fault)


type Column = Numbers | Text


def _number_cells(keys: Array, missing: Array) -> tuple[Array, Array]:
    """Return codes, -1 where missing, and the row where each code first appears."""
    from lowrank_io.table.distinct import number_keys

    if not missing.any():
        return number_keys(keys)
    codes, present = np.full(len(keys), -1, np.int32), np.flatnonzero(~missing)
    codes[present], firsts = number_keys(keys[present])
    return codes, present[firsts]


def spell(value: Any) -> str:
    """Write one value as text. A whole float is an integer, and a missing value is empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value) if float(value).is_integer() else value)
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)


def as_number(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def numbers_among(texts: Sequence[str]) -> list[float]:
    return [n for n in map(as_number, texts) if n is not None and not np.isnan(n)]


def text_column(texts: Any) -> Text:
    import polars as pl

    claim_polars()
    cells = pl.Series(texts.tolist() if isinstance(texts, np.ndarray) else texts, dtype=pl.String)
    return Text(cells.replace("", None))


def as_column(values: Any) -> Column:
    """Accept a list, a numpy array, or a pandas or polars series. Dates become ISO text."""
    if isinstance(values, Numbers | Text):
        return values
    if type(values).__module__.startswith("polars"):
        return _from_polars(values)
    # numpy would round large ids that stand beside a float or a missing value.
    exact = isinstance(values, list | tuple) or getattr(values, "hasnans", False)
    plain = isinstance(getattr(values, "dtype", None), np.dtype)
    array = np.asarray(values, object if exact and not plain else None)
    if array.ndim != 1:
        raise InputError(f"Expected one value a row, not an array of shape {array.shape}.")
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: give real numbers.")
    if array.dtype.kind in "biuf":
        return Numbers(array.astype(array.dtype.newbyteorder("="), copy=False))
    if array.dtype.kind == "m":
        return Numbers(array / np.timedelta64(1, "s"))
    if array.dtype.kind == "M":
        return text_column(np.where(np.isnat(array), "", np.datetime_as_string(array)))
    if len(array) > TILE_ROWS:  # a Python object for every cell would be large
        return join([as_column(array[part]) for part in tiles(len(array), TILE_ROWS)])
    cells = array.tolist()
    kinds = set(map(type, cells))
    if cells and all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds):
        typed = np.array(cells)
        if typed.dtype.kind in "biu" or (typed.dtype.kind == "f" and not any(abs(typed) >= 2**53)):
            return Numbers(typed)
    if kinds & {list, tuple, dict, set, np.ndarray}:
        raise InputError("A cell holds several values. Give each value its own column.")
    if kinds == {bytes}:
        import polars as pl

        return _from_polars(pl.Series(cells, dtype=pl.Binary))
    return text_column(cells if kinds == {str} else [spell(cell) for cell in cells])


def _from_polars(series: pl.Series) -> Column:
    import polars as pl

    claim_polars()
    kind = series.dtype
    if kind.is_nested() or kind == pl.Object:
        raise InputError(f"A cell holds {kind}. Give each value its own column.")
    if kind == pl.Binary:
        with suppress(pl.exceptions.PolarsError):  # not UTF-8
            series = series.cast(pl.String)
        if series.dtype == pl.Binary:
            return text_column([spell(cell) for cell in series])
    if kind == pl.Duration:
        return as_column(series.to_numpy())
    if kind == pl.Decimal and kind.scale:  # type: ignore[attr-defined]
        return Numbers(series.cast(pl.Float64).to_numpy())
    whole = (kind.is_integer() and kind != pl.Int128) or kind == pl.Boolean
    if kind.is_float() or (whole and not series.has_nulls()):
        return Numbers(series.to_numpy())
    if kind == pl.Boolean:
        series = series.cast(pl.String).str.to_titlecase()
    return Text(series.cast(pl.String).replace("", None))


def join(parts: Sequence[Column]) -> Column:
    """Put pieces of a column end to end."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) <= 1:
        return parts[0] if parts else Numbers(np.empty(0, np.int32))
    if unusable := [part for part in parts if isinstance(part, Unusable)]:
        return Unusable(sum(map(len, parts)), unusable[0].fault)
    words = [part for part in parts if isinstance(part, Words)]
    if len(words) == len(parts) and all(p.vocabulary is words[0].vocabulary for p in words):
        return Words(np.concatenate([part.codes for part in words]), words[0].vocabulary)
    numeric = [part for part in parts if isinstance(part, Numbers)]
    if (
        len(numeric) == len(parts)
        and len({(p.values.dtype.kind, p.decimals) for p in numeric}) == 1
    ):
        spellings = {k: v for part in reversed(numeric) for k, v in part.spellings.items()}
        return Numbers(
            np.concatenate([part.values for part in numeric]), spellings, numeric[0].decimals
        )
    import polars as pl

    return Text(pl.concat([part.as_text().cells for part in parts]))
