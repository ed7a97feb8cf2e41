"""Summaries for people to read."""

from collections.abc import Sequence

from lowrank_io.aligned import cell, records, table
from lowrank_io.app.describe import (
    Lines,
    commands_that_measure,
    many,
    page,
    present,
    run_lines,
    sentence,
    trials,
)
from lowrank_io.app.summary import Figures
from lowrank_io.options import as_flags
from lowrank_io.runtime.memory import format_size
from mf_mpi.options import Options

LIST_MEASURES = ("precision", "recall", "ndcg")
MEASURES = ("rmse", "mean_rmse", "mae", "top", *LIST_MEASURES)
FOLD_MEASURES = ("unknown_share", *MEASURES, "epochs")


def model_lines(figures: Figures, quality: str, verbose: bool = False) -> Lines:
    events = figures["algorithm"] in ("als", "bpr")
    goal = "which items each user takes" if events else "to predict ratings"
    lines = {"Learned": f"{goal}, from {_data(figures)}", "Quality": quality}
    lines["Model"] = figures["algorithm"]
    if figures.get("curve"):
        lines["Model"] += f", {many(figures['epochs'], 'epoch')}"
        lines |= {"Training": _training(figures), "Grid": _grid(figures)} if verbose else {}
    if tried := figures.get("weight_trials"):
        lines["Weights"] = f"from {many(len(tried), 'trial')} on held-out events"
    if figures.get("updates"):
        lines["Updates"] = f"{figures['updates']:,} since training"
    if "stores_ratings" in figures:
        lines["Ratings"] = "in the file" if figures["stores_ratings"] else "left out"
    return present(lines) + run_lines(figures, as_flags(Options, figures["options"]))


def model(
    figures: Figures, verbose: bool = False, path: str = "MODEL", data: Sequence[str] = ("DATA",)
) -> str:
    """`path` and `data` are for the commands that would measure the model."""
    details = [
        records(figures[k]) for k in ("weight_trials", "curve") if verbose and figures.get(k)
    ]
    measured = quality(figures) or commands_that_measure("mf-mpi", path, data)
    lines = model_lines(figures, measured, verbose)
    return page(table(lines), figures["notes"], trials(figures), *details)


def quality(figures: Figures) -> str:
    """Give the score that training has measured beside a baseline, if it has."""
    if scores := figures.get("tuning", {}).get("scores"):
        return verdict(scores, " in the search's folds")
    if held := figures.get("held_out"):
        return verdict(held, f" on {held['rows']:,} held-out ratings of known users and items")
    return ""


def verdict(figures: Figures, where: str = "") -> str:
    """Put the main scores beside those of the mean rating, and of the most popular items."""
    parts = []
    if figures.get("rmse") is not None:
        flat = cell(figures["mean_rmse"])
        parts.append(f"RMSE {cell(figures['rmse'])}{where}; the mean alone gets {flat}")
    if figures.get("ndcg") is not None:
        ndcg, popular = cell(figures["ndcg"]), cell(figures["popular_ndcg"])
        parts.append(f"NDCG@{figures['top']:g} {ndcg}{where}; the most popular items get {popular}")
    return ". ".join(parts)


def update(figures: Figures) -> str:
    change = figures["update"]
    noun = "new event" if figures["algorithm"] == "als" else "new or changed rating"
    ratings = many(change["changed_ratings"], noun)
    rows = [
        ("Folded in", f"{ratings} of {many(change['changed_users'], 'user')}"),
        ("New", f"{many(change['new_users'], 'user')} and {many(change['new_items'], 'item')}"),
        ("Now", _data(figures)),
    ]
    return page(table(rows + run_lines(figures)), change["notes"])


def evaluation(figures: Figures, notes: Sequence[str]) -> str:
    groups = {"all": figures, "known": figures["known"], "unknown": figures["unknown"]}
    names = [name for name in ("rows", *MEASURES) if figures.get(name) is not None]
    rows = [{"pairs": kind} | {n: group.get(n) for n in names} for kind, group in groups.items()]
    scores = page(sentence(verdict(figures)), [], records([row for row in rows if row["rows"]]))
    return page(scores, [*beside_popular(figures), *notes])


def beside_popular(figures: Figures) -> list[str]:
    """Say what the most popular items score, and of a `cv` what the known users do."""
    if figures.get("ndcg") is None:
        return []

    def scores(group: Figures, prefix: str = "") -> str:
        return ", ".join(f"{name} {cell(group[prefix + name])}" for name in LIST_MEASURES)

    lines = [f"Lists of the most popular items: {scores(figures, 'popular_')}."]
    if "folds" in figures and figures["unknown"]["lists"] and figures["known"]["lists"]:
        share = figures["known"]["lists"] / figures["lists"]
        lines.append(f"The {share:.0%} of users whom the model knows: {scores(figures['known'])}.")
    return lines


def plan(figures: Figures) -> str:
    fits = {None: "", True: ", which fits", False: ", which does not fit"}[figures.get("fits")]
    idle = (
        f", {figures['idle_ranks']:,} of them idle: raise --blocks" if figures["idle_ranks"] else ""
    )
    return table(
        [
            ("Data", _data(figures)),
            ("Ranks", f"{figures['ranks']:,}{idle}"),
            ("Grid", _grid(figures)),
            ("A rank holds", f"up to {figures['ratings_per_rank']:,} ratings"),
            ("A rank needs", f"about {format_size(figures['memory_mb'] * 2**20)}{fits}"),
            ("Model", "the same, bit for bit, on any number of ranks"),
        ]
    )


def _data(figures: Figures) -> str:
    pairs = many(figures["ratings"], "pair" if figures["algorithm"] == "als" else "rating")
    return f"{pairs}, {many(figures['users'], 'user')}, {many(figures['items'], 'item')}"


def _grid(figures: Figures) -> str:
    return "{blocks} × {blocks} blocks, load balance {balance:.0%}".format_map(figures)


def _training(figures: Figures) -> str:
    kept = figures["curve"][figures["kept_epoch"] - 1]
    text = many(figures["epochs"], "epoch")
    if figures["kept_epoch"] < figures["epochs"]:
        text += f", kept epoch {figures['kept_epoch']:,}"
    text += f"; {figures['loss']} {kept['training']:.4g}"
    if held := [epoch for epoch in figures["curve"][: kept["epoch"]] if epoch["held_out"]]:
        text += f", held out {held[-1]['held_out']:.4g}"
        text += "" if held[-1] is kept else f" after epoch {held[-1]['epoch']:,}"
    return text
