"""Matrix factorization on MPI. Names load on first use, so that the command starts quickly."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lowrank_io.frame import Frame
    from lowrank_io.reading import import_file
    from mf_mpi.estimators import BPR, KNN, NMF, SGD, SVD, Baseline, SVDpp, cross_validate, load

__all__ = [
    "BPR", "KNN", "NMF", "SGD", "SVD", "Baseline", "Frame", "SVDpp", "cross_validate",
    "import_file", "load",
]  # fmt: skip

_ELSEWHERE = {"Frame": "lowrank_io.frame", "import_file": "lowrank_io.reading"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_ELSEWHERE.get(name, "mf_mpi.estimators")), name)


def __dir__() -> list[str]:
    return __all__
