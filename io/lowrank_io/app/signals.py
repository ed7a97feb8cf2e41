"""Stopping a command on SIGUSR1, SIGTERM or Ctrl-C.

A Python handler would wait for a long read or a blocking MPI call to return. So the signals are
blocked everywhere, and one thread waits for them.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from lowrank_io.runtime.launcher import launched

if TYPE_CHECKING:
    from lowrank_io.storage.checkpoint_file import CheckpointFile

SIGNALS = {signal.SIGUSR1, signal.SIGTERM, signal.SIGINT}
EXIT_STOPPED = 75  # EX_TEMPFAIL: run it again
# A launcher ends all ranks when one exits, so they first leave each other this long to tidy up.
SECONDS_TO_LEAVE = 0.3


class Watchdog:
    """Create it before any other thread, so that all of them inherit the blocked signals."""

    def __init__(self, program: str, resumable: bool) -> None:
        self._program, self._resumable = program, resumable
        self.checkpoint: CheckpointFile | None = None
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """Have the trainer save and stop; with nothing to save, or a second Ctrl-C, just stop."""
        while True:
            received, checkpoint = signal.Signals(signal.sigwait(SIGNALS)), self.checkpoint
            insisted = checkpoint and checkpoint.stop_requested and received == signal.SIGINT
            if not (checkpoint and checkpoint.holds_work) or insisted:
                self._leave(received)
            if checkpoint:
                checkpoint.stop_requested = True

    def _leave(self, received: signal.Signals) -> None:
        processes, rank = launched()
        if rank == 0:
            advice = " The same command goes on from any checkpoint." if self._resumable else ""
            with suppress(OSError):
                os.write(2, f"{self._program}: Stopped by {received.name}.{advice}\n".encode())
        time.sleep(SECONDS_TO_LEAVE * (processes > 1))
        for path in list(getattr(sys.modules.get("lowrank_io.storage.atomic"), "unfinished", ())):
            with suppress(OSError):
                os.unlink(path)
        os._exit(EXIT_STOPPED if self._resumable else 1)
