"""Kills training at seeded moments, resumes it on another rank count, and compares the result."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks.harness import BIN, launcher
from lowrank_io.runtime.comm import Comm
from lowrank_io.shared_options import RunOptions
from psvm_mpi import load
from psvm_mpi.data.synthetic import clusters

KILLS = 20
ENVIRONMENT = os.environ | {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
WORK = {
    "exact": ("psvm-mpi", ["--rows", 20_000, "--features", 8], []),
    "low-rank": ("psvm-mpi", ["--rows", 100_000, "--features", 8], ["--refine", "off"]),
    "factorization": ("mf-mpi", ["--users", 6000, "--items", 3000, "--ratings", 500_000], []),
}


def start(*words: Any, ranks: int = 0) -> subprocess.Popen[bytes]:
    call = [*launcher(ranks), *map(str, words), "--quiet", "--json"]
    return subprocess.Popen(call, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def run(*words: Any, ranks: int = 0) -> dict[str, Any]:
    process = start(*words, ranks=ranks)
    output, errors = process.communicate()
    if process.returncode:
        raise RuntimeError(errors.decode())
    return json.loads(output)


def answers(program: str, model: Path) -> Any:
    """Labels of fresh rows, or every learned number."""
    if program == "psvm-mpi":
        return load(model, Comm()).predict(clusters(range(10**6, 10**6 + 20_000), 8, 0)[0])
    with h5py.File(model) as file:
        names = (f"{side}/{name}" for side in ("users", "items") for name in ("factors", "bias"))
        return np.concatenate([file[name][:].ravel() for name in names])


def kill_a_rank(process: subprocess.Popen[bytes], checkpoint: Path, seconds: float) -> None:
    """SIGKILL one process of the job, that long after its first checkpoint."""
    while not checkpoint.exists() and process.poll() is None:
        time.sleep(0.001)
    pid = process.pid
    while children := Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        pid = int(children[-1])
    time.sleep(seconds)
    os.kill(pid, signal.SIGKILL)
    process.communicate()


def main() -> None:
    rng = np.random.default_rng(0)
    for name in sys.argv[1:] or WORK:
        program, shape, options = WORK[name]
        with tempfile.TemporaryDirectory() as scratch:
            data, model, checkpoint = (
                Path(scratch, file) for file in ("data.h5", "model", "saved")
            )
            run(BIN / program, "generate", data, *shape)
            train = [BIN / program, "train", data, "--model", model, "--seed", 1, *options]
            saving = [*train, "--checkpoint", checkpoint]
            always = [*saving, "--checkpoint-interval", 0]
            seconds = [
                np.median([run(*words, ranks=2)["seconds"]["fit"] for _ in range(5)])
                for words in (train, saving, always)
            ]
            expected, agreement, resumed = answers(program, model), [], 0
            for moment in rng.uniform(0, 0.8 * (seconds[2] - 0.8 * seconds[0]), KILLS):
                kill_a_rank(start(*always, ranks=2), checkpoint, moment)
                resumed += run(*saving, ranks=int(rng.choice([1, 3, 4])))["resumed"]
                agreement.append(np.mean(answers(program, model) == expected))
        print(
            f"{name}: {resumed} of {KILLS} killed runs resumed; least agreement "
            f"{min(agreement):.4%}. Fit: {seconds[0]:.3f} s; {seconds[1]:.3f} s with a "
            f"checkpoint every {RunOptions.checkpoint_interval:g} s; {seconds[2]:.3f} s with "
            "one at every chance."
        )


if __name__ == "__main__":
    main()
