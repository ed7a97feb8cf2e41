"""The parts of a readable summary that both programs share. All local."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from lowrank_io.aligned import cell, records
from lowrank_io.app.summary import Figures
from lowrank_io.runtime.memory import format_size

type Lines = list[tuple[str, str]]


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def page(first: str, notes: Sequence[str], *more: str) -> str:
    """Lay out the result, then the notes on the data, then any details."""
    return "\n\n".join(filter(None, [first, "\n".join(map(cell, notes)), *more]))


def present(lines: Figures) -> Lines:
    return [(name, text) for name, text in lines.items() if text]


def run_lines(summary: Figures, flags: str = "", verbose: bool = False) -> Lines:
    """Say what a run cost, and which `flags` repeat it."""
    seconds, lines = summary.get("seconds", {}), {}
    if seconds:
        stages = ("read", "search", *("icf", "ipm", "refine") * verbose, "fit", "total")
        workers = f"{many(summary['ranks'], 'rank')} × {many(summary['threads'], 'thread')}"
        lines = {
            "Seconds": ", ".join(f"{n} {seconds[n]:.2f}" for n in stages if seconds.get(n)),
            "Ranks": f"{workers}, peak {format_size(summary['peak_memory_mb'] * 2**20)} a rank",
            "Resumed": "from the checkpoint" if summary["resumed"] else "",
        }
    return present(lines | {"Reproduce with": flags, "Saved": summary.get("model")})


def commands_that_measure(program: str, model: str, data: Sequence[str], *more: str) -> str:
    cv = shlex.join([program, "cv", *data, *more])
    evaluate = shlex.join([program, "evaluate", model, "NEW_DATA"])
    return f"not measured. Run `{cv}` with the same options, or `{evaluate}`"


def is_best(tuning: Mapping[str, Any], trial: Figures) -> bool:
    return tuning["best"].items() <= trial.items()


def trials(summary: Figures, verbose: bool = True) -> str:
    """Unless `verbose`, leave out the trials on samples."""
    if not (tuning := summary.get("tuning")):
        return ""
    every, title = tuning["trials"], f"Trials, by mean {tuning['metric']}"
    shown = [t for t in every if verbose or t.get("rows") == tuning["best"].get("rows")]
    if len(shown) < len(every):
        title += f", after {len(every) - len(shown):,} on samples that --verbose shows"
    return f"{title}:\n{records([t | {'': 'best' if is_best(tuning, t) else ''} for t in shown])}"


def folds(figures: Figures, measures: Sequence[str], verdict: str) -> str:
    """Tabulate `cv`."""
    names = [name for name in measures if figures.get(name) is not None]
    rows = [
        {"fold": number} | {name: fold[name] for name in ("rows", *names)}
        for number, fold in enumerate(figures["folds"], 1)
    ]
    mean = {"fold": "mean", "rows": ""} | {name: figures[name] for name in names}
    scores = f"{records([*rows, mean])}\nSeed: {figures['seed']}"
    return page(page(sentence(verdict), [], scores), figures["notes"])


def sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:]}."
