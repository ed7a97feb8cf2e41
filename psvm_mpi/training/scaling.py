"""Decides how the columns are scaled, and gamma. All collective."""

import dataclasses
import math

import numpy as np

from lowrank_io.arrays import Array, Matrix
from lowrank_io.csr import is_sparse
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.table.names import listed
from psvm_mpi.data import scales
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.data.moments import Moments
from psvm_mpi.kernel.definitions import Kernel
from psvm_mpi.kernel.gamma import automatic_gamma
from psvm_mpi.options import Options

GAMMA_FACTORS = (0.25, 1.0, 4.0)  # on the automatic gamma: what `tune` tries first
ROUNDING = 2e-3  # of a gamma that was printed with four digits
# A gamma that is UNSUITED times off even for the scaled columns keeps LIBSVM's and H2O's meaning,
# unless it is DOUBT times further off for the raw ones.
UNSUITED, DOUBT = 16, 8


def fit_features(
    job: Job, examples: Examples, options: Options
) -> tuple[FeatureMap, Matrix, Options]:
    """Return the feature map, the local rows, and the options with gamma and scaling decided."""
    frame, one_class = examples.frame, options.task == "one-class"
    if options.kernel_type == "precomputed":
        return _kernel_values(job, examples, options)
    # To one class, a column that never varied is the surest sign of an outlier.
    columns = dataclasses.replace(options, ignore_const_cols=False) if one_class else options
    raw, moments = FeatureMap.fit(job, frame, columns, examples.label, examples.weights)
    dense = not is_sparse(frame.matrix)
    # A linear one-class model separates the rows from the origin, so they must not surround it.
    centre = np.full(len(raw.mean), dense and not (one_class and options.kernel_type == "linear"))
    if Kernel(options.kernel_type).by_distance:  # which no shift changes, and zeros cost nothing
        centre &= moments.nonzero > moments.rows / 2

    def gamma_of(X: Matrix) -> float:
        return automatic_gamma(job.comm, X, examples.weights, options.kernel_type)

    how, gamma = options.standardize, options.gamma
    if how == "auto":
        how = _needed(raw, moments, dense, options)
        if how != "off" and gamma > 0 and options.kernel_type != "linear":
            maps = (raw.scaled(moments, way, centre) for way in ("off", how))
            for_raw, for_scaled = (gamma_of(m.transform(frame)) for m in maps)
            how = "off" if _suits_raw(gamma, for_raw, for_scaled, dense) else how
    features = raw.scaled(moments, how, centre)
    X = features.transform(frame)
    if gamma < 0:
        gamma = gamma_of(X)
    # Wild cells never count towards gamma, but raw columns and outliers are taken as they are.
    if wild := features.clipped:
        features.notes = [
            *features.notes,
            f"A few cells lie far beyond all others in {listed(wild)}, and do not count towards "
            "the scale. If they mean missing, name them in --na-values.",
        ]
        if how == "off" or one_class:
            features = features.unclipped()
            X = features.transform(frame)
    return features, X, dataclasses.replace(options, standardize=how, gamma=gamma)


def _kernel_values(
    job: Job, examples: Examples, options: Options
) -> tuple[FeatureMap, Array, Options]:
    """Take a precomputed kernel as it is."""
    options = dataclasses.replace(options, standardize="off", gamma=1.0, ignore_const_cols=False)
    features, _ = FeatureMap.fit(job, examples.frame, options, examples.label)
    if others := [*features.levels, *features.date_formats]:
        raise InputError(f"A precomputed kernel is numbers alone, and {listed(others)} is not.")
    features = dataclasses.replace(features.unclipped(), complete=True)
    X = features.transform(examples.frame)
    return features, X if isinstance(X, np.ndarray) else X.toarray(), options


def _needed(raw: FeatureMap, moments: Moments, dense: bool, options: Options) -> str:
    """Return the scaling that the data calls for. Local."""
    if not len(raw.numeric):
        return "off"
    if not (scales.like_indicators if raw.levels or raw.cycles else scales.of_one_scale)(moments):
        return "on"
    if len(raw.floor):
        return "uniform"
    if options.kernel_type == "linear" and not scales.near_unit_size(moments):
        return "uniform"
    if options.kernel_type in ("linear", "polynomial", "sigmoid"):
        return "uniform" if dense and scales.far_from_origin(moments) else "off"
    constant = options.task == "one-class" and (moments.low == moments.high).any()
    return "uniform" if constant and dense and not scales.near_unit_size(moments) else "off"


def _suits_raw(gamma: float, for_raw: float, for_scaled: float, dense: bool) -> bool:
    """Whether gamma is nearer to the raw columns' automatic one than to the scaled columns'.

    One that `train` or `tune` would print for the scaled columns is always meant for those.
    """
    # A round number or a power of two may be one of the further doublings by chance.
    usual = float(f"{gamma:.2g}") == gamma or math.log2(gamma).is_integer()
    factors = GAMMA_FACTORS if usual else [2.0 ** round(math.log2(gamma / for_scaled))]
    if any(math.isclose(gamma, f * for_scaled, rel_tol=ROUNDING) for f in factors):
        return False
    from_raw, from_scaled = (max(gamma / g, g / gamma) for g in (for_raw, for_scaled))
    if not dense and from_raw <= max(GAMMA_FACTORS):  # scaling would blow up the rare columns
        return True
    return from_raw <= from_scaled * (DOUBT if from_scaled > UNSUITED else 1)
