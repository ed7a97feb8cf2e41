import sys

from lowrank_io.command import run
from psvm_mpi.cli import PROGRAM


def main() -> int:
    return run(PROGRAM)


if __name__ == "__main__":
    sys.exit(main())
