"""The commands' results as people read them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from lowrank_io.app.summary import cell, records, table
from lowrank_io.options import as_flags
from lowrank_io.runtime.memory import format_size
from mf_mpi.options import Options

Figures: TypeAlias = Mapping[str, Any]

MEASURES = ("rmse", "mae", "precision", "recall", "ndcg")


def model_lines(figures: Figures) -> list[tuple[str, str]]:
    rows = [("Algorithm", figures["algorithm"]), ("Data", _data(figures))]
    if figures.get("curve"):
        rows += [("Training", _training(figures)), ("Grid", _grid(figures))]
    if tuning := figures.get("tuning"):
        best = as_flags(Options, tuning["best"], defaults=True) or "the options given"
        rows.append(("Tuned", f"{best}: {tuning['metric']} {tuning['score']:.4g}"))
    if figures.get("updates"):
        rows.append(("Updates", f"{figures['updates']:,} since training"))
    rows.append(("Options", as_flags(Options, figures["options"])))
    if "seconds" in figures:
        rows.append(("Cost", _cost(figures)))
    if "stores_ratings" in figures:
        rows.append(("Ratings", "in the file" if figures["stores_ratings"] else "left out"))
    if "model" in figures:
        rows.append(("Saved", figures["model"]))
    return rows


def model(figures: Figures, curve: bool = False) -> str:
    parts = [_noted(figures["notes"], table(model_lines(figures)))]
    parts += [records(figures["tuning"]["trials"])] if figures.get("tuning") else []
    parts += [records(figures["curve"])] if curve and figures.get("curve") else []
    return "\n\n".join(parts)


def update(figures: Figures) -> str:
    change = figures["update"]
    ratings = _many(change["changed_ratings"], "new or changed rating")
    rows = [
        ("Folded in", f"{ratings} of {_many(change['changed_users'], 'user')}"),
        ("New", f"{_many(change['new_users'], 'user')} and {_many(change['new_items'], 'item')}"),
        ("Now", _data(figures)),
        ("Cost", _cost(figures)),
        ("Saved", figures["model"]),
    ]
    return _noted(change["notes"], table(rows))


def evaluation(figures: Figures, notes: Sequence[str]) -> str:
    groups = {"all": figures, "known": figures["known"], "unknown": figures["unknown"]}
    names = ["rows", *_measures(figures)]
    rows = [{"pairs": kind} | {n: group.get(n) for n in names} for kind, group in groups.items()]
    return _noted(notes, _titled(records([row for row in rows if row["rows"]]), figures))


def folds(figures: Figures) -> str:
    names = ["rows", "unknown_share", *_measures(figures), "epochs"]
    numbered = [*enumerate(figures["folds"], 1), ("mean", figures)]
    rows = [{"fold": fold} | {name: result[name] for name in names} for fold, result in numbered]
    return _noted(figures["notes"], _titled(records(rows), figures) + f"\nSeed: {figures['seed']}")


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


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def _noted(notes: Sequence[str], text: str) -> str:
    return "\n".join([*map(cell, notes), text])


def _titled(text: str, figures: Figures) -> str:
    return text + (f"\nLists of {figures['top']:,} items." if "top" in figures else "")


def _measures(figures: Figures) -> list[str]:
    return [name for name in MEASURES if figures.get(name) is not None]


def _data(figures: Figures) -> str:
    return ", ".join(_many(figures[f"{noun}s"], noun) for noun in ("rating", "user", "item"))


def _grid(figures: Figures) -> str:
    return "{blocks} × {blocks} blocks, load balance {balance:.0%}".format_map(figures)


def _training(figures: Figures) -> str:
    kept = figures["curve"][figures["kept_epoch"] - 1]
    text = _many(figures["epochs"], "epoch")
    if figures["kept_epoch"] < figures["epochs"]:
        text += f", kept epoch {figures['kept_epoch']:,}"
    text += f"; {figures['loss']} {kept['training']:.4g}"
    if held := [epoch for epoch in figures["curve"][: kept["epoch"]] if epoch["held_out"]]:
        text += f", held out {held[-1]['held_out']:.4g}"
        text += f" after epoch {held[-1]['epoch']:,}" * (held[-1] is not kept)
    return text


def _cost(figures: Figures) -> str:
    seconds = figures["seconds"]
    times = ", ".join(f"{n} {seconds[n]:.2f} s" for n in ("read", "fit", "total") if n in seconds)
    workers = f"{_many(figures['ranks'], 'rank')} × {_many(figures['threads'], 'thread')}"
    return f"{times}; {workers}; peak {format_size(figures['peak_memory_mb'] * 2**20)} a rank"
