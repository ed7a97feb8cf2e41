"""Messages and progress on standard error: bars on a terminal, plain timed lines in a log."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Protocol

SECONDS_BETWEEN_LINES = 10.0
SECONDS_BEFORE_BAR = 0.3


class Verbosity(IntEnum):
    SILENT = 0  # the other ranks, and trials inside a search
    LIBRARY = 1  # warnings go through Python's warnings module
    QUIET = 2  # warnings are printed
    NORMAL = 3
    VERBOSE = 4


class Advance(Protocol):
    def __call__(self, share: float, status: str = "") -> None:
        """Report the estimated share of the stage that is done, from 0 to 1. Local."""


class Progress:
    def __init__(self, verbosity: Verbosity = Verbosity.SILENT) -> None:
        self.verbosity = verbosity
        self.warnings: list[str] = []
        self._start = time.monotonic()
        self._print: Callable[..., None] = print

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        if self.verbosity == Verbosity.LIBRARY:
            warnings.warn(message, stacklevel=3)
        self._line(Verbosity.QUIET, f"warning: {message}")

    def note(self, message: str) -> None:
        self._line(Verbosity.NORMAL, message)

    def detail(self, message: str) -> None:
        self._line(Verbosity.VERBOSE, message)

    @contextmanager
    def track(self, title: str) -> Iterator[Advance]:
        if self.verbosity < Verbosity.NORMAL:
            yield lambda share, status="": None
        else:
            with self._bar(title) if sys.stderr.isatty() else self._log(title) as advance:
                yield advance

    @contextmanager
    def _bar(self, title: str) -> Iterator[Advance]:
        from tqdm import tqdm

        layout = "{desc} {percentage:3.0f}% {bar:24} {elapsed}, {remaining} left{postfix}"
        with tqdm(
            desc=title, total=1.0, bar_format=layout, leave=False, delay=SECONDS_BEFORE_BAR,
            smoothing=0, miniters=0,
        ) as bar:  # fmt: skip
            self._print = tqdm.write

            def advance(share: float, status: str = "") -> None:
                self.detail(f"{title}: {status}")
                bar.set_postfix_str(status, refresh=False)
                bar.update(max(0.0, min(share, 0.999) - bar.n))

            yield advance

    @contextmanager
    def _log(self, title: str) -> Iterator[Advance]:
        start = shown = time.monotonic()
        latest = ""

        def advance(share: float, status: str = "") -> None:
            nonlocal shown, latest
            now, latest = time.monotonic(), f", {status}" if status else ""
            if self.verbosity == Verbosity.VERBOSE or now - shown >= SECONDS_BETWEEN_LINES:
                shown, share = now, min(max(share, 0.0), 1.0)
                left = f", about {(now - start) * (1 - share) / share:.0f} s left" if share else ""
                self.note(f"{title}: {share:.0%}{left}{latest}")

        yield advance
        self.note(f"{title}: done in {time.monotonic() - start:.2f} s{latest}")

    def _line(self, level: Verbosity, message: str) -> None:
        if self.verbosity >= level:
            stamp = "" if sys.stderr.isatty() else f"[{time.monotonic() - self._start:7.1f} s] "
            with suppress(OSError):  # the work goes on though nobody reads its log
                self._print(stamp + message, file=sys.stderr)
