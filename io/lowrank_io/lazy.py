"""A package's public names load on first use, so that its command starts quickly."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

SHARED = {"Frame": "lowrank_io.table.frame", "import_file": "lowrank_io.reading.files"}


def loader(package: str, names: Sequence[str]) -> Callable[[str], Any]:
    """Return a module `__getattr__` that finds `names` in the package's estimators."""

    def load(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        found = getattr(importlib.import_module(SHARED.get(name, f"{package}.estimators")), name)
        if name not in SHARED:
            found.__module__ = package  # so that a pickle holds the public name
        return found

    return load
