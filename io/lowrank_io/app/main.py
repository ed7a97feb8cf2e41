"""Runs one command: parse, start the ranks, check the files, print the result, and exit."""

import atexit
import gc
import os
import pkgutil
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from lowrank_io.app.commands import Command, Program
from lowrank_io.app.parser import parse
from lowrank_io.app.signals import EXIT_STOPPED, SECONDS_TO_LEAVE, Watchdog
from lowrank_io.app.summary import Summary
from lowrank_io.errors import EXIT_BAD_INPUT, OUT_OF_MEMORY, InputError, Stopped
from lowrank_io.options import collect
from lowrank_io.runtime.launcher import launched
from lowrank_io.shared_options import ReadOptions, RunOptions

if TYPE_CHECKING:
    from lowrank_io.job import Job

# Collective. Rank 0's summary is printed; a command whose rows go to standard output has none.
type Handler = Callable[[Job, Namespace], Summary | None]


def run(program: Program) -> int:
    if sys.getfilesystemencoding() == "ascii":  # the C locale would garble the arguments
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # see lowrank_io.runtime.threads
    # Collecting garbage while numba loads, and again at exit, takes a quarter of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        command, arguments = parse(program, sys.argv[1:])
        watchdog = Watchdog(program.name, bool(getattr(arguments, "checkpoint", None)))
        _execute(program, command, arguments, watchdog)
    except InputError as error:
        if isinstance(error.__cause__, BrokenPipeError):  # `| head`
            return _leave("", 1)
        return _leave(f"{program.name}: error: {error}", EXIT_BAD_INPUT)
    except Stopped as stop:
        return _leave(f"{program.name}: {stop}", EXIT_STOPPED)
    except MemoryError:
        return _leave(f"{program.name}: {OUT_OF_MEMORY}", 1)
    return 0


def _leave(message: str, code: int) -> int:
    """A launcher ends all ranks when one fails, so none may leave before rank 0 has said why."""
    from lowrank_io.runtime.comm import world

    try:
        rank, wait = world().rank, world().barrier
    except InputError:  # the ranks cannot reach each other
        rank, wait = launched()[1], lambda: time.sleep(SECONDS_TO_LEAVE)
    if rank == 0 and message:
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)
    wait()
    return code


def _execute(program: Program, command: Command, arguments: Namespace, watchdog: Watchdog) -> None:
    for options in command.options:
        collect(options, arguments)
    run_options = collect(RunOptions, arguments)

    from lowrank_io.job import start_job
    from lowrank_io.runtime.comm import world
    from lowrank_io.runtime.failure import abort_on_failure
    from lowrank_io.runtime.progress import Verbosity
    from lowrank_io.runtime.threads import limit_polars
    from lowrank_io.storage.atomic import print_bytes

    comm = world()
    verbosity = Verbosity(Verbosity.NORMAL + arguments.verbose - arguments.quiet)
    with abort_on_failure(comm), start_job(comm, run_options, verbosity) as job:
        watchdog.checkpoint = job.checkpoint_file
        limit_polars(job.threads)
        _check_files(job, command, arguments)
        package = "" if "." in command.run else program.name.replace("-", "_") + ".cli."
        handler: Handler = pkgutil.resolve_name(package + command.run)
        summary = handler(job, arguments)
        job.checkpoint_file.remove()
    with comm.agree_on_errors():
        if summary and comm.rank == 0:
            text = summary.json() if arguments.json else summary.text
            print_bytes([f"{text}\n".encode(errors="surrogateescape")])


def _check_files(job: Job, command: Command, arguments: Namespace) -> None:
    from lowrank_io.reading.paths import existing_files
    from lowrank_io.storage.atomic import check_output, guard

    def named(role: str) -> list[str]:
        values = (getattr(arguments, a.name) for a in command.arguments if a.role == role)
        return [path for v in values if v for path in (v if isinstance(v, list) else [v])]

    for path in named("hdf5"):
        if not path.lower().endswith((".h5", ".hdf5")):
            raise InputError(f"{command.name} writes HDF5, so {path} must end in .h5.")
    outputs = named("output") + named("hdf5")
    outputs += [str(job.checkpoint_file.path)] if job.checkpoint_file.path else []
    if len({os.path.realpath(path) for path in outputs}) < len(outputs):
        raise InputError(f"{outputs[0]} is named for two outputs. Give each a file of its own.")
    if model := getattr(arguments, "saved_model", None):
        guard(model)  # against two updates at once
    for path in outputs:
        check_output(job.comm, path, existing_files(named("input")))
    if ReadOptions in command.options:
        from lowrank_io.reading.formats import check_options

        inputs = (getattr(arguments, name, None) for name in ("data", "validation_frame"))
        check_options(job.comm, collect(ReadOptions, arguments), list(filter(None, inputs)))
