"""Ending a job from one rank, so that the others do not wait for it for ever."""

import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from lowrank_io.errors import OUT_OF_MEMORY, InputError, Stopped
from lowrank_io.runtime.comm import Comm

# When all ranks fail alike, the lowest speaks first and its abort silences the others.
SECONDS_PER_TURN = 0.5


@contextmanager
def abort_on_failure(comm: Comm) -> Iterator[None]:
    """Let expected errors, which all ranks raise together, pass; end the job on any other."""
    try:
        yield
    except (InputError, Stopped):
        raise
    except BaseException as error:
        if comm.size == 1:
            raise
        time.sleep(SECONDS_PER_TURN * comm.rank.bit_length())
        detail = OUT_OF_MEMORY if isinstance(error, MemoryError) else traceback.format_exc().strip()
        sys.stderr.write(f"Rank {comm.rank} of {comm.size} failed:\n{detail}\n")
        sys.stderr.flush()
        comm.abort(1)
