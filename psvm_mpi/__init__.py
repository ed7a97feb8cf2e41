"""A kernel SVM on MPI."""

from typing import TYPE_CHECKING

from lowrank_io.lazy import loader

if TYPE_CHECKING:
    from lowrank_io.frame import Frame
    from lowrank_io.reading import import_file
    from psvm_mpi.estimators import PSVMClassifier, PSVMOneClass, PSVMRegressor, load

__all__ = ["Frame", "PSVMClassifier", "PSVMOneClass", "PSVMRegressor", "import_file", "load"]
__getattr__ = loader(__name__, __all__)
