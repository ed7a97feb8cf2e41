"""The `report` command: a model, and its scores on some data, as one HTML page."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from lowrank_io.app.handlers import written
from lowrank_io.app.page import GREY, Page, require_plots
from lowrank_io.app.search import LOWER_IS_BETTER
from lowrank_io.app.summary import Figures, Summary, cell
from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.storage.atomic import write_text
from psvm_mpi import describe
from psvm_mpi.cli.using import load_model, read_scored

SCATTER_POINTS = 1500


def run(job: Job, arguments: Namespace) -> Summary:
    require_plots()
    model = load_model(job, arguments)
    summary, pairs = model.summary, None
    scored = {
        f"the {name} rows": summary.get(f"{name}_metrics") for name in ("validation", "training")
    }
    if arguments.data:
        frame = read_scored(job, model, arguments)
        frame, y = model.labelled(job, frame, arguments.count_unseen_labels)
        scores = model.scores_of(job, frame)
        scored = {frame.source.name: model.metrics(job.comm, y, scores)}
        if model.task == "regress":
            pairs = job.comm.concatenate(
                np.column_stack([y, scores])[:: 1 + frame.nrows // SCATTER_POINTS]
            )

    def draw() -> list[str]:
        title = f"SVM: {summary['model_id'] or Path(arguments.saved_model).name}"
        notes = [*summary.get("warnings", ()), *summary["notes"]]
        page = Page(title, describe.model_lines(summary), notes)
        name, figures = next(((n, f) for n, f in scored.items() if f), ("data", None))
        _scores(page, name, figures, pairs)
        if "tuning" in summary:
            _tuning(page, summary["tuning"])
        _solver(page, summary)
        page.times(summary["stages"], ("read", "icf", "ipm", "linear", "refine"))
        return [page.html()]

    write_text(job.comm, arguments.output, draw)
    return written(arguments, {}, "the report")


def _scores(page: Page, name: str, figures: Figures | None, pairs: Array | None) -> None:
    page.section(f"Scores on {name}")
    if not figures:
        return page.paragraph(
            "Give `report` a file of labelled rows to see scores and curves here."
        )
    page.facts(list(describe.scores(figures).items()), "Metrics")
    if (classes := figures.get("classes")) and len(classes) <= describe.MOST_CLASSES_SHOWN:
        counts = np.array(figures["confusion_matrix"])
        rows = [[name, *row] for name, row in zip(classes, counts.tolist(), strict=True)]
        shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
        page.heat_map("Confusion matrix", ["actual \\ predicted", *classes], rows, shares)
    if curves := figures.get("curves"):
        page.paragraph("")
        with page.chart("ROC curve", "false positive rate", "true positive rate") as axes:
            axes.plot([0, *curves["false_positive_rate"]], [0, *curves["recall"]])
            axes.axline((0, 0), (1, 1), color=GREY, linestyle=":")
        with page.chart("Precision against recall", "recall", "precision") as axes:
            axes.plot(curves["recall"], curves["precision"])
            axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    if pairs is not None:
        with page.chart("Predicted against actual", "actual", "predicted") as axes:
            axes.plot(*pairs.T, ".", markersize=3, alpha=0.5)
            axes.axline(pairs[0, [0, 0]], slope=1, color=GREY, linestyle=":")


def _tuning(page: Page, tuning: Figures) -> None:
    metric, trials = tuning["metric"], tuning["trials"]
    costs = sorted({trial["hyper_param"] for trial in trials})
    rows: dict[str, list[float]] = {}
    for trial in trials:  # in order of C within each setting of the others
        others = (f"{k} {cell(v)}" for k, v in trial.items() if k not in (metric, "hyper_param"))
        rows.setdefault(", ".join(others), []).append(trial[metric])
    merit = np.array(list(rows.values())) * (-1 if metric in LOWER_IS_BETTER else 1)
    places = merit.argsort(axis=None).argsort().reshape(merit.shape)
    page.section("Tuning")
    page.heat_map(
        f"Mean {metric} of {tuning['folds']} folds; darker is better",
        ["", *(f"C {cost:g}" for cost in costs)],
        [[name, *values] for name, values in rows.items()],
        ((1 + places) / places.size) ** 2,
    )


def _solver(page: Page, summary: Figures) -> None:
    page.section("Solver, on the hardest pair of classes" if "problems" in summary else "Solver")
    if summary["icf"]["history"]:
        ranks, traces = np.transpose(summary["icf"]["history"])
        with page.chart("Residual trace against rank", "rank", "residual trace") as axes:
            axes.plot(ranks, traces)
            axes.set_ylim(bottom=0)
        with page.chart("Interior point convergence", "iteration", "duality gap", log=True) as axes:
            axes.plot(summary["ipm"]["gaps"], ".-")
    if (refinement := summary.get("refinement")) and refinement["gaps"]:
        with page.chart("Refinement convergence", "round", "largest violation", log=True) as axes:
            gaps = refinement["gaps"]
            axes.plot(np.linspace(0, refinement["rounds"], len(gaps)), gaps, ".-")
