"""Matrix factorization on MPI."""

from typing import TYPE_CHECKING

from lowrank_io.lazy import loader

if TYPE_CHECKING:
    from lowrank_io.reading.files import import_file
    from lowrank_io.table.frame import Frame
    from mf_mpi.estimators import (
        ALS,
        BPR,
        KNN,
        NMF,
        SGD,
        SVD,
        Baseline,
        SVDpp,
        cross_validate,
        load,
    )

__all__ = [
    "ALS", "BPR", "KNN", "NMF", "SGD", "SVD", "Baseline", "Frame", "SVDpp", "cross_validate",
    "import_file", "load",
]  # fmt: skip
__getattr__ = loader(__name__, {"estimators": __all__})
