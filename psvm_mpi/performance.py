"""Metrics as H2O's `model_performance()` returns them."""

from collections.abc import Callable
from typing import Any

from psvm_mpi import describe

H2O_NAMES = {"aucpr": "pr_auc", "F1": "f1", "nobs": "rows"}


class Performance(dict[str, Any]):
    """`evaluate`'s figures: read one as `performance["auc"]` or `performance.auc()`."""

    def __getattr__(self, name: str) -> Callable[[], Any]:
        key = H2O_NAMES.get(name, name)
        if key not in self:
            raise AttributeError(f"This model has no {name!r}. It has {', '.join(self)}.")
        return lambda: self[key]

    def __repr__(self) -> str:
        return describe.metrics(self)
