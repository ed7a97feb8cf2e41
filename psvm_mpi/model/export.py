"""Writing a model in LIBSVM's text format, with an svm-scale range file where it needs one."""

import dataclasses
import itertools
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.atomic import write_text
from lowrank_io.table.columns import as_number
from lowrank_io.table.names import listed
from psvm_mpi.model.model import Model

TASKS = {"classify": "c_svc", "regress": "epsilon_svr", "one-class": "one_class"}
KERNELS = {"gaussian": "rbf", "polynomial": "polynomial", "linear": "linear", "sigmoid": "sigmoid"}
# svm-scale writes six digits, which a scaled column this far from zero would spend on its offset.
FAR_OFF = 10


def write_libsvm(comm: Comm, model: Model, path: str) -> dict[str, Any]:
    """Return the files written, and the command that scores a file DATA with them. Collective."""
    if model.machine.kernel.name not in KERNELS:
        raise InputError(f"A {model.machine.kernel.name} kernel cannot be exported to LIBSVM.")
    indices, shift, divisor = model.features.affine()
    # svm-scale also drops the columns that the model left out.
    scaled = shift.any() or (divisor != 1).any() or len(indices) < len(model.features.layout.inputs)
    if scaled and indices.min() < 1:
        raise InputError(
            "The model needs svm-scale, which cannot read the feature index 0. Number the features "
            "from 1, or train with --standardize off --no-ignore-const-cols."
        )
    if scaled:
        model, offsets = _centred(model, (model.features.mean - shift) / divisor)
        shift = shift + offsets * divisor
    header = list(_header(model))
    predict = "svm-predict" if model.sigmoids is None else "svm-predict -b 1"
    command, ranges = f"{predict} DATA {shlex.quote(path)} predictions", None
    if scaled:
        ranges = f"{path}.range"
        lines = map(_words, zip(indices, shift, shift + divisor, strict=True))
        write_text(comm, ranges, lambda: ["x", "0 1", *lines])
        command = f"svm-scale -r {shlex.quote(ranges)} DATA > scaled && " + command.replace(
            "DATA", "scaled", 1
        )
    write_text(comm, path, lambda: itertools.chain(header, _points(model, indices)))
    return {"model": path, "range": ranges, "command": command}


def _centred(model: Model, means: Array) -> tuple[Model, Array]:
    """Return the same model for rows less some offsets, and those: the means that are far off."""
    machine, offsets = model.machine, np.where(abs(means) > FAR_OFF, means, 0)
    if not offsets.any():
        return model, offsets
    if machine.kernel.name in ("polynomial", "sigmoid"):
        far = [model.features.layout.names[p] for p in model.features.numeric[offsets != 0]]
        raise InputError(
            f"svm-scale keeps six digits, too few for {listed(far)}, and a {machine.kernel.name} "
            "kernel cannot be moved. Subtract the mean before training."
        )
    if machine.kernel.name == "linear":
        machine = dataclasses.replace(machine, biases=machine.biases + machine.points @ offsets)
    elif isinstance(machine.points, np.ndarray):
        machine = dataclasses.replace(machine, points=machine.points - offsets)
    else:
        csr = type(machine.points)
        moves = csr(np.ones((machine.points.shape[0], 1))) @ csr(offsets[None])
        machine = dataclasses.replace(machine, points=(machine.points - moves).sorted_indices())
    return dataclasses.replace(model, machine=machine), offsets


def _header(model: Model) -> Iterator[str]:
    machine, kernel = model.machine, model.machine.kernel
    yield f"svm_type {TASKS[model.task]}"
    yield f"kernel_type {KERNELS[kernel.name]}"
    yield f"degree {kernel.degree}\ngamma {kernel.gamma!r}\ncoef0 {kernel.coef0!r}"
    yield f"nr_class {len(machine.coefficients) + 1}\ntotal_sv {machine.points.shape[0]}"
    yield "rho " + _words(-_sign(model) * machine.biases)
    if model.classes:
        labels = [as_number(text) for text in model.classes.texts]
        if not all(n is not None and n.is_integer() and abs(n) < 2**31 for n in labels):
            raise InputError(
                f"LIBSVM's classes are whole numbers, and this model's are "
                f"{listed(model.classes.texts)}. Train with --relabel to number them."
            )
        yield "label " + _words(int(label or 0) for label in labels)
        if model.sigmoids is not None:
            yield f"probA {_words(-model.sigmoids[0])}\nprobB {_words(model.sigmoids[1])}"
        # Of two classes, it makes no difference which one a point is listed under.
        yield "nr_sv " + _words([*machine.class_sizes, 0][: len(labels)])
    yield "SV"


def _points(model: Model, indices: Array) -> Iterator[str]:
    points = model.machine.points
    for row, coefficients in enumerate(_sign(model) * model.machine.coefficients.T):
        if isinstance(points, np.ndarray):
            columns = np.flatnonzero(points[row])
            values = points[row, columns]
        else:
            entries = slice(*points.indptr[row : row + 2])
            columns, values = points.indices[entries], points.data[entries]
        features = map("{}:{!r}".format, indices[columns].tolist(), values.tolist(), strict=True)
        yield " ".join([_words(coefficients), *features])


def _sign(model: Model) -> int:
    """LIBSVM's positive decision is a vote for the first class of a pair; ours, for the second."""
    return -1 if model.classes else 1


def _words(numbers: Iterable[Any]) -> str:
    return " ".join(map(str, numbers))
