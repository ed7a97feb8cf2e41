"""The expected ways for a run to end early. Each is raised on every rank at once."""

import difflib
from collections.abc import Iterable

EXIT_BAD_INPUT = 2
OUT_OF_MEMORY = "Out of memory. Use more nodes, or say with --memory how little a rank has."


class InputError(ValueError):
    """Bad data or options. The message names the cause, the place and, if there is one, the fix."""


class Stopped(Exception):
    """A signal asked the run to stop, and whatever could be saved has been."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """Return a sentence to append to an error, or nothing if no known name is close."""
    close = difflib.get_close_matches(typed, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
