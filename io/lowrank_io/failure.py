"""Ending a job from one rank, so that the others do not wait for it for ever."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from lowrank_io.comm import Comm
from lowrank_io.errors import InputError, Stopped


@contextmanager
def abort_on_failure(comm: Comm) -> Iterator[None]:
    """Let expected errors, which all ranks raise together, pass; end the job on any other."""
    try:
        yield
    except (InputError, Stopped):
        raise
    except BaseException:
        if comm.size == 1:
            raise
        sys.stderr.write(f"Rank {comm.rank} of {comm.size} failed:\n{traceback.format_exc()}")
        sys.stderr.flush()
        comm.abort(1)
