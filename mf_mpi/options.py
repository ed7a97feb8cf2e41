"""The options of the recommenders, and what the automatic ones become."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lowrank_io.errors import InputError
from lowrank_io.options import declared, option, refuse_unused

ALGORITHMS = ("svd", "als", "sgd", "svdpp", "nmf", "bpr", "baseline", "knn")


@dataclass(kw_only=True, repr=False, eq=False)
class CommonOptions:
    """Every algorithm"""

    seed: int = option(0, "The seed of every random draw; -1 draws one", at_least=0, automatic=True)
    rating_scale: Sequence[float] | None = option(
        None,
        "Clip predictions to this range. Default: that of the training ratings",
        argparse={"nargs": 2, "type": float, "metavar": ("LOW", "HIGH")},
    )


@dataclass(kw_only=True, repr=False, eq=False)
class EpochOptions:
    """Training"""

    n_epochs: int = option(
        -1, "Passes over the data. Automatic: stop by itself", at_least=1, automatic=True
    )
    reg_all: float = option(
        -1,
        "The penalty for each rating, standardised if steps are adaptive; for als, for each row",
        at_least=0,
        automatic=True,
    )
    blocks: int = option(
        -1,
        "The side of the grid, and so the most ranks that can work",
        at_least=1,
        at_most=4096,
        automatic=True,
    )


@dataclass(kw_only=True, repr=False, eq=False)
class DescentOptions(EpochOptions):
    """Gradient descent"""

    step: str = option(
        "adaptive",
        "Adaptive steps suit any scale; constant ones, and their defaults, are Surprise's",
        choices=("adaptive", "constant"),
    )
    lr_all: float = option(-1, "The step size; if adaptive, the largest", above=0, automatic=True)


@dataclass(kw_only=True, repr=False, eq=False)
class WidthOption:
    """Factors"""

    n_factors: int = option(-1, "Factors a user or item", at_least=1, at_most=4096, automatic=True)


@dataclass(kw_only=True, repr=False, eq=False)
class FactorOptions(WidthOption):
    """Factors"""

    init_std_dev: float = option(-1, "The deviation of the first factors", above=0, automatic=True)
    biased: bool | None = option(None, "Learn biases. Default: on, except for sgd and nmf")


def _weight(help: str, **bounds: float) -> float:
    return option(-1.0, help, automatic=True, **bounds)


@dataclass(kw_only=True, repr=False, eq=False)
class EventOptions:
    """Events (als). Held-out events choose the automatic values"""

    unseen_weight: float = _weight(
        "The weight of a pair with no event, where a usual pair's is 1", above=0, at_most=1000
    )
    value_power: float = _weight(
        "A pair counts by its events' mean value to this power", at_least=0, at_most=1
    )
    half_life: float = _weight(
        "The days after which a pair counts half in training; 0 is never", at_least=0
    )
    trend: float = _weight(
        "Multiply an item's scores by its rise in popularity to this power", at_least=0, at_most=4
    )
    trend_half_life: float = _weight(
        "The days after which a user counts half in that rise", at_least=0
    )
    smoothing: float = _weight(
        "How far an item's factors move towards those of its users", at_least=0, at_most=100
    )
    link_weight: float = _weight(
        "How much the links between items that share users add to lists", at_least=0, at_most=1000
    )
    repeat_weight: float = _weight(
        "With --include-seen, the score that each of the user's own events adds",
        at_least=0,
        at_most=1000,
    )


@dataclass(kw_only=True, repr=False, eq=False)
class NeighbourOptions:
    """Neighbours (knn)"""

    k: int = option(40, "The most neighbours that vote", at_least=1)
    min_k: int = option(1, "With fewer neighbours, predict the mean", at_least=1)
    user_based: bool = option(True, "Compare users; off compares items")


@dataclass(kw_only=True, repr=False, eq=False)
class AlgorithmOption:
    """Algorithm"""

    algorithm: str = option(
        "auto",
        "What to train. Auto is svd for ratings, and als for events",
        choices=("auto", *ALGORITHMS),
    )


@dataclass(kw_only=True, repr=False, eq=False)
class Options(
    NeighbourOptions, EventOptions, FactorOptions, DescentOptions, CommonOptions, AlgorithmOption
):
    @property
    def adaptive(self) -> bool:
        """Whether steps and penalties follow the data. Those of sgd never do."""
        return self.unit_free and self.algorithm != "sgd"

    @property
    def unit_free(self) -> bool:
        """Whether training brings the ratings to a standard scale first."""
        return self.step == "adaptive"

    @property
    def implicit(self) -> bool:
        """Whether the model ranks items, and predicts no ratings."""
        return self.algorithm in ("als", "bpr")

    def applicable(self) -> dict[str, Any]:
        """Return the options that the algorithm reads."""
        groups = (AlgorithmOption, CommonOptions, *GROUPS.get(self.algorithm, FACTOR_GROUPS))
        return {e.name: getattr(self, e.name) for group in groups for e in declared(group)}


def _column(content: str) -> str | None:
    help = f"The column of {content}. Default: found by name, else by position"
    return option(None, help, argparse={"metavar": "COLUMN"})


@dataclass(kw_only=True, repr=False, eq=False)
class RatingColumns:
    """Columns"""

    user: str | None = _column("users")
    item: str | None = _column("items")
    rating: str | None = _column("ratings")
    time: str | None = _column("timestamps")


@dataclass(kw_only=True, repr=False, eq=False)
class SeenOption:
    """Lists"""

    include_seen: bool = option(False, "Let a list hold items that its user has had already")


@dataclass(kw_only=True, repr=False, eq=False)
class RankingOptions(SeenOption):
    """Ranking metrics"""

    top: int | None = option(
        None, "Also measure lists of this many items. Default: 10 for als and bpr", at_least=1
    )
    relevant_from: float | None = option(
        None, "The lowest rating that is relevant. Default: all", argparse={"metavar": "RATING"}
    )


@dataclass(kw_only=True, repr=False, eq=False)
class SplitOptions:
    """Splitting"""

    folds: int = option(5, "The number of folds", at_least=1, at_most=1000)
    split: str = option(
        "random",
        "By time, each fold tests one period after training on all earlier ones",
        choices=("random", "time"),
    )
    test_from: str | None = option(
        None,
        "Make one split by time, which tests everything from this date or time on",
        argparse={"metavar": "DATE"},
    )


@dataclass(kw_only=True, repr=False, eq=False)
class ListOption:
    """Lists"""

    top: int = option(10, "Items in each list", at_least=1)


@dataclass(kw_only=True, repr=False, eq=False)
class ListOptions(SeenOption, ListOption):
    """Lists"""

    explain: bool = option(False, "Add the three past items that most explain each entry")


@dataclass(kw_only=True, repr=False, eq=False)
class GenerateOptions:
    """Shape"""

    users: int = option(10_000, "The number of users", at_least=1, at_most=2**31 - 1)
    items: int = option(2_000, "The number of items", at_least=1, at_most=2**31 - 1)
    ratings: int = option(1_000_000, "The number of ratings", at_least=1)
    seed: int = option(0, "The seed of every random draw", at_least=0)


FACTOR_GROUPS = (DescentOptions, FactorOptions)
GROUPS: dict[str, tuple[type, ...]] = {
    "als": (EpochOptions, WidthOption, EventOptions),
    "baseline": (DescentOptions,),
    "knn": (NeighbourOptions,),
}

# n_factors, n_epochs, lr_all and reg_all with constant steps.
CONSTANT = {
    "svd": (100, 20, 0.005, 0.02),
    "sgd": (10, 10, 0.01, 0.0),
    "svdpp": (20, 20, 0.007, 0.02),
    "nmf": (15, 50, 0.005, 0.06),
    "bpr": (64, 100, 0.05, 0.01),
    "baseline": (0, 20, 0.005, 0.02),
}
# n_factors, lr_all, reg_all and the length of a first row with adaptive steps.
ADAPTIVE = {
    "svd": (64, 0.2, -1.0, 0.15),
    "svdpp": (64, 0.2, -1.0, 0.15),
    "nmf": (32, 0.2, -1.0, 0.5),
    "bpr": (64, 0.4, 0.015, 0.5),
    "baseline": (0, 0.2, 0.0, 0.0),
}
# ALS has a factor for so many users or items, whichever are fewer, in steps of 64 from 128 on.
ALS_ROWS_PER_FACTOR = 80
# To bound its memory, it has at most the first number of factors for so many of both together.
ALS_MOST_FACTORS = ((384, 2.5e5), (256, 1e6), (128, 4e6), (64, math.inf))
# Links are tried on catalogues too large for the factors to tell apart, while they are cheap.
ALS_LINKED_ITEMS = range(10_000, 200_000)


def check(options: Options) -> None:
    """Refuse options that the algorithm would ignore, and a malformed scale."""
    if options.algorithm != "auto":
        refuse_unused(options, vars(options).keys() - options.applicable(), options.algorithm)
    if options.algorithm == "als" and options.reg_all == 0:
        raise InputError("reg_all (--reg-all) must be above 0 for als.")
    if options.rating_scale is not None:
        try:
            low, high = map(float, options.rating_scale)
        except TypeError, ValueError:
            low = high = math.nan
        if not low < high:
            raise InputError(
                "rating_scale (--rating-scale) must be two numbers, the lower first, not "
                f"{options.rating_scale!r}."
            )


def resolve(options: Options, validated: bool, users: int, items: int) -> Options:
    """Fill in what the algorithm and the kind of step decide. The data decides what is left −1."""
    if options.algorithm == "als" and options.link_weight < 0 and items not in ALS_LINKED_ITEMS:
        options = dataclasses.replace(options, link_weight=0.0)
    if options.algorithm == "als" and options.n_factors < 0:
        wanted = 64 * max(2, math.ceil(min(users, items) / ALS_ROWS_PER_FACTOR / 64))
        most = next(factors for factors, rows in ALS_MOST_FACTORS if users + items <= rows)
        return dataclasses.replace(options, n_factors=min(wanted, most, users, items))
    if options.algorithm in ("als", "knn"):
        return options
    if not options.adaptive:
        factors, epochs, rate, penalty = CONSTANT[options.algorithm]
        epochs, deviation = -1 if validated else epochs, 0.1
    else:
        factors, rate, penalty, length = ADAPTIVE[options.algorithm]
        epochs, deviation = (
            -1,
            length / math.sqrt(max(1, options.n_factors if options.n_factors > 0 else factors)),
        )
    defaults: dict[str, Any] = {
        "n_factors": factors, "n_epochs": epochs, "lr_all": rate, "reg_all": penalty,
        "init_std_dev": deviation, "biased": options.algorithm not in ("sgd", "nmf"),
    }  # fmt: skip
    chosen = {name: v for name, v in defaults.items() if getattr(options, name) in (-1, None)}
    return dataclasses.replace(options, **chosen)
