"""Draws docs/figures/transfer.png, the figure in the README, from a finished `transfer_study`.

python benchmarks/transfer_figure.py runs/transfer
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_OUTPUT_PATH = Path(__file__).parent.parent / "docs/figures/transfer.png"
_SAMPLE_COUNTS = (100, 300, 1000, 3000)
_ARM_COLORS = {"transfer": "C0", "fine-tuned from A": "C1", "B alone": "C3", "align's map": "0.6"}
_REFERENCE_ARM = "unlimited data"


def read_valid_times(results: dict[str, Any], arm_name: str) -> np.ndarray:
    """Reads B's valid prediction time on the sheared Lorenz system.

    Args:
        results: The results of the study.
        arm_name: The arm to read from each table.

    Returns:
        The mean and the bounds of its 95% interval for each of `_SAMPLE_COUNTS`, with shape (4, 3).
    """
    tables = {table["name"]: table for table in results["comparisons"]}
    rows = []
    for sample_count in _SAMPLE_COUNTS:
        arms = {arm["name"]: arm for arm in tables[f"lorenz shear {sample_count}"]["arms"]}
        rows.append(arms[arm_name]["metrics"]["valid_prediction_time_b"]["mean"])
    return np.array(rows)


def plot_valid_times(results: dict[str, Any]) -> Figure:
    """Plots each arm's valid prediction time against the number of B's samples."""
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    # The reference arm has its own sample count, so every table gives the same mean.
    reference_mean = read_valid_times(results, _REFERENCE_ARM)[0, 0]
    axes.axhline(reference_mean, color="k", linestyle=":", label=_REFERENCE_ARM)
    for arm_name, color in _ARM_COLORS.items():
        means, lower_bounds, upper_bounds = read_valid_times(results, arm_name).T
        axes.plot(_SAMPLE_COUNTS, means, "o-", color=color, label=arm_name)
        axes.fill_between(_SAMPLE_COUNTS, lower_bounds, upper_bounds, color=color, alpha=0.15, linewidth=0)

    axes.set(xscale="log", xlabel="B's samples, with 5% noise", ylabel="valid Lyapunov times", ylim=(0, None))
    axes.set_xticks(_SAMPLE_COUNTS, [str(sample_count) for sample_count in _SAMPLE_COUNTS])
    axes.minorticks_off()
    axes.set_title("A new sensor on Lorenz-63: 10 seeds, 95% intervals", fontsize=10)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study_directory", type=Path, help="the work directory of the study")
    arguments = parser.parse_args()
    results = json.loads((arguments.study_directory / "results.json").read_text())
    plot_valid_times(results).savefig(_OUTPUT_PATH, dpi=110)


if __name__ == "__main__":
    main()
