"""Steps that commands of both programs share."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence

from lowrank_io.app import describe
from lowrank_io.app.summary import Figures, Summary
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.memory import BASE_BYTES
from lowrank_io.storage.output import Block, check_format, write_table


def planned_ranks(comm: Comm, arguments: Namespace) -> int:
    """Return the ranks that a dry run plans for. Local."""
    if arguments.ranks is None:
        return comm.size
    if not arguments.dry_run:
        raise InputError("--ranks goes with --dry-run. To train on N ranks, use mpiexec -n N.")
    if arguments.ranks < 1:
        raise InputError(f"--ranks must be at least 1, not {arguments.ranks}.")
    return arguments.ranks


def save_model(job: Job, path: str, summary: Figures, save: Callable[[], None]) -> Figures:
    """Write a model, and return its summary with what the whole command has cost. Collective."""
    with job.stage("write"):
        save()
    usage = job.usage()
    seconds = dict.fromkeys(summary.get("seconds", ()), 0.0) | usage["seconds"]
    return summary | usage | {"seconds": seconds, "model": path}


def written(
    arguments: Namespace, figures: Figures, what: str, notes: Sequence[str] = ()
) -> Summary:
    """Sum up a command whose result is the file `output`. `what` may name figures. Local."""
    text = f"Wrote {what.format_map(figures)} to {arguments.output}."
    return Summary(figures | {"output": arguments.output}, describe.page(text, notes))


def output_format(arguments: Namespace) -> str:
    """Check where the rows are to go, before any work. Local."""
    if arguments.json and not arguments.output:
        raise InputError("The rows go to standard output, so --json needs --output FILE.")
    return check_format(arguments.output)


def write_rows(job: Job, arguments: Namespace, blocks: Iterable[Block]) -> Summary | None:
    """Collective."""
    lengths: list[int] = []

    def counted(block: Block) -> Block:
        lengths.append(len(next(iter(block.values()))))
        return block

    room = job.memory - BASE_BYTES - job.held()
    write_table(job.comm, map(counted, blocks), arguments.output, room)
    figures = {"rows": job.comm.sum(sum(lengths))}
    return written(arguments, figures, "{rows:,} rows") if arguments.output else None
