"""Runs the accelerator checks and benchmarks, and prints each result as it comes.

    pip install ".[test,torch]" && python benchmarks/accelerator.py [PART ...]

The parts are `job` (the main job), `peers` (one step beside PyTorch and Flax), `members` (vmapped runs),
`tests` and `configs` (short runs of other models); by default, all. The exit code is 1 if a part fails.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
TEST_PATTERNS = (
    "test_losses.py",
    "test_losses_reference.py",
    "test_maps.py",
    "test_metrics.py",
    "test_systems.py",
    "models",
)
STEP_COUNT_BY_CONFIG = {
    "lorenz_realnvp": 500,
    "lorenz_mixed": 500,
    "lorenz_ssm": 500,
    "pendulum_rssm": 500,
    "transfer": 1000,
}
# The end of a command's output that is printed, in characters.
OUTPUT_TAIL_LENGTH = 2500


def run_python(arguments: list[str], *, show_output: bool = False) -> bool:
    """Runs Python in a new process, prints its outcome and time, and returns whether it succeeded."""
    start_time = time.perf_counter()
    process = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    seconds = time.perf_counter() - start_time
    succeeded = process.returncode == 0
    print(f"{'passed' if succeeded else 'FAILED'} in {seconds:.0f} s: {' '.join(arguments)}", flush=True)
    if show_output or not succeeded:
        print(process.stdout[-OUTPUT_TAIL_LENGTH:], flush=True)
    if not succeeded:
        print(process.stderr[-OUTPUT_TAIL_LENGTH:], flush=True)
    return succeeded


def run_concurrently(commands: list[list[str]]) -> bool:
    """Checks are not timed, so they share the device."""
    with ThreadPoolExecutor(len(commands)) as pool:
        return all(list(pool.map(run_python, commands)))


def build_train_command(config_name: str, output_directory: Path) -> list[str]:
    return ["-m", "conjax", "train", f"--config={config_name}", f"--workdir={output_directory / config_name}"]


def time_main_job(output_directory: Path) -> bool:
    return run_python(build_train_command("lorenz", output_directory), show_output=True)


def time_peers(output_directory: Path) -> bool:
    return run_python(["benchmarks/train_step.py", "--suite=peers"], show_output=True)


def time_members(output_directory: Path) -> bool:
    return run_python(["benchmarks/train_step.py", "--suite=members"], show_output=True)


def run_tests(output_directory: Path) -> bool:
    paths = [path for pattern in TEST_PATTERNS for path in (ROOT / "tests").glob(pattern)]
    return run_concurrently([["-m", "pytest", "-q", "-n2", "--tb=line", str(path)] for path in paths])


def run_configs(output_directory: Path) -> bool:
    commands = []
    for config_name, step_count in STEP_COUNT_BY_CONFIG.items():
        commands.append(
            [*build_train_command(config_name, output_directory), f"--config.train.steps={step_count}"]
        )
    return run_concurrently(commands)


PARTS: dict[str, Callable[[Path], bool]] = {
    "job": time_main_job,
    "peers": time_peers,
    "members": time_members,
    "tests": run_tests,
    "configs": run_configs,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    part_names = parser.parse_args().parts or list(PARTS)

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share the device.
    script = "import jax; print(jax.devices()[0].device_kind, 'with JAX', jax.__version__)"
    device = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    if device.startswith("cpu"):
        raise SystemExit("JAX finds no accelerator; install its build for yours")
    print(device, flush=True)

    outcomes = []
    for name in part_names:
        with tempfile.TemporaryDirectory() as output_directory:
            # An empty cache, so that each time includes compilation.
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{output_directory}/cache"
            outcomes.append(PARTS[name](Path(output_directory)))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
