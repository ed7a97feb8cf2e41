"""The parts of a readable summary that both programs share. All local."""

from collections.abc import Sequence
from typing import TypeAlias

from lowrank_io.app.summary import Figures, cell, records
from lowrank_io.runtime.memory import format_size

Lines: TypeAlias = list[tuple[str, str]]


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def page(first: str, notes: Sequence[str], *more: str) -> str:
    """Lay out the result, then the notes on the data, then any details."""
    return "\n\n".join(filter(None, [first, "\n".join(map(cell, notes)), *more]))


def present(lines: Figures) -> Lines:
    return [(name, text) for name, text in lines.items() if text]


def run_lines(summary: Figures, flags: str = "") -> Lines:
    """Say what a run cost, and which `flags` repeat it."""
    seconds, lines = summary.get("seconds", {}), {}
    if seconds:
        stages = ("read", "search", "icf", "ipm", "refine", "fit", "total")
        workers = f"{many(summary['ranks'], 'rank')} × {many(summary['threads'], 'thread')}"
        lines = {
            "Seconds": ", ".join(f"{n} {seconds[n]:.2f}" for n in stages if seconds.get(n)),
            "Ranks": f"{workers}, peak {format_size(summary['peak_memory_mb'] * 2**20)} a rank",
            "Resumed": "from the checkpoint" if summary["resumed"] else "",
        }
    return present(lines | {"Reproduce with": flags, "Saved": summary.get("model")})


def trials(summary: Figures) -> str:
    if not (tuning := summary.get("tuning")):
        return ""
    best = tuning["best"].items()
    rows = [trial | {"": "best" if best <= trial.items() else ""} for trial in tuning["trials"]]
    return f"Trials, by mean {tuning['metric']}:\n{records(rows)}"


def folds(figures: Figures, measures: Sequence[str]) -> str:
    """Tabulate `cv`."""
    names = [name for name in measures if figures.get(name) is not None]
    rows = [
        {"fold": number} | {name: fold[name] for name in ("rows", *names)}
        for number, fold in enumerate(figures["folds"], 1)
    ]
    mean = {"fold": "mean", "rows": ""} | {name: figures[name] for name in names}
    return page(f"{records([*rows, mean])}\nSeed: {figures['seed']}", figures["notes"])
