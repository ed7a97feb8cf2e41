"""Steps that commands of both programs share."""

from argparse import Namespace
from collections.abc import Iterable

from lowrank_io.app.summary import Summary
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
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


def output_format(arguments: Namespace) -> str:
    """Check where the rows are to go, before any work. Local."""
    if arguments.json and not arguments.output:
        raise InputError("The rows go to standard output, so --json needs --output FILE.")
    return check_format(arguments.output)


def write_rows(
    comm: Comm, arguments: Namespace, blocks: Block | Iterable[Block], local_rows: int
) -> Summary | None:
    """Collective."""
    write_table(comm, blocks, arguments.output)
    if not arguments.output:
        return None
    figures = {"rows": comm.sum(local_rows), "output": arguments.output}
    return Summary(figures, "Wrote {rows:,} rows to {output}.".format_map(figures))
