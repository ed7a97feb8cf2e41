"""Options that say how a run uses the machine, and where it saves its progress."""

from dataclasses import dataclass

from lowrank_io.options import option


@dataclass(kw_only=True, repr=False, eq=False)
class ResourceOptions:
    """Resources"""

    threads: int = option(
        -1,
        "Threads a rank. Automatic: OMP_NUM_THREADS, or the rank's share of its cores",
        at_least=1,
        automatic=True,
    )
    memory: str | None = option(
        None, "Memory a rank, such as 4G. Default: its share of the node's or the job's limit"
    )


@dataclass(kw_only=True, repr=False, eq=False)
class CheckpointOptions:
    """Checkpoints"""

    checkpoint: str | None = option(
        None,
        "Save progress in this file, and resume from it when it exists",
        argparse={"metavar": "FILE"},
    )
    checkpoint_interval: float = option(
        600.0, "Seconds between checkpoints", at_least=0, argparse={"metavar": "SECONDS"}
    )


@dataclass(kw_only=True, repr=False, eq=False)
class RunOptions(CheckpointOptions, ResourceOptions):
    pass
