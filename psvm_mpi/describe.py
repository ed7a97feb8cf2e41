"""Summaries for people to read."""

import heapq
import shlex
from collections.abc import Sequence
from typing import Any

from lowrank_io.aligned import cell, quoted, table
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
from lowrank_io.table.names import listed
from psvm_mpi.options import KERNEL_PARAMETERS, Options

SCORES = (
    "accuracy", "auc", "pr_auc", "logloss", "precision", "recall", "f1", "mcc",
    "rmse", "mae", "r2", "outlier_share",
)  # fmt: skip
MOST_CLASSES_SHOWN, CONFUSIONS_SHOWN = 30, 15
ON_TRAINING_ROWS = " on the training rows, which flatter a model"
SCALINGS = {
    "on": "scaled, each by its own spread",
    "uniform": "scaled, all by one number",
    "off": "raw, as they were given",
}
RANK_LIMITS = {
    "rank_ratio": "the rank is the one asked for",
    "trace": "the rank grew until the factor was complete",
    "accuracy": "the rank grew until the held-out loss stopped falling",
    "largest": "the rank grew to its automatic limit, which --rank-ratio can raise",
    "memory": "the rank grew until memory, or the rows, ran out",  # in format version 1
}


def model(
    summary: Figures, verbose: bool = False, path: str = "MODEL", data: Sequence[str] = ("DATA",)
) -> str:
    """`path` and `data` are for the commands that would measure the model."""
    scored = [
        f"On the {name} rows:\n{scores_table(figures)}"
        for name in ("training", "validation")
        if (figures := summary.get(f"{name}_metrics"))
    ]
    lines = model_lines(summary, quality(summary) or _unmeasured(summary, path, data))
    lines += solver_lines(summary) if verbose else []
    lines += run_lines(summary, reproducing_options(summary), verbose)
    return page(table(lines), summary["notes"], trials(summary, verbose), *scored)


def model_lines(summary: Figures, quality: str) -> Lines:
    """Say what was learned, how well, and by what kind of model."""
    options, classes = summary["options"], summary["classes"]
    data = f"{many(summary['features'], 'feature')} of {many(summary['rows'], 'row')}"
    learned = f"to predict {quoted(summary['label'] or 'y')} from {data}"
    settings = [f"{summary['kernel_type']} kernel"]
    if "gamma" in KERNEL_PARAMETERS.get(summary["kernel_type"], ["gamma"]):
        settings.append(f"gamma {summary['gamma']:g}")
    if summary["task"] == "one-class":
        learned = f"what is usual in {data}"
        settings.append(f"nu {options['nu']:g}")
    else:
        settings.append(f"C {summary['hyper_param']:g}")
    if summary["task"] == "regress":
        settings.append(f"epsilon {options['epsilon']:g}")
    if "refinement" in summary:
        outcome = "exact" if summary["exact"] else "not converged"
        outcome += f", with {many(summary['svs_count'], 'support vector')}"
    else:
        outcome = f"approximate, on {summary['points']:,} {summary['form']}: "
        outcome += RANK_LIMITS[summary["rank_limit"]]
        outcome += "" if summary["converged"] else "; not converged"
    positive = f" (positive: {quoted(classes[1])})" if classes and len(classes) == 2 else ""
    return present(
        {
            "Learned": learned,
            "Quality": quality,
            "Classes": classes and listed(classes) + positive,
            "Name": summary["model_id"],
            "Model": ", ".join(settings),
            "Columns": SCALINGS[options["standardize"]],
            "Result": outcome,
        }
    )


def solver_lines(summary: Figures) -> Lines:
    icf, ipm, refinement = summary["icf"], summary["ipm"], summary.get("refinement")
    lines = {
        "Support vectors": f"{summary['svs_count']:,}, {summary['bsv_count']:,} bounded; "
        f"{summary['model_size_bytes']:,} bytes, rho {cell(summary['rho'])}",
        "Pairs": "problems" in summary and f"{summary['problems']:,}; the stages of the hardest:",
        "Route": summary.get("route"),
        "Factorization": icf["rank"]
        and f"rank {icf['rank']:,}, residual trace {icf['residual_trace']:.6g}",
        "Interior point": ipm["rows"]
        and f"{ipm['iterations']} iterations on {ipm['rows']:,} rows, gap "
        f"{ipm['surrogate_gap']:.2g}, residuals {ipm['primal_residual']:.2g} primal and "
        f"{ipm['dual_residual']:.2g} dual",
        "Refinement": refinement
        and f"gap {refinement['gap']:.2g} after {many(refinement['rounds'], 'round')}",
    }
    return present(lines)


def quality(summary: Figures) -> str:
    """Give the most honest score that training has measured, if any."""
    if figures := summary.get("validation_metrics"):
        return verdict(figures, " on the validation rows")
    if figures := summary.get("tuning", {}).get("scores"):
        return verdict(figures, " in the search's folds")
    if (figures := summary.get("held_out")) and "problems" not in summary:
        return verdict(figures, f" on {figures['rows']:,} rows that a trial held out")
    if figures := summary.get("training_metrics"):
        return verdict(figures, ON_TRAINING_ROWS)
    return ""


