"""The process that runs one trial."""

import json
import pkgutil
import sys

from lowrank_io.runtime.launcher import launched

if __name__ == "__main__":
    figures = pkgutil.resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))
    if launched()[1] == 0:
        print("\n" + json.dumps(figures, default=lambda value: value.tolist()))
