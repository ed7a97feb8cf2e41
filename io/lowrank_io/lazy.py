"""A package's public names load on first use, so that its command starts quickly."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

SHARED = {"Frame": "lowrank_io.table.frame", "import_file": "lowrank_io.reading.files"}


def loader(package: str, modules: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """Return a module `__getattr__` that finds the SHARED names, and those of some `modules`."""
    homes = {name: f"{package}.{module}" for module, names in modules.items() for name in names}

    def load(name: str) -> Any:
        if not (home := SHARED.get(name) or homes.get(name)):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        found = getattr(importlib.import_module(home), name)
        if name not in SHARED:
            found.__module__ = package  # so that a pickle holds the public name
        return found

    return load
