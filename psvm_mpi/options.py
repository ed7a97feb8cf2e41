"""The SVM's options: H2O's names and defaults, then LIBSVM's and scikit-learn's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from lowrank_io.options import declared, option

KERNELS = ("gaussian", "laplacian", "polynomial", "linear", "sigmoid", "precomputed")
SWITCH = ("auto", "on", "off")
ONE = {"metavar": "COLUMN"}
SEVERAL = {"nargs": "+", "metavar": "COLUMN"}


@dataclass(kw_only=True, repr=False, eq=False)
class ColumnOptions:
    """Columns"""

    ignored_columns: Sequence[str] | None = option(None, "Columns to leave out", argparse=SEVERAL)
    ignore_const_cols: bool = option(
        True, "Leave out columns that hold one value, unless the task is one-class"
    )
    keep_columns: Sequence[str] | None = option(
        None, "Columns to use although they look like ids or free text", argparse=SEVERAL
    )
    categorical_columns: Sequence[str] | None = option(
        None, "Columns to take as categories, whatever they hold", argparse=SEVERAL
    )
    id_column: str | None = option(
        None, "A column that is no feature, and is copied into the predictions", argparse=ONE
    )
    weights_column: str | None = option(None, "A column of row weights", argparse=ONE)


@dataclass(kw_only=True, repr=False, eq=False)
class KernelOptions:
    """Kernel"""

    kernel_type: str = option("gaussian", "The kernel", choices=KERNELS)
    gamma: float = option(
        -1.0, "The kernel's scale. Automatic: 1 / the sum of the variances", above=0, automatic=True
    )
    degree: int = option(3, "Of the polynomial kernel (gamma·x·z + coef0)^degree", at_least=1)
    coef0: float = option(0.0, "Its constant, and that of the sigmoid tanh(gamma·x·z + coef0)")
    standardize: str = option(
        "auto",
        "Scale each numeric column, or (uniform) all by one number. Auto does unless they are of "
        "one scale, or a given gamma suits them as they are",
        choices=(*SWITCH, "uniform"),
    )


@dataclass(kw_only=True, repr=False, eq=False)
class SolverOptions:
    """Solver"""

    refine: str = option(
        "auto", "Finish on the exact kernel; auto does unless the data is huge", choices=SWITCH
    )
    tol: float = option(
        1e-3, "The exact solver's tolerance; in regression, of the target's spread", above=0
    )
    rank_ratio: float = option(
        -1.0,
        "Rank of the factorization, as a share of the rows. Automatic: chosen from the data",
        above=0,
        at_most=1,
        automatic=True,
    )
    pivoting: str = option(
        "random", "How pivots are chosen; greedy is H2O's rule", choices=("random", "greedy")
    )
    fact_threshold: float = option(1e-5, "Residual trace that ends the factorization", at_least=0)
    feasible_threshold: float = option(
        1e-3, "Primal and dual residual that the interior point method must reach", above=0
    )
    surrogate_gap_threshold: float = option(1e-3, "Duality gap that it must reach", above=0)
    mu_factor: float = option(
        10.0, "The most that one iteration aims to divide the gap by", above=1
    )
    max_iterations: int = option(200, "The most interior point iterations", at_least=1)
    sv_threshold: float = option(
        1e-4, "Interior point multipliers up to this, times min(1, C), are zero", at_least=0
    )
    cache_size: float = option(
        -1.0,
        "Megabytes a rank for kernel values of wide rows. Automatic: a third of the free memory, "
        "up to 4,096",
        at_least=0,
        automatic=True,
    )
    seed: int = option(
        0, "Seed of pivots, samples and folds; -1 draws one", at_least=0, automatic=True
    )


@dataclass(kw_only=True, repr=False, eq=False)
class RecordOptions:
    """Summary"""

    model_id: str | None = option(None, "A name to store with the model")
    disable_training_metrics: bool = option(True, "Skip scoring the training rows")


@dataclass(kw_only=True, repr=False, eq=False)
class CostOptions:
    """Cost"""

    hyper_param: float = option(
        -1.0,
        "C, the cost of a margin violation. Automatic: 1, or in regression the target's spread",
        above=0,
        automatic=True,
        argparse={"flags": ["-C"]},
    )


@dataclass(kw_only=True, repr=False, eq=False)
class ClassOptions:
    """Classification"""

    positive_weight: float = option(1.0, "Multiplies C for the positive class", above=0)
    negative_weight: float = option(1.0, "Multiplies C for the negative class", above=0)
    class_weight: Any = option(
        None,
        "`balanced`, or a factor on C for some classes (in Python, a dict)",
        argparse={"metavar": "CLASS=X,CLASS=X"},
    )
    positive_class: Any = option(
        None, "Of two classes. Default: the second in sorted order", argparse={"metavar": "CLASS"}
    )
    probability: bool = option(False, "Calibrate probabilities, by 5 folds")
    count_unseen_labels: bool = option(
        False, "When scoring, count a label that training never saw as an error, not as bad input"
    )


@dataclass(kw_only=True, repr=False, eq=False)
class RegressionOptions:
    """Regression"""

    epsilon: float = option(
        -1.0,
        "Errors up to this cost nothing. Automatic: a tenth of the target's spread",
        at_least=0,
        automatic=True,
    )


@dataclass(kw_only=True, repr=False, eq=False)
class OneClassOptions:
    """One class"""

    nu: float = option(
        0.5, "The most training rows, as a share, to call outliers", above=0, at_most=1
    )


@dataclass(kw_only=True, repr=False, eq=False)
class CommonOptions(RecordOptions, ColumnOptions, SolverOptions, KernelOptions):
    pass


@dataclass(kw_only=True, repr=False, eq=False)
class Options(CommonOptions, OneClassOptions, RegressionOptions, ClassOptions, CostOptions):
    """Task"""

    most_steps: ClassVar[float] = math.inf  # of the exact solver; only `max_iter` sets it
    task: str = option("classify", "What to learn", choices=("classify", "regress", "one-class"))

    def unused_by_task(self) -> set[str]:
        own = {entry.name for group in TASK_GROUPS[self.task] for entry in declared(group)}
        return {
            e.name for groups in TASK_GROUPS.values() for g in groups for e in declared(g)
        } - own

    def unused_by_kernel(self) -> set[str]:
        return {"gamma", "degree", "coef0"} - KERNEL_PARAMETERS.get(self.kernel_type, {"gamma"})

    def stored(self) -> dict[str, Any]:
        """Return the options as JSON can hold them."""

        def plain(value: Any) -> Any:
            if isinstance(value, dict):
                return {str(key): float(item) for key, item in value.items()}
            return value.tolist() if hasattr(value, "tolist") else value

        return {name: plain(value) for name, value in vars(self).items()}


@dataclass(kw_only=True, repr=False, eq=False)
class FoldOptions:
    """Folds"""

    folds: int = option(5, "Folds; random ones are stratified by class", at_least=2)
    group_column: str | None = option(
        None, "Keep the rows that share a value in one fold. The column is no feature", argparse=ONE
    )
    order_by: str | None = option(
        None, "A column of times: each fold is scored by a model of the earlier rows", argparse=ONE
    )


@dataclass(kw_only=True, repr=False, eq=False)
class ImportanceOptions:
    """Importance"""

    sample: int = option(
        -1,
        "Rows to score for each column. Automatic: 5,000, or fewer if that is much work",
        at_least=2,
        automatic=True,
    )
    seed: int = option(0, "Seed of the sample and the shuffles", at_least=0)


@dataclass(kw_only=True, repr=False, eq=False)
class GenerateOptions:
    """Data to generate"""

    rows: int = option(100_000, "Rows", at_least=1)
    features: int = option(18, "Features", at_least=1)
    seed: int = option(0, "Names the clusters and the rows", at_least=0)
    first_row: int = option(0, "Start here, to get more rows of the same clusters", at_least=0)


TASK_GROUPS = {
    "classify": (CostOptions, ClassOptions),
    "regress": (CostOptions, RegressionOptions),
    "one-class": (OneClassOptions,),
}
KERNEL_PARAMETERS = {
    "polynomial": {"gamma", "degree", "coef0"},
    "sigmoid": {"gamma", "coef0"},
    "linear": set(),
    "precomputed": set(),
}
