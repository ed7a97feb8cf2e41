"""The `report` command: a model, and its scores on some data, as one HTML page."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from lowrank_io.aligned import quoted
from lowrank_io.app import sections
from lowrank_io.app.describe import run_lines
from lowrank_io.app.handlers import written
from lowrank_io.app.page import GREY, Page, require_plots
from lowrank_io.app.summary import Figures, Summary
from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.atomic import write_text
from psvm_mpi import describe
from psvm_mpi.cli.using import load_model, read_scored
from psvm_mpi.options import ImportanceOptions
from psvm_mpi.selection.importance import importance

UNMEASURED = "not measured. Give `report` a file of labelled rows that the model has not seen"
SCATTER_POINTS, COLUMNS_SHOWN = 1500, 30
FEW_CLASSES = 5  # whose matrix needs no list of confusions beside it


def run(job: Job, arguments: Namespace) -> Summary:
    require_plots()
    model = load_model(job, arguments)
    summary, pairs, columns = model.summary, None, None
    quality, name, figures = describe.quality(summary), "", None
    for rows in ("training", "validation"):
        if stored := summary.get(f"{rows}_metrics"):
            name, figures = f"the {rows} rows", stored
    if arguments.data:
        frame = read_scored(job, model, arguments)
        frame, y = model.labelled(job, frame, arguments.count_unseen_labels)
        scores = model.scores_of(job, frame)
        name, figures = frame.source.name, model.metrics(job.comm, y, scores)
        if model.was_trained_on(frame):
            name += ", the training rows"
            quality = quality or describe.verdict(figures, describe.ON_TRAINING_ROWS)
        else:
            quality = describe.verdict(figures, f" on {name}")
        if model.task == "regress":
            pairs = job.comm.concatenate(
                np.column_stack([y, scores])[:: 1 + frame.nrows // SCATTER_POINTS]
            )
        try:
            columns = importance(job, model, frame, y, None, ImportanceOptions())
        except InputError as error:
            job.progress.warn(f"The report does not say which columns matter. {error}")

    def draw() -> list[str]:
        title = f"SVM: {summary['model_id'] or Path(arguments.saved_model).name}"
        lines = describe.model_lines(summary, quality or UNMEASURED)
        lines += run_lines(summary, describe.reproducing_options(summary))
        page = Page(title, lines, summary["notes"], summary.get("warnings", ()))
        if figures:
            _scores(page, name, figures, pairs, model.label)
        if columns:
            _importance(page, columns)
        if "tuning" in summary:
            sections.trials(page, summary["tuning"])
        _solver(page, summary)
        sections.times(page, summary, ("route", "icf", "ipm", "linear", "refine", "pairs"))
        return [page.html()]

    write_text(job.comm, arguments.output, draw)
    return written(arguments, {}, "the report")


def _scores(
    page: Page, name: str, figures: Figures, pairs: Array | None, label: str | None
) -> None:
    page.section(f"Scores on {name}")
    if name.endswith("the training rows"):
        page.paragraph("The model has seen these rows, so it will do worse on new ones.")
    page.facts(list(describe.scores(figures).items()), "Metrics")
    if classes := figures.get("classes"):
        _confusions(page, figures, classes)
    if curves := figures.get("curves"):
        page.paragraph("")
        with page.chart("ROC curve", "false positive rate", "true positive rate") as axes:
            axes.plot([0, *curves["false_positive_rate"]], [0, *curves["recall"]])
            axes.axline((0, 0), (1, 1), color=GREY, linestyle=":")
        with page.chart("Precision against recall", "recall", "precision") as axes:
            axes.plot(curves["recall"], curves["precision"])
            axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    if pairs is not None:
        with page.chart(
            f"Predicted against actual {quoted(label or 'y')}", "actual", "predicted"
        ) as axes:
            axes.plot(*pairs.T, ".", markersize=3, alpha=0.5)
            axes.axline(pairs[0, [0, 0]], slope=1, color=GREY, linestyle=":")


def _confusions(page: Page, figures: Figures, classes: list[str]) -> None:
    if len(classes) > FEW_CLASSES:
        page.facts(describe.confusions(figures), "The commonest confusions", headed=True)
    if len(classes) > describe.MOST_CLASSES_SHOWN:
        return page.paragraph(
            f"A matrix of {len(classes):,} classes is too large to read here. `evaluate --json` "
            "gives it."
        )
    counts = np.array(figures["confusion_matrix"])
    rows = [[name, *row] for name, row in zip(classes, counts.tolist(), strict=True)]
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    page.heat_map("Confusion matrix: actual down, predicted across", ["", *classes], rows, shares)


def _importance(page: Page, figures: Figures) -> None:
    rows = [[entry["column"], entry["importance"]] for entry in figures["columns"][:COLUMNS_SHOWN]]
    if not rows:
        return
    page.section("Which columns matter")
    page.paragraph(describe.importance_title(figures))
    shades = np.array([[value] for _, value in rows]).clip(0)
    title = f"The first {len(rows)}" if len(rows) < len(figures["columns"]) else ""
    page.heat_map(title, ["column", "importance"], rows, shades / (shades.max() or 1))


def _solver(page: Page, summary: Figures) -> None:
    page.section("Solver, on the hardest pair of classes" if "problems" in summary else "Solver")
    page.facts(describe.solver_lines(summary))
    page.paragraph("")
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
