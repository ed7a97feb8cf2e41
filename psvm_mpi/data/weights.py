"""What each row's error costs, as a multiple of C."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.table.columns import as_number, spell
from lowrank_io.table.names import listed
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.labels import Classes
from psvm_mpi.options import Options

NAME = "class_weight (--class-weight)"


def row_costs(examples: Examples, options: Options) -> Array:
    """Collective."""
    weights = np.ones(len(examples.y)) if examples.weights is None else examples.weights
    if examples.classes is None:
        return weights
    count = len(examples.classes)
    if options.class_weight == "balanced":
        sizes = examples.frame.comm.sum(np.bincount(examples.y, minlength=count))
        factors = sizes.sum() / (count * np.maximum(sizes, 1))
    else:
        factors = _named_factors(options.class_weight or {}, examples.classes)
    if count == 2:
        factors *= options.negative_weight, options.positive_weight
    elif (options.negative_weight, options.positive_weight) != (1, 1):
        raise InputError(
            f"positive_weight and negative_weight are for two classes, and the data has {count}. "
            f"Use {NAME}."
        )
    return weights * factors[examples.y]


def _named_factors(given: Any, classes: Classes) -> Array:
    if isinstance(given, str):
        entries = (entry.rpartition("=") for entry in given.split(","))
        given = {name.strip(): as_number(value) for name, _, value in entries}
    if not isinstance(given, Mapping) or "" in given:
        raise InputError(f"{NAME} must be `balanced`, or CLASS=X,CLASS=X (in Python, a dict).")
    factors = np.ones(len(classes))
    for name, factor in given.items():
        text, number = spell(name), as_number(spell(name))
        matches = [
            t == text or (number is not None and as_number(t) == number) for t in classes.texts
        ]
        if not any(matches):
            raise InputError(f"{NAME} names {text!r}, and the classes are {listed(classes.texts)}.")
        if not (isinstance(factor, numbers.Real) and 0 < float(factor) < np.inf):
            raise InputError(f"{NAME} for class {text!r} must be a number above 0.")
        factors[classes.texts.index(text) if text in classes.texts else matches.index(True)] = (
            factor
        )
    return factors
