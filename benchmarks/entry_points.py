"""Measures the wall time of each entry point in a new process, on 10,000 and on 100,000 rows.

    python -m benchmarks.entry_points

The times include imports and compilation, because the compilation cache is disabled. Training is measured by
train_step.py and start_up.py.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.align_cases import shear_states
from benchmarks.align_systems import simulate_lorenz

_ROW_COUNTS = (10_000, 100_000)

_SETUP_CODE = """
import conjax
import numpy as np
a = np.load("a.npy")
b = np.load("b.npy")
"""
_GRADIENT_CODE = """
import jax
def compute_loss(h):
    return conjax.conjugacy_loss(jax.numpy.tanh, jax.numpy.tanh, h.forward, a, b)[0]
jax.jit(jax.grad(compute_loss))(conjax.AffineMap(np.eye(3), a[0]))
"""
# The code that runs after `_SETUP_CODE`, by label.
_LIBRARY_CALLS = {
    "read_recording": "conjax.read_recording('a.csv')",
    "align": "conjax.align(a, b)",
    "pairwise, 4 systems": "conjax.pairwise([a, b, a[:, ::-1], b[:, ::-1]])",
    "a gradient": _GRADIENT_CODE,
    "diagnose and judge": "conjax.judge(conjax.diagnose(lambda z: z, a, b))",
    "attractor distances": "conjax.state_space_divergence(a, b); conjax.power_spectrum_distance(a, b)",
    "lyapunov_spectrum": "conjax.lyapunov_spectrum(lambda z: 0.9 * z, a[0], steps=len(a))",
}
# The interpreter's arguments, by label.
_COMMANDS = {
    **{label: ["-c", _SETUP_CODE + code] for label, code in _LIBRARY_CALLS.items()},
    "conjax align": ["-m", "conjax", "align", "a.csv", "b.npy"],
    "conjax align --out": ["-m", "conjax", "align", "a.csv", "b.npy", "--out=out", "--overwrite"],
}


def time_command(arguments: list[str], directory: Path) -> float:
    """Runs Python with `arguments` in `directory`, and returns the wall time in seconds."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, *arguments]
    start_time = time.perf_counter()
    subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start_time


def write_input_files(directory: Path, a: np.ndarray, b: np.ndarray) -> None:
    """Creates `directory` with the three files that the commands read."""
    directory.mkdir()
    np.save(directory / "a.npy", a)
    np.save(directory / "b.npy", b)
    np.savetxt(directory / "a.csv", a, delimiter=",", header="x,y,z", comments="")


def main() -> None:
    rng = np.random.default_rng(0)
    a = simulate_lorenz(rng, steps=max(_ROW_COUNTS))
    b = shear_states(simulate_lorenz(rng, steps=max(_ROW_COUNTS)), rng)
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_directories = []
        for row_count in _ROW_COUNTS:
            directory = Path(temporary_directory, str(row_count))
            write_input_files(directory, a[:row_count], b[:row_count])
            input_directories.append(directory)

        for label, arguments in _COMMANDS.items():
            cells = [f"{time_command(arguments, directory):6.1f} s" for directory in input_directories]
            print(f"{label:22}", *cells, flush=True)


if __name__ == "__main__":
    main()
