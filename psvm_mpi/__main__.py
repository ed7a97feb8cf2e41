import sys

from lowrank_io.app.main import run
from psvm_mpi.cli.program import PROGRAM


def main() -> int:
    return run(PROGRAM)


if __name__ == "__main__":
    sys.exit(main())
