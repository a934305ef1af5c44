"""Compares the time of `read_recording` with that of the `pandas.read_csv` call that it wraps.

python benchmarks/read_table.py [--rows=N] [--repeats=N]
"""

import argparse
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conjax.readers.files import read_recording

_SAMPLE_RATE = 100
_MISSING_FRACTION = 0.01
_TRIAL_LENGTH = 1000


def generate_tables(row_count: int) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Yields each table's label, its contents, and the options that pandas needs to write and to read it."""
    rng = np.random.default_rng(0)
    states = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x", "y", "z"])
    yield "states, full precision", states, {}
    yield "states, 6 decimals", states.round(6), {}

    row_indices = np.arange(row_count)
    table = states.assign(t=row_indices / _SAMPLE_RATE)[["t", "x", "y", "z"]].round(6)
    yield "time and states, 6 decimals", table, {}
    yield "the same, decimal commas", table, {"sep": ";", "decimal": ","}

    is_missing = rng.random(row_count) < _MISSING_FRACTION
    yield "the same, 1% of z empty", table.assign(z=table.z.mask(is_missing)), {}

    trial_indices, step_indices = np.divmod(row_indices, _TRIAL_LENGTH)
    yield "the same, 1,000 trials", table.assign(t=step_indices / _SAMPLE_RATE, trial=trial_indices), {}


def time_readers(path: Path, pandas_options: dict[str, Any], repeat_count: int) -> tuple[float, float]:
    """Returns the best times in seconds of pandas and of conjax. They alternate, so drift affects both."""
    pandas_times = []
    conjax_times = []
    for _ in range(repeat_count):
        pandas_times.append(timeit.timeit(partial(pd.read_csv, path, **pandas_options), number=1))
        conjax_times.append(timeit.timeit(partial(read_recording, path), number=1))
    return min(pandas_times), min(conjax_times)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000, help="the number of rows in each table")
    parser.add_argument("--repeats", type=int, default=3, help="the number of timings of each reader")
    arguments = parser.parse_args()

    print(f"{'table':<30}{'pandas':>9}{'conjax':>9}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for label, table, pandas_options in generate_tables(arguments.rows):
            table.to_csv(path, index=False, **pandas_options)
            pandas_seconds, conjax_seconds = time_readers(path, pandas_options, arguments.repeats)
            ratio = conjax_seconds / pandas_seconds
            print(f"{label:<30}{pandas_seconds:>8.3f}s{conjax_seconds:>8.3f}s{ratio:>7.2f}")


if __name__ == "__main__":
    main()
