"""Which stages run."""

import dataclasses

import numpy as np
import pytest

from lowrank_io.storage.checkpoint import Checkpoint
from psvm_mpi import PSVMClassifier
from psvm_mpi.kernel.definitions import Kernel
from psvm_mpi.options import Options
from psvm_mpi.solver import plan, route
from psvm_mpi.solver.plan import Instance, Plan
from psvm_mpi.solver.problem import for_task
from psvm_mpi.solver.route import BOTH, EXACT, LINEAR, LOW_RANK, choose_route
from tests.psvm_mpi.reference import local_matrix, two_classes

pytestmark = pytest.mark.distributed
X, y = two_classes(1200)


@pytest.mark.parametrize(
    ("rows", "noise", "gamma", "C", "options", "expected"),
    [
        (3e4, 2, 0.1, 1, {}, EXACT),
        (3e5, 2, 0.1, 1, {}, BOTH),
        (1e5, 2, 0.01, 100, {}, BOTH),
        (3e5, 2, 3, 10, {}, EXACT),  # no small factor is near this kernel
        (3e5, 0, 0.1, 1, {}, EXACT),  # few support vectors
        (1e7, 2, 0.1, 1, {}, LOW_RANK),
        (1e7, 2, 0.1, 1, {"refine": "on"}, BOTH),
        (3e4, 2, 0.1, 1, {"refine": "off"}, LOW_RANK),
        (1e7, 2, 0.1, 1, {"kernel_type": "linear"}, LINEAR),
    ],
)
def test_the_route_of_the_data_that_a_sample_stands_for(
    job, rows, noise, gamma, C, options, expected
):
    A, b = two_classes(2000, features=3, noise=noise)
    options = Options(**options)
    matrix, ids = local_matrix(job, Kernel(options.kernel_type, gamma), A)
    problem = for_task(options, b[ids] > 0, np.full(len(ids), C * rows / 2000))
    whole = dataclasses.replace(Plan.of(job, matrix, options), rows=int(rows))
    assert choose_route(Instance(job, matrix, ids, problem, whole, Checkpoint())).name == expected


def test_a_small_problem_runs_no_other_stage():
    svm = PSVMClassifier().fit(X, y)
    assert svm.summary_["route"] == EXACT and EXACT in svm.summary(verbose=True)
    assert EXACT not in svm.summary()
    assert not svm.summary_["stages"].keys() & {"route", "icf", "ipm"}


@pytest.mark.parametrize(
    ("option", "stage", "figure", "value"),
    [
        ({"rank_ratio": 0.05}, "icf", "rank", 60),
        ({"fact_threshold": 1e9}, "icf", "rank", 0),
        ({"max_iterations": 2}, "ipm", "iterations", 2),
        ({"surrogate_gap_threshold": 1e-7}, "ipm", "surrogate_gap", pytest.approx(0, abs=1e-7)),
    ],
)
def test_h2os_options_take_effect_before_refinement(option, stage, figure, value):
    summary = PSVMClassifier(**option).fit(X, y).summary_
    assert summary["route"] == BOTH and summary["exact"] and summary["ipm"]["rows"] == len(X)
    assert summary[stage][figure] == value


def test_a_start_from_a_computed_factor_leads_to_the_same_model(monkeypatch):
    exact = PSVMClassifier(gamma=0.1).fit(X, y)
    monkeypatch.setattr(route, "SMOOTH_FROM_WORK", 0)
    monkeypatch.setattr(plan, "SMALL_FACTOR", 0)
    started = PSVMClassifier(gamma=0.1).fit(X, y)
    assert started.summary_["route"] == BOTH
    assert started.summary_["refinement"]["steps"] < exact.summary_["refinement"]["steps"]
    assert abs(started.decision_function(X) - exact.decision_function(X)).max() < 5e-3


def test_auto_skips_refinement_past_the_limit(monkeypatch):
    monkeypatch.setattr(route, "REFINEMENT_LIMIT", 1e6)
    A, b = two_classes(5000)
    svm, exact = (
        PSVMClassifier(hyper_param=10, refine=refine).fit(A[:3000], b[:3000])
        for refine in ("auto", "on")
    )
    assert exact.summary_["exact"] and not svm.summary_["exact"]
    assert svm.summary_["rank_limit"] == "accuracy" and svm.summary_["icf"]["rank"] < 3000
    assert svm.score(A[3000:], b[3000:]) > exact.score(A[3000:], b[3000:]) - 0.02
