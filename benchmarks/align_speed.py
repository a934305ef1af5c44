"""Measures the wall time and the peak memory of one `align` call in a new process, including its imports.

python -m benchmarks.align_speed
"""

import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.align_cases import embed_states, shear_states, warp_states
from benchmarks.align_systems import simulate_lorenz


def generate_cases() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields the label of each case, which starts with its shape, and its two Lorenz trajectories."""
    rng = np.random.default_rng(0)
    long_a = simulate_lorenz(rng, steps=100_000)
    long_b = simulate_lorenz(rng, steps=100_000)
    short_a = long_a[:10_000]
    short_b = long_b[:10_000]
    yield "10,000 x 3, affine", short_a, shear_states(short_b, rng)
    yield "100,000 x 3, affine", long_a, shear_states(long_b, rng)
    yield "10,000 x 3, warped", short_a, warp_states(short_b, rng)
    yield "10,000 x 3, reversed", short_a, short_b[::-1]

    wide_a = _embed_nonlinearly(long_a[:40_000], rng)
    wide_b = _embed_nonlinearly(long_b[:40_000], rng)
    yield "4,000 x 64, nonlinear", wide_a[:4000], wide_b[:4000]
    yield "40,000 x 64, nonlinear", wide_a, wide_b
    yield "40,000 x 64, reversed", wide_a, wide_b[::-1]


def _embed_nonlinearly(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Embeds the states in 64 saturating channels, which resemble the units of a recurrent network."""
    return np.tanh(0.7 * embed_states(states, rng, channels=64, noise=0.02))


def measure_alignment(a: np.ndarray, b: np.ndarray) -> str:
    """Returns a line with the wall time, this process's peak memory, the verdict and the type of the map."""
    start_time = time.perf_counter()
    import conjax  # The import is part of the measured time.

    result = conjax.align(a, b)
    seconds = time.perf_counter() - start_time
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{seconds:5.1f} s {peak_megabytes:5.0f} MB  {result.verdict}, {result.map}"


def main() -> None:
    for label, a, b in generate_cases():
        with ProcessPoolExecutor(max_workers=1, mp_context=multiprocessing.get_context("spawn")) as executor:
            summary = executor.submit(measure_alignment, a, b).result()
        print(f"{label:24}{summary}", flush=True)


if __name__ == "__main__":
    main()