def verdict(figures: Figures, where: str = "") -> str:
    """Put the main scores beside those of a model that looks at no feature."""
    if "outlier_share" in figures:
        return f"outliers are {figures['outlier_share']:.1%}{where or ' of the rows'}"
    names = {"accuracy": "accuracy", "auc": "AUC", "rmse": "RMSE", "r2": "R²"}
    found = (f"{names[k]} {cell(figures[k])}" for k in names if figures.get(k) is not None)
    text = " and ".join(found) + where
    if "majority_accuracy" in figures:
        return (
            f"{text}; the commonest class alone gets accuracy {cell(figures['majority_accuracy'])}"
        )
    if "mean_rmse" in figures:
        return f"{text}; the mean alone gets RMSE {cell(figures['mean_rmse'])}"
    return text


def _unmeasured(summary: Figures, path: str, data: Sequence[str]) -> str:
    if summary["task"] == "one-class":
        evaluate = shlex.join(["psvm-mpi", "evaluate", path, "NEW_DATA"])
        return f"not measured. Run `{evaluate}` for the share of outliers"
    task = ["--task", "regress"] if summary["task"] == "regress" else []
    name = summary["label"] or "COLUMN"
    label = [f"--y={name}"] if name.startswith("-") else ["--y", name]
    return commands_that_measure("psvm-mpi", path, data, *label, *task)


def reproducing_options(summary: Figures) -> str:
    kind = Options(task=summary["task"], kernel_type=summary["kernel_type"])
    unused = kind.unused_by_kernel() | kind.unused_by_task()
    values = {name: value for name, value in summary["options"].items() if name not in unused}
    return as_flags(Options, values)


def scores(figures: Figures) -> Figures:
    return {
        name: figures[name] for name in ("rows", "unseen", *SCORES) if figures.get(name) is not None
    }


def metrics(figures: Figures) -> str:
    where = ON_TRAINING_ROWS if figures.get("training_rows") else ""
    return page(sentence(verdict(figures, where)), [], scores_table(figures))


def scores_table(figures: Figures) -> str:
    text, classes = table(list(scores(figures).items())), figures.get("classes")
    if not classes:
        return text
    if len(classes) > MOST_CLASSES_SHOWN:
        return page(text, [], f"The commonest confusions:\n{table(confusions(figures))}")
    rows = [[name, *row] for name, row in zip(classes, figures["confusion_matrix"], strict=True)]
    return text + "\n\n" + table([["actual \\ predicted", *classes], *rows])


def confusions(figures: Figures) -> list[list[Any]]:
    """List the commonest errors, under a header."""
    classes, matrix = figures["classes"], figures["confusion_matrix"]
    errors = (
        [classes[actual], classes[predicted], count, f"{count / sum(row):.0%}"]
        for actual, row in enumerate(matrix)
        for predicted, count in enumerate(row)
        if count and actual != predicted
    )
    commonest = heapq.nlargest(CONFUSIONS_SHOWN, errors, key=lambda error: error[2])
    return [["actual", "predicted", "rows", "of the class"], *commonest]


def importance(figures: Figures) -> str:
    rows = [[entry["column"], entry["importance"]] for entry in figures["columns"]]
    return page(importance_title(figures), [], table([["column", "importance"], *rows]))


def importance_title(figures: Figures) -> str:
    effect = f"How much worse {figures['metric']} gets, from {cell(figures['score'])},"
    if figures["metric"] == "decision_change":
        effect = "How far the decision values move"
    text = f"{effect} when one column is shuffled in {many(figures['rows'], 'row')}."
    if figures["not_shuffled"]:
        text += (
            f" Not listed: the {many(figures['not_shuffled'], 'column')} with the least variation."
        )
    return text


def forecast(plan: Figures) -> str:
    data = f"{plan['rows']:,} rows, {plan['features']:,} features"
    if plan["sampled_rows"] < plan["rows"]:
        data += f", judged by a sample of {plan['sampled_rows']:,} rows"
    rank, seconds = f"{plan['rank']:,}", f"about {max(1, round(plan['fit_seconds'])):,} s"
    if plan["largest_rank"] > plan["rank"]:
        rank += f", doubling while that helps, to at most {plan['largest_rank']:,}"
        seconds += " if the rank grows that far"
    memory, available, cache = (
        format_size(plan[name] * 2**20) for name in ("memory_mb", "available_mb", "cache_mb")
    )
    lines = {
        "Data": data,
        "Ranks": f"{many(plan['ranks'], 'rank')} × {many(plan['threads'], 'thread')}",
        "Route": plan["route"],
        "Rank of the factor": plan["rank"] and rank,
        "Support vectors": f"about {plan['support_vectors']:,}",
        "Exact": "yes" if plan["exact"] else "no",
        "Memory a rank": f"{memory} of {available}" + ("" if plan["fits"] else ": too little"),
        "Kernel cache a rank": plan["cache_mb"] and f"up to {cache} more",
        "Time to fit": f"{seconds}, on cores like this machine's",
    }
    return table(present(lines))
