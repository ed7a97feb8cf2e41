"""The SVM's rows of the benchmark."""

import importlib.util
import os
from collections.abc import Iterator
from typing import Any

from benchmarks import svm_trials as trials
from benchmarks.harness import CORES, Comparison, Settings, Trial
from benchmarks.svm_data import FASHION_MNIST
from benchmarks.svm_trials import DROP_IN, INTELEX, OURS, SKLEARN

H2O_ROWS = {"a9a": 32_561, "ijcnn1-12": 39_992, "letter": 16_000}


def comparisons(settings: Settings) -> Iterator[Comparison]:
    public = "LOWRANK_DATA" in os.environ
    small = ["a9a", "w8a", "ijcnn1-12", "skin", "letter"] * public
    slow = (["fashion-mnist"] * FASHION_MNIST.exists() + ["generated"]) * settings.full

    def trial(system: str, name: str, function: Any = trials.fit, **more: Any) -> Trial:
        arguments = {"system": system, "name": name, "seed": settings.seed, **more}
        once = system == SKLEARN or (system != OURS and name in slow)
        ranks = CORES * (system in (OURS, DROP_IN) and function is not trials.predict)
        return Trial(system, function, arguments, ranks, repeats=1 if once else None)

    def versus(work: str, name: str, peers: list[str], *what: Any, **more: Any) -> Comparison:
        ours, *others = (trial(system, name, *what, **more) for system in (OURS, *peers))
        return Comparison(work, name, ours, others)

    for name in small + slow:  # scikit-learn's minutes on the slow sets are in the agreement rows
        yield versus("SVM fit", name, [INTELEX] + [SKLEARN] * (name in small))
    yield versus("SVM fit, fresh shape", "fresh", [INTELEX, SKLEARN])
    for name in [*small, *slow[:-1], *["letter, 26 classes"] * public, "fresh"]:
        yield versus("SVM prediction", name, [INTELEX], trials.predict)
    if public:
        yield versus("SVM, many classes", "letter, 26 classes", [INTELEX, SKLEARN])
    for name in [*small, *["letter, 26 classes"] * public, "waves", "documents"]:
        yield Comparison("SVC and SVR", name, trial(DROP_IN, name), [trial(OURS, name)])
    yield versus("SVM, regression", "waves", [INTELEX, SKLEARN])
    yield versus("SVM, sparse", "documents", [INTELEX, SKLEARN])
    for stage, product, title in (("icf", "gemm", "ICF"), ("gram", "syrk", "HᵀDH")):
        ours, blas = (Trial(s, trials.rate, {"stage": s}, threads=1) for s in (stage, product))
        yield Comparison(f"{title} at rank 1,000", "100,000 rows, one core", ours, [blas])
    for name in [*small[:1], *small[4:], "fresh", *slow]:
        ranks, arguments = trial(OURS, name), trial(OURS, name).arguments
        ranks.system, one = "two ranks", Trial("one thread", trials.fit, arguments, threads=1)
        yield Comparison(
            "SVM, two threads", name, Trial("two threads", trials.fit, arguments), [ranks]
        )
        if name in slow:
            yield Comparison("SVM, two ranks", name, ranks, [one])
    saving = trial(OURS, "waves", checkpoint=str(settings.scratch / "checkpoint"))
    saving.system = "with a checkpoint"
    yield Comparison("SVM checkpoint", "waves", saving, [trial(OURS, "waves")])
    yield from _commands(settings, public)
    if not settings.full:
        return
    for name in small + slow:
        scratch = str(settings.scratch)
        yield versus("SVM agreement", name, [SKLEARN], trials.agreement, scratch=scratch)
    if public:
        ours = Trial(OURS, trials.tune, {"system": OURS}, CORES)
        peer = Trial(f"GridSearchCV, {INTELEX}", trials.tune, {"system": INTELEX}, repeats=1)
        yield Comparison("SVM tune, 5 × 3 × 3 folds", "ijcnn1-12", ours, [peer])
    for name, rows in H2O_ROWS.items() if public and importlib.util.find_spec("h2o") else ():
        arguments = {"name": name, "seed": settings.seed}
        h2o = Trial("H2O", trials.h2o_psvm, arguments, repeats=1, isolated=True)
        ours = trial(OURS, name, refine="off", rank_ratio=rows**-0.5)
        yield Comparison("SVM, refine off", name, ours, [h2o])


def _commands(settings: Settings, public: bool) -> Iterator[Comparison]:
    scratch = str(settings.scratch)
    for file, gamma, ranks in (("splice", 0.01, 0), ("a9a.gz", 0.05, CORES)) * public:
        arguments = {"file": file, "gamma": gamma, "scratch": scratch}
        ours, peer = (
            Trial(system, trials.command, arguments | {"system": system, "ranks": count})
            for system, count in ((OURS, ranks), (INTELEX if ranks else SKLEARN, 0))
        )
        yield Comparison("SVM command", file, ours, [peer])
