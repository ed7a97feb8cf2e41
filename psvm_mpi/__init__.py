"""A kernel SVM on MPI."""

from typing import TYPE_CHECKING

from lowrank_io.lazy import loader

if TYPE_CHECKING:
    from lowrank_io.reading.files import import_file
    from lowrank_io.table.frame import Frame
    from psvm_mpi.estimators.drop_in import SVC, SVR, OneClassSVM
    from psvm_mpi.estimators.psvm import PSVMClassifier, PSVMOneClass, PSVMRegressor, load

__all__ = [
    "SVC", "SVR", "Frame", "OneClassSVM", "PSVMClassifier", "PSVMOneClass", "PSVMRegressor",
    "import_file", "load",
]  # fmt: skip
__getattr__ = loader(
    __name__,
    {
        "estimators.drop_in": ["SVC", "SVR", "OneClassSVM"],
        "estimators.psvm": ["PSVMClassifier", "PSVMOneClass", "PSVMRegressor", "load"],
    },
)
