"""Summaries for people to read."""

from lowrank_io.app.describe import Lines, many, page, present, run_lines, trials
from lowrank_io.app.summary import Figures, cell, table
from lowrank_io.options import as_flags
from lowrank_io.runtime.memory import format_size
from lowrank_io.table.names import listed
from psvm_mpi.options import Options

SCORES = (
    "accuracy", "auc", "pr_auc", "logloss", "precision", "recall", "f1", "mcc",
    "rmse", "mae", "r2", "outlier_share",
)  # fmt: skip
MOST_CLASSES_SHOWN = 30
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


def model(summary: Figures) -> str:
    scored = [
        f"On the {name} rows:\n{metrics(figures)}"
        for name in ("training", "validation")
        if (figures := summary.get(f"{name}_metrics"))
    ]
    return page(table(model_lines(summary)), summary["notes"], trials(summary), *scored)


def model_lines(summary: Figures) -> Lines:
    icf, ipm = summary["icf"], summary["ipm"]
    data = f"{summary['rows']:,} rows, {summary['features']:,} features"
    if classes := summary["classes"]:
        data += f", classes {listed(classes)}"
        data += f" (positive: {classes[1]})" if len(classes) == 2 else ""
    kernel = f"{summary['kernel_type']} kernel"
    kernel += "" if summary["kernel_type"] == "linear" else f", gamma {summary['gamma']:g}"
    cost = (
        f"nu {summary['options']['nu']:g}"
        if summary["task"] == "one-class"
        else f"C {summary['hyper_param']:g}"
    )
    if summary["task"] == "regress":
        cost += f", epsilon {summary['options']['epsilon']:g}"
    if refinement := summary.get("refinement"):
        outcome = "exact" if summary["exact"] else "not converged"
        outcome += f": gap {refinement['gap']:.2g}"
        outcome += f" in round {refinement['rounds']:,}" if refinement["rounds"] else ""
    else:
        outcome = f"approximate, on {summary['points']:,} {summary['form']}: "
        outcome += RANK_LIMITS[summary["rank_limit"]]
    lines = {
        "Name": summary["model_id"],
        "Data": data,
        "Model": f"{summary['task']}, {kernel}, {cost}",
        "Columns": SCALINGS[summary["options"]["standardize"]],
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
        "Result": outcome,
        "Held out": ", ".join(f"{k} {cell(v)}" for k, v in summary.get("held_out", {}).items()),
    }
    return present(lines) + run_lines(summary, reproducing_options(summary))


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
    text, classes = table(list(scores(figures).items())), figures.get("classes")
    if not classes or len(classes) > MOST_CLASSES_SHOWN:
        return text
    rows = [[name, *row] for name, row in zip(classes, figures["confusion_matrix"], strict=True)]
    return text + "\n\n" + table([["actual \\ predicted", *classes], *rows])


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
