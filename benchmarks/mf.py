"""The recommenders beside LIBMF, Surprise and implicit, and beside themselves on other cores."""

import os
from collections.abc import Iterator
from typing import Any

from benchmarks import mf_peers as peers
from benchmarks import mf_trials as ours
from benchmarks import release
from benchmarks.harness import CORES, Comparison, Settings, Trial
from benchmarks.mf_data import Data, fresh_shape, public_path

MILLION = 1_000_000
SURPRISE_NAMES = {"SVDpp": "SVDpp", "NMF": "NMF", "Baseline": "BaselineOnly", "KNN": "KNNBasic"}


def comparisons(settings: Settings) -> Iterator[Comparison]:
    public = "LOWRANK_DATA" in os.environ
    if settings.libmf:
        yield from _beside_libmf(settings, public)
    if public:
        yield from _beside_surprise(settings)
    yield from _beside_implicit(settings, public)
    yield from _beside_itself(settings, public)
    if public and settings.full:
        yield from _beside_the_release(settings)


def _public(settings: Settings, name: str) -> dict[str, Any]:
    return vars(Data(name, str(settings.scratch)))


def _generated(settings: Settings, millions: int, **shape: int) -> dict[str, Any]:
    shape = fresh_shape(millions * MILLION, settings.seed) | shape
    name = f"{millions} million, {shape['users']:,} × {shape['items']:,}"
    return vars(Data(name, str(settings.scratch), shape))


def _on_ranks(function: Any, **arguments: Any) -> Trial:
    return Trial(f"{CORES} ranks", function, arguments, ranks=CORES)


def _beside_libmf(settings: Settings, public: bool) -> Iterator[Comparison]:
    large, binary = _generated(settings, 10 if settings.full else 2), str(settings.libmf)
    for factors in (32, 128):
        yield Comparison(
            f"Epoch, {factors} factors",
            large["name"],
            _on_ranks(ours.epoch, data=large, factors=factors),
            [
                Trial(
                    "LIBMF",
                    peers.libmf_epoch,
                    {"binary": binary, "data": large, "factors": factors},
                )
            ],
        )
    for data in [*[_public(settings, "ml-1m")][:public], large]:
        yield Comparison(
            "Fit to within 0.3% of LIBMF's best",
            data["name"],
            _on_ranks(ours.fit_to_libmf, binary=binary, data=data),
            [Trial("LIBMF", peers.libmf_fit, {"binary": binary, "data": data})],
        )
    yield Comparison(
        "Text file to saved model",
        large["name"],
        Trial(f"{CORES} ranks", ours.text_to_model, {"data": large, "ranks": CORES}),
        [Trial("LIBMF", peers.libmf_fit, {"binary": binary, "data": large, "whole_command": True})],
    )


def _beside_surprise(settings: Settings) -> Iterator[Comparison]:
    def row(work: str, data: str, name: str, folds: int = 1) -> Comparison:
        arguments = {"data": _public(settings, data), "folds": folds}
        theirs = arguments | {"name": SURPRISE_NAMES.get(name, name)}
        peer = Trial("Surprise", peers.surprise_fit, theirs, repeats=1)
        return Comparison(work, data, _on_ranks(ours.fit, name=name, **arguments), [peer])

    data, scratch = _public(settings, "ml-1m"), str(settings.scratch)
    yield Comparison(
        "Epoch, 100 factors",
        "ml-1m",
        _on_ranks(ours.epoch, data=data, factors=100),
        [
            Trial(
                "Surprise",
                peers.surprise_fit,
                {"data": data, "name": "SVD", "per_epoch": True},
                repeats=1,
            )
        ],
    )
    yield row("Fit svd", "ml-1m", "SVD")
    for name in ("ml-100k", "ml-latest-small", "movietweetings"):
        yield row("Fit svd, mean of 5 folds", name, "SVD", folds=5)
    for name in SURPRISE_NAMES:
        work = "Fit and predict knn" if name == "KNN" else f"Fit {name.lower()}"
        yield row(work, "ml-1m" if settings.full else "ml-100k", name)
    yield Comparison(
        "Whole command, small file",
        "ml-100k",
        Trial("one process", ours.command, {"scratch": scratch, "path": public_path("ml-100k")}),
        [Trial("Surprise", peers.surprise_command, {"scratch": scratch})],
    )


