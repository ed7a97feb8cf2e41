"""A kernel SVM on MPI."""

from typing import TYPE_CHECKING

from lowrank_io.lazy import loader

if TYPE_CHECKING:
    from lowrank_io.reading.files import import_file
    from lowrank_io.table.frame import Frame
    from psvm_mpi.estimators import PSVMClassifier, PSVMOneClass, PSVMRegressor, load

__all__ = ["Frame", "PSVMClassifier", "PSVMOneClass", "PSVMRegressor", "import_file", "load"]
__getattr__ = loader(__name__, __all__)
