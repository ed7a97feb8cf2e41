"""One self-contained HTML page of tables and charts. Users' text is always escaped. All local."""

import importlib.util
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

import numpy as np

from lowrank_io.app.summary import cell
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
th { font-weight: 500; color: #52606d; white-space: nowrap; vertical-align: top }
.heat td, .heat th { text-align: right; padding: .2rem .45rem; white-space: nowrap }
"""
MOST_RANKS_SHOWN = 16


def require_plots() -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("A report needs matplotlib: install the extra, lowrank-mpi[plots].")


def _text(value: Any) -> str:
    return escape(cell(value))


class Page:
    def __init__(
        self, title: str, summary: Sequence[tuple[str, Any]], notes: Sequence[str]
    ) -> None:
        self._title = _text(title)
        self._sections: list[tuple[str, list[str]]] = [("Summary", [])]
        self.facts(summary)
        for note in notes:
            self.paragraph(note)

    def section(self, heading: str) -> None:
        self._sections.append((_text(heading), []))

    def paragraph(self, text: str) -> None:
        self._sections[-1][1].append(f"<p>{_text(text)}</p>")

    def facts(self, lines: Sequence[tuple[str, Any]], caption: str = "") -> None:
        rows = (f"<tr><th>{_text(name)}<td>{_text(value)}" for name, value in lines)
        self._figure(caption, f"<table>{''.join(rows)}</table>")

    def heat_map(
        self, caption: str, columns: Sequence[Any], rows: Sequence[Sequence[Any]], shades: Any
    ) -> None:
        """Each row starts with its name; `shades`, from 0 to 1, colour the other cells."""
        lines = ["".join(f"<th>{_text(name)}" for name in columns)]
        for (name, *values), line in zip(rows, np.nan_to_num(shades), strict=True):
            cells = (
                f'<td style="background:{BLUE}{round(255 * shade):02x}'
                f'{";color:#fff" if shade > 0.6 else ""}">{_text(value)}'
                for value, shade in zip(values, line, strict=True)
            )
            lines.append(f"<th>{_text(name)}{''.join(cells)}")
        self._figure(caption, f'<table class="heat"><tr>{"<tr>".join(lines)}</table>')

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
            if x in ("iteration", "epoch", "round", "rank"):
                axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True))
            yield axes
            if axes.get_legend_handles_labels()[1]:
                figure.legend(loc="outside upper right", ncols=2)
            figure.savefig(
                svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        self._figure(caption, "<svg" + svg.getvalue().partition("<svg")[2])

    def times(
        self, stages: Mapping[str, Sequence[Mapping[str, float]]], shown: Sequence[str]
    ) -> None:
        """Add the section on where the time went; `stages` is that of `Job.usage`."""
        self.section("Time")

        def bars(axes: Any, names: Sequence[str], costs: Any) -> None:
            seconds, waiting = np.transpose(costs)
            axes.barh(names, seconds - waiting, 0.6, label="computing")
            axes.barh(names, waiting, 0.6, left=seconds - waiting, label="waiting for other ranks")
            axes.set_ylim(max(3, len(names)) - 0.5, -0.5)

        costs = {
            name: np.array([(cost["seconds"], cost["waiting"]) for cost in ranks])
            for name, ranks in stages.items()
        }
        names = [name for name in shown if name in costs]
        with self.chart("By stage, mean of the ranks", "seconds", "") as axes:
            bars(axes, names, [costs[name].mean(axis=0) for name in names])
        whole = np.sum([costs[name] for name in ("read", "search", "fit") if name in costs], 0)
        step = math.ceil(len(whole) / MOST_RANKS_SHOWN)
        groups = [range(len(whole))[first : first + step] for first in range(0, len(whole), step)]
        with self.chart("By rank", "seconds", "") as axes:
            labels = [f"rank {g[0]}" if len(g) == 1 else f"{g[0]}–{g[-1]}" for g in groups]
            bars(axes, labels, [whole[g].mean(axis=0) for g in groups])

    def html(self) -> str:
        sections = "\n".join(
            f"<section><h2>{heading}</h2><div>{''.join(parts)}</div></section>"
            for heading, parts in self._sections
            if parts
        )
        return (
            '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width">'
            f"<title>{self._title}</title><style>{STYLE}</style>\n<h1>{self._title}</h1>\n{sections}\n"
        )

    def _figure(self, caption: str, content: str) -> None:
        title = f"<figcaption>{_text(caption)}</figcaption>" if caption else ""
        self._sections[-1][1].append(f"<figure>{title}{content}</figure>")
