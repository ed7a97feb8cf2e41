"""What all estimators share: scikit-learn's protocol, a communicator, and a job for each call."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from sklearn.base import BaseEstimator

from lowrank_io.job import Job, start_job
from lowrank_io.options import collect
from lowrank_io.runtime.comm import Comm, as_comm
from lowrank_io.runtime.failure import abort_on_failure
from lowrank_io.runtime.progress import Verbosity
from lowrank_io.shared_options import RunOptions


class OnRanks:
    """For an estimator with the parameters `comm` and `verbose`."""

    comm: Any
    verbose: int
    silence: ClassVar[Verbosity] = Verbosity.LIBRARY  # what `verbose=0` means

    @contextmanager
    def _job(self, comm: Comm | None = None) -> Iterator[Job]:
        """Start a job on `comm`, by default the estimator's. Pass `Comm()` for a local call."""
        comm = comm or as_comm(self.comm)
        levels = (self.silence, Verbosity.NORMAL, Verbosity.VERBOSE)
        options, verbosity = collect(RunOptions, self), levels[min(int(self.verbose), 2)]
        with abort_on_failure(comm), start_job(comm, options, verbosity) as job:
            yield job

    def __sklearn_clone__(self: Any) -> Any:
        """A communicator is shared, not copied."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), comm=None)
        twin = BaseEstimator.__sklearn_clone__(twin)
        twin.comm = self.comm
        return twin


@dataclass(kw_only=True, repr=False, eq=False)
class Estimator(RunOptions, OnRanks, BaseEstimator):
    """Subclasses are dataclasses too, so that their options become their parameters."""

    model_type: ClassVar[Any]  # of `model_`
    comm: Any = None  # an mpi4py communicator; None is the world
    verbose: int = 0  # 1 shows progress, 2 every iteration

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's file, which later releases open, and none of its classes."""
        state = super().__getstate__()
        return state | {"model_": state["model_"].file_content()} if "model_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            self.model_ = self.model_type.load(Comm(), io.BytesIO(state["model_"]))
