"""One self-contained HTML page of tables and charts. Users' text is always escaped. All local."""

import importlib.util
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import numpy as np

from lowrank_io.aligned import cell
from lowrank_io.errors import InputError

BLUE, ORANGE, GREY = "#2563a8", "#e08a2e", "#8b949e"
CHART_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
}
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2933; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #d8dde2; margin: 2rem 0 .8rem; font-size: 1.2rem }
section > div { display: flex; flex-wrap: wrap; gap: 1.2rem 2rem; align-items: start }
figure { margin: 0; max-width: 100%; overflow-x: auto } figcaption { font-weight: 600 }
svg { width: 29rem; max-width: 100%; height: auto } p { flex-basis: 100%; margin: 0 }
table { border-collapse: collapse } th, td { padding: .2rem .7rem; text-align: left }
th { font-weight: 500; color: #52606d; vertical-align: top; overflow-wrap: normal }
bdi { white-space: pre-wrap } .warning { border-left: .3rem solid #e08a2e; padding-left: .6rem }
.heat { font-size: .8rem } .heat td, .heat th { text-align: right; padding: .2rem .3rem }
.heat td bdi { white-space: pre } .heat td.best { font-weight: 700; border: 2px solid #e08a2e }
.heat th bdi { display: inline-block; width: max-content; max-width: 6rem; overflow-wrap: anywhere }
.heat th:first-child { position: sticky; left: 0; background: #fff }
.heat th:first-child bdi { max-width: 12rem }
"""
# A heat map is cut into parts that fit the page. Widths are in digits.
MAP_WIDTH, WIDEST_NAME, WIDEST_HEADING, PADDING = 118, 24, 12, 1.3
RIGHT_TO_LEFT = re.compile(r"""(?<=['"])[^'"]*[\u0590-\u08ff\ufb1d-\ufefc][^'"]*(?=['"])""")


def require_plots() -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("A report needs matplotlib: install the extra, lowrank-mpi[plots].")


def _text(value: Any) -> str:
    """Isolate a text, and the names that it quotes, so that no script reorders its neighbours."""
    text = escape(cell(value), quote=False)
    return "<bdi>" + RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", text) + "</bdi>"


def _width(value: Any) -> float:
    return sum(1 if c in "0123456789.,-" else 1.6 for c in cell(value))


class Page:
    def __init__(
        self, title: str, summary: Sequence[tuple[str, Any]], notes: Sequence[str],
        cautions: Sequence[str] = (),
    ) -> None:  # fmt: skip
        self._title = title
        self._sections: list[tuple[str, list[str]]] = [("Summary", [])]
        self.facts(summary)
        self._sections[-1][1].extend(f'<p class="warning">{_text(text)}</p>' for text in cautions)
        for note in notes:
            self.paragraph(note)

    def section(self, heading: str) -> None:
        self._sections.append((_text(heading), []))

    def paragraph(self, text: str) -> None:
        self._sections[-1][1].append(f"<p>{_text(text)}</p>")

    def facts(
        self, lines: Sequence[Sequence[Any]], caption: str = "", headed: bool = False
    ) -> None:
        """Each line starts with its name, unless the table is `headed` by its first."""
        rows = (
            "".join(
                f"<{'td' if (row if headed else column) else 'th'}>{_text(value)}"
                for column, value in enumerate(line)
            )
            for row, line in enumerate(lines)
        )
        self._figure(caption, f"<table><tr>{'<tr>'.join(rows)}</table>")

    def heat_map(
        self, caption: str, columns: Sequence[Any], rows: Sequence[Sequence[Any]], shades: Any,
        best: tuple[int, int] | None = None,
    ) -> None:  # fmt: skip
        """Each row starts with its name; `shades`, from 0 to 1, colour the other cells."""
        shades = np.nan_to_num(shades)

        def shaded(row: int, column: int) -> str:
            shade, value = shades[row, column], _text(rows[row][column + 1])
            style = f"background:{BLUE}{round(255 * shade):02x}{';color:#fff' * bool(shade > 0.6)}"
            if (row, column) == best:
                return f'<td class="best" style="{style}">★&nbsp;{value}'
            return f'<td style="{style}">{value}'

        parts: list[list[int]] = []
        room, names = 0.0, max(_width(line[0]) for line in [columns, *rows])
        for column, name in enumerate(columns[1:]):
            cells = max(_width(row[column + 1]) for row in rows) + 3 * bool(best)
            if (width := PADDING + max(cells, min(WIDEST_HEADING, _width(name)))) > room:
                parts.append([])
                room = MAP_WIDTH - min(names, WIDEST_NAME) - PADDING
            parts[-1].append(column)
            room -= width
        for part in parts:
            lines = ["".join(f"<th>{_text(columns[at + 1])}" for at in [-1, *part])]
            for row, (name, *_) in enumerate(rows):
                lines.append(f"<th>{_text(name)}" + "".join(shaded(row, at) for at in part))
            title = caption if part is parts[0] else f"{caption}, continued"
            self._figure(title, f'<table class="heat"><tr>{"<tr>".join(lines)}</table>')

    def bars(self, caption: str, bars: Mapping[str, float], names: str, measure: str) -> None:
        with self.chart(caption, measure, names) as axes:
            axes.barh(list(bars), list(bars.values()), 0.7)
            axes.invert_yaxis()

    @contextmanager
    def chart(self, caption: str, x: str, y: str, log: bool = False) -> Iterator[Any]:
        """Yield matplotlib axes to draw on."""
        from matplotlib import rc_context, rcsetup, ticker
        from matplotlib.figure import Figure

        colours: Any = {"axes.prop_cycle": rcsetup.cycler(color=[BLUE, ORANGE, GREY])}
        with rc_context(CHART_STYLE | colours), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text
            figure, svg = Figure((4.8, 3.1), layout="constrained"), io.StringIO()
            axes = figure.subplots()
            axes.set(xlabel=x, ylabel=y)
            if log:
                axes.set_yscale("log")
                axes.yaxis.set(major_formatter="{x:g}", minor_formatter=ticker.NullFormatter())
            whole = x in ("iteration", "epoch", "round", "rank")
            axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10], integer=whole))
            yield axes
            if axes.get_legend_handles_labels()[1]:
                figure.legend(loc="outside upper right", ncols=2)
            figure.savefig(
                svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        self._figure(caption, "<svg" + svg.getvalue().partition("<svg")[2])

    def html(self) -> str:
        sections = "\n".join(
            f"<section><h2>{heading}</h2><div>{''.join(parts)}</div></section>"
            for heading, parts in self._sections
            if parts
        )
        return (
            '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width">'
            f"<title>{escape(cell(self._title))}</title><style>{STYLE}</style>\n"
            f"<h1>{_text(self._title)}</h1>\n{sections}\n"
        )

    def _figure(self, caption: str, content: str) -> None:
        title = f"<figcaption>{_text(caption)}</figcaption>" if caption else ""
        self._sections[-1][1].append(f"<figure>{title}{content}</figure>")
