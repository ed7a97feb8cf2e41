"""What all estimators share: scikit-learn's protocol, a communicator, and a job for each call."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator, clone

from lowrank_io.job import Job, start_job
from lowrank_io.options import collect
from lowrank_io.runtime.comm import Comm, as_comm
from lowrank_io.runtime.failure import abort_on_failure
from lowrank_io.runtime.progress import Verbosity
from lowrank_io.shared_options import RunOptions


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(RunOptions, BaseEstimator):
    """Subclasses are dataclasses too, so that their options become their parameters."""

    model_type: ClassVar[Any]  # of `model_`
    comm: Any = None  # an mpi4py communicator; None is the world
    verbose: int = 0  # 1 shows progress, 2 every iteration

    @contextmanager
    def _job(self, comm: Comm | None = None) -> Iterator[Job]:
        """Start a job on `comm`, by default the estimator's. Pass `Comm()` for a local call."""
        comm = comm or as_comm(self.comm)
        levels = (Verbosity.LIBRARY, Verbosity.NORMAL, Verbosity.VERBOSE)
        options, verbosity = collect(RunOptions, self), levels[min(int(self.verbose), 2)]
        with abort_on_failure(comm), start_job(comm, options, verbosity) as job:
            yield job

    def __sklearn_clone__(self) -> Self:
        """A communicator is shared, not copied."""
        parameters = self.get_params(deep=False)
        comm = parameters.pop("comm")
        return type(self)(**{k: clone(v, safe=False) for k, v in parameters.items()}, comm=comm)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's file, which later releases open, and none of its classes."""
        state = super().__getstate__()
        return state | {"model_": state["model_"].file_content()} if "model_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            self.model_ = self.model_type.load(Comm(), io.BytesIO(state["model_"]))
