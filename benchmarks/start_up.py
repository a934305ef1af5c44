"""Times `conjax train` as a subprocess, with an empty and with a warm compilation cache, and `import conjax`.

    python benchmarks/start_up.py [--config lorenz]

The first row of metrics is logged after `train.steps_per_call` steps of the jointly trained models and as
many of the independent ones, so its time is an upper bound on the time of the first step. Each run has its
own seed and work directory.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_CACHE_STATES = ("empty", "warm")  # The first run fills the cache that the later runs use.
_REPEAT_COUNT = 7  # Start-up times vary with the load of the machine.
_POLL_SECONDS = 0.02


def time_training(config: str, directory: Path, seed: int, run_to_completion: bool) -> dict[str, float]:
    """Runs `conjax train` in a new process.

    Args:
        config: The value of `--config`.
        directory: The parent of the run's work directory and of the shared compilation cache.
        seed: The seed of the run, which also names its work directory.
        run_to_completion: If False, the process is killed once it has logged its first row of metrics.

    Returns:
        The seconds until the "first row" and, unless the process was killed, of the "whole run".

    Raises:
        SystemExit: With the output of the process, if it fails.
    """
    work_directory = directory / str(seed)
    metrics_path = work_directory / "metrics.jsonl"
    output_path = directory / "output"
    flags = [f"--config={config}", f"--config.seed={seed}", f"--workdir={work_directory}"]
    command = [sys.executable, "-m", "conjax", "train", *flags]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(directory / "cache")}

    start_time = time.perf_counter()
    with output_path.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    while process.poll() is None and not _has_content(metrics_path):
        time.sleep(_POLL_SECONDS)
    timings = {"first row": time.perf_counter() - start_time}

    if not run_to_completion and process.poll() is None:
        process.kill()
        process.wait()
        return timings
    if process.wait() != 0:
        raise SystemExit(output_path.read_text())
    timings["whole run"] = time.perf_counter() - start_time
    return timings


def time_statement(statement: str) -> float:
    """Returns the wall time in seconds of a new Python process that executes `statement`."""
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-c", statement], check=True)
    return time.perf_counter() - start_time


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _report_training_times(config: str, directory: Path) -> None:
    for seed, cache_state in enumerate(_CACHE_STATES):
        timings = time_training(config, directory, seed, run_to_completion=True)
        cells = [f"{label} {seconds:.1f} s" for label, seconds in timings.items()]
        print(f"{cache_state} cache: {', '.join(cells)}")

    first_row_times = []
    for index in range(_REPEAT_COUNT):
        timings = time_training(config, directory, len(_CACHE_STATES) + index, run_to_completion=False)
        first_row_times.append(timings["first row"])
    cells = [f"{seconds:.1f}" for seconds in sorted(first_row_times)]
    print(f"warm cache, first row of {_REPEAT_COUNT} more starts: {' '.join(cells)} s")


def _report_import_time() -> None:
    overheads = []
    for _ in range(_REPEAT_COUNT):
        conjax_seconds = time_statement("import conjax; conjax.conjugacy_loss")
        jax_seconds = time_statement("import jax")
        overheads.append(conjax_seconds - jax_seconds)
    print(f"importing the losses takes {statistics.median(overheads):.2f} s more than importing jax")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", default="lorenz", help="the config to train")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        _report_training_times(arguments.config, Path(directory))
    _report_import_time()


if __name__ == "__main__":
    main()
