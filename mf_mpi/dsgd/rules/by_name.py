"""The update rule of each algorithm."""

from mf_mpi.dsgd.rules.base import Rule
from mf_mpi.dsgd.rules.bpr import PairwiseRanking
from mf_mpi.dsgd.rules.squared_error import NonNegative, SquaredError
from mf_mpi.dsgd.rules.svdpp import ImplicitFactors

RULES: dict[str, type[Rule]] = {
    "svd": SquaredError,
    "sgd": SquaredError,
    "baseline": SquaredError,
    "nmf": NonNegative,
    "svdpp": ImplicitFactors,
    "bpr": PairwiseRanking,
}