def _beside_implicit(settings: Settings, public: bool) -> Iterator[Comparison]:
    data = _generated(settings, 5, users=135_000, items=5_000)
    yield Comparison(
        "Top 10 for all users",
        data["name"],
        _on_ranks(ours.top, data=data),
        [
            Trial("implicit", peers.implicit_top, {"data": data}),
            Trial("implicit, serial BLAS", peers.implicit_top, {"data": data}, threads=1),
        ],
    )
    for name in ("lastfm", "ml-1m")[: public * (1 + settings.full)]:
        data = _public(settings, name)
        peer = Trial("implicit", peers.implicit_bpr, {"data": data})
        for work, shortest in (
            ("Fit bpr to implicit's NDCG", True),
            ("Fit bpr, no options", False),
        ):
            yield Comparison(work, name, _on_ranks(ours.bpr, data=data, shortest=shortest), [peer])


def _beside_the_release(settings: Settings) -> Iterator[Comparison]:
    small, middle, large = (
        _public(settings, "ml-100k"),
        _public(settings, "ml-1m"),
        _generated(settings, 10),
    )
    fits = [(small, "SVD"), (large, "SVD"), *((middle, n) for n in ("SVD", "SVDpp", "NMF", "BPR"))]
    for data, name, lists in [*((*fit, False) for fit in fits), (large, "SVD", True)]:
        given = {"data": data, "name": name, "lists": lists}
        now, then = (
            Trial(system, release.recommender, given | {"released": system == release.RELEASE})
            for system in ("lowrank-mpi", release.RELEASE)
        )
        work = "Top 10" if lists else name
        yield Comparison("Beside the release", f"{work}, {data['name']}", now, [then])


def _beside_itself(settings: Settings, public: bool) -> Iterator[Comparison]:
    large, small = _generated(settings, 10), _generated(settings, 1)
    ranks, alike = _on_ranks(ours.steady_fit, data=large), {"data": large}
    yield Comparison(
        "Two ranks", large["name"], ranks, [Trial("1 rank", ours.steady_fit, alike, 1, 1)]
    )
    yield Comparison(
        "Two threads", large["name"], Trial(f"{CORES} threads", ours.steady_fit, alike), [ranks]
    )
    yield Comparison(
        "A tenth of the ratings, 10 epochs",
        small["name"],
        _on_ranks(ours.steady_fit, data=small, n_epochs=10),
        [Trial("10 million", ours.steady_fit, alike | {"n_epochs": 10}, CORES)],
    )
    if public:
        data = _public(settings, "ml-1m")
        yield Comparison(
            "Fold in a tenth of the users",
            "ml-1m",
            _on_ranks(ours.new_users, data=data, retrain=False),
            [Trial("retraining", ours.new_users, {"data": data, "retrain": True}, CORES)],
        )
    if settings.full:
        yield Comparison(
            "With a checkpoint file",
            large["name"],
            Trial("with", ours.text_to_model, alike | {"ranks": CORES, "checkpoint": True}),
            [Trial("without", ours.text_to_model, alike | {"ranks": CORES})],
        )
        huge = _generated(settings, 100)
        yield Comparison(
            "Two ranks",
            huge["name"],
            Trial(f"{CORES} ranks", ours.steady_fit, {"data": huge}, CORES, repeats=1),
            [Trial("1 rank", ours.steady_fit, {"data": huge}, 1, 1, repeats=1)],
        )
        two, *others = (
            Trial(f"-n {count}", ours.large, {"data": huge, "ranks": count}, repeats=1)
            for count in (2, 1, 4)
        )
        yield Comparison("HDF5 to saved model", huge["name"], two, others)
