"""Ending a job from one rank, so that the others do not wait for it for ever."""

import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from lowrank_io.errors import EXIT_BAD_INPUT, OUT_OF_MEMORY, InputError, Stopped
from lowrank_io.runtime.comm import Comm

# When all ranks fail alike, the lowest speaks first and its abort silences the others.
SECONDS_PER_TURN = 0.5
SECONDS_TO_AGREE = 15.0  # for all ranks to meet an error that each finds by itself


@contextmanager
def abort_on_failure(comm: Comm) -> Iterator[None]:
    """Let an expected error pass if all ranks raise it; end the job on any other."""
    try:
        yield
    except (InputError, Stopped) as error:
        if comm.neighbour_failed(SECONDS_TO_AGREE):
            raise
        _abort(comm, str(error), EXIT_BAD_INPUT)
    except BaseException as error:
        if comm.size == 1:
            raise
        detail = OUT_OF_MEMORY if isinstance(error, MemoryError) else traceback.format_exc().strip()
        _abort(comm, detail, 1)


def _abort(comm: Comm, detail: str, code: int) -> NoReturn:
    time.sleep(SECONDS_PER_TURN * comm.rank.bit_length())
    with suppress(OSError):
        sys.stderr.write(f"Rank {comm.rank} of {comm.size} failed:\n{detail}\n")
        sys.stderr.flush()
    comm.abort(code)
