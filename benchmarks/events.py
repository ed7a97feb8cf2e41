"""ALS on logs of events, beside implicit and beside plain rules. It needs the public data."""

import os
from collections.abc import Iterator
from typing import Any

from benchmarks import events_trials as trials
from benchmarks.harness import CORES, Comparison, Settings, Trial

RULES = {
    "best-sellers": "all time",
    "a fortnight's best-sellers": "fortnight",
    "own most bought": "own",
}
OURS = f"{CORES} threads"


def comparisons(settings: Settings) -> Iterator[Comparison]:
    if "LOWRANK_DATA" in os.environ:
        scratch = {"scratch": str(settings.scratch)}
        yield from _gowalla(scratch, settings.full)
        yield from _defaults(scratch)
        yield from _serving(scratch)


def _gowalla(scratch: dict[str, Any], full: bool) -> Iterator[Comparison]:
    data = scratch | {"name": "gowalla", "length": 20}
    tuned = Trial("tuned implicit", trials.implicit_fit, data | trials.TUNED_IMPLICIT)
    yield Comparison(
        "Fit als to tuned implicit's recall",
        "gowalla",
        Trial(OURS, trials.ours_to_target, scratch),
        [tuned],
    )
    ours, work = Trial(OURS, trials.ours, data), "Fit als, choosing its weights"
    yield Comparison(work, "gowalla", ours, [tuned])
    yield Comparison(
        "Fit als on two ranks", "gowalla", Trial(f"{CORES} ranks", trials.ours, data, CORES), [ours]
    )
    yield _beside_defaults("gowalla", data, ["best-sellers"])
    if full:
        yield Comparison(
            "Tune als", "gowalla", Trial(OURS, trials.ours_tuned, scratch, repeats=1), []
        )


def _defaults(scratch: dict[str, Any]) -> Iterator[Comparison]:
    for repeats, kind in ((False, "retail, new items"), (True, "retail, with repeats")):
        data = scratch | {"name": "retail", "length": 10, "repeats": repeats}
        yield _beside_defaults(kind, data, list(RULES) if repeats else list(RULES)[:2])
        command = Trial("one process", trials.retail_command, {"repeats": repeats})
        yield Comparison("Raw log to scores, whole command", kind, command, [])
    for name in ("lastfm", "ml-100k", "ml-1m"):
        yield _beside_defaults(name, scratch | {"name": name, "length": 10}, ["best-sellers"])
    yield Comparison(
        "One of 28 nightly updates",
        "retail",
        Trial(OURS, trials.nightly, scratch | {"retrain": False}, repeats=1),
        [Trial("retraining", trials.nightly, scratch | {"retrain": True}, repeats=1)],
    )


def _beside_defaults(kind: str, data: dict[str, Any], rules: list[str]) -> Comparison:
    plain = [
        Trial(rule, trials.plain_rule, {"repeats": False} | data | {"rule": RULES[rule]}, repeats=1)
        for rule in rules
    ]
    peer = Trial("implicit", trials.implicit_fit, data)
    return Comparison("Fit als, no options", kind, Trial(OURS, trials.ours, data), [peer, *plain])


def _serving(scratch: dict[str, Any]) -> Iterator[Comparison]:
    for name in ("retail", "70,000 items"):
        for basket, work in ((False, "One user's list"), (True, "One basket's list")):
            data = scratch | {"name": name, "basket": basket}
            peers = [
                Trial(system, trials.request, data | {"peer": True}, threads=threads)
                for system, threads in (("implicit", CORES), ("implicit, serial BLAS", 1))
            ]
            yield Comparison(
                work, name, Trial("top", trials.request, data | {"peer": False}), peers
            )
    yield Comparison(
        "Lists of 100 for all users",
        "retail",
        Trial("100", trials.lists, scratch | {"length": 100}),
        [Trial("2,000", trials.lists, scratch | {"length": 2000})],
    )
    yield Comparison(
        "One user's knn list", "70,000 items", Trial(OURS, trials.neighbours, scratch), []
    )
