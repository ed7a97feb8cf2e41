"""The sections that both programs' reports have: the search, and the times. All local."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowrank_io.aligned import cell
from lowrank_io.app.describe import is_best
from lowrank_io.app.page import Page
from lowrank_io.app.search import LOWER_IS_BETTER, Trial

MOST_RANKS_SHOWN = 16
WHOLE_STAGES = ("read", "search", "fit", "score")  # all other stages are parts of these


def trials(page: Page, tuning: Mapping[str, Any]) -> None:
    """Add a map of the trials for each size of sample, the largest first."""
    page.section("Tuning")
    for size in sorted({trial.get("rows", 0) for trial in tuning["trials"]}, reverse=True):
        tried = [trial for trial in tuning["trials"] if trial.get("rows", 0) == size]
        _trial_map(page, tuning, tried, f" on {size:,} rows" if size else "")


def _trial_map(page: Page, tuning: Mapping[str, Any], tried: list[Trial], where: str) -> None:
    """The first option runs across, and the others down."""
    metric, best = tuning["metric"], None
    across, *down = [name for name in tried[0] if name not in ("rows", metric)] or [""]
    columns = list(dict.fromkeys(trial.get(across, "") for trial in tried))
    if all(isinstance(value, int | float) for value in columns):
        columns.sort()
    rows: dict[str, list[Any]] = {}
    for trial in tried:
        name = ", ".join(f"{k} {cell(trial[k])}" for k in down if trial[k] is not None)
        column = columns.index(trial.get(across, ""))
        rows.setdefault(name, [None] * len(columns))[column] = trial[metric]
        if is_best(tuning, trial):
            best = list(rows).index(name), column
    merit = np.array(list(rows.values()), float) * (-1 if metric in LOWER_IS_BETTER else 1)
    levels = np.unique(merit[~np.isnan(merit)])  # so that ties get one shade
    places = np.where(np.isnan(merit), 0, 1 + levels.searchsorted(merit)) / max(1, len(levels))
    caption = f"Mean {metric}{where}; darker is better" + ("; ★ was chosen" if best else "")
    lines = [[name, *scores] for name, scores in rows.items()]
    page.heat_map(caption, [across, *columns], lines, places**2, best)


def times(page: Page, usage: Mapping[str, Any], shown: Sequence[str]) -> None:
    """Add the section on where the time went, from `Job.usage`, with the stages `shown`."""
    page.section("Time")
    seconds, stages = usage["seconds"], usage["stages"]
    parts = {name: seconds[name] for name in WHOLE_STAGES if seconds.get(name)}
    parts["other"] = max(0.0, seconds.get("total", 0) - sum(parts.values()))
    lines = [*parts.items(), ("total", sum(parts.values()))]
    page.facts([(name, f"{time:,.2f}") for name, time in lines], "Seconds")
    page.paragraph("")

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
    with page.chart("Stages of all fits, mean of the ranks", "seconds", "") as axes:
        bars(axes, names, [costs[name].mean(axis=0) for name in names])
    whole = np.sum([costs[name] for name in WHOLE_STAGES if name in costs], 0)
    step = math.ceil(len(whole) / MOST_RANKS_SHOWN)
    groups = [range(len(whole))[first : first + step] for first in range(0, len(whole), step)]
    with page.chart("By rank", "seconds", "") as axes:
        labels = [f"rank {g[0]}" if len(g) == 1 else f"{g[0]}–{g[-1]}" for g in groups]
        bars(axes, labels, [whole[g].mean(axis=0) for g in groups])
