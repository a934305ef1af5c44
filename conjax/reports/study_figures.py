"""Draws one figure for each table of a study: the seeds, the paired intervals, and the rollout error."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from conjax.reports.figure_files import save_figure
from conjax.reports.study_statistics import METRICS

_MAX_FILE_STEM_LENGTH = 60  # A comparison's name can have any length, but a file name cannot.

# The layout in inches.
_ARM_LABEL_WIDTH = 2.2
_METRIC_PANEL_WIDTH = 2.5
_TITLE_AND_AXIS_HEIGHT = 1.4
_ARM_ROW_HEIGHT = 0.28
_ROLLOUT_PANEL_HEIGHT = 3

_SEED_MARKER_OFFSET = 0.2  # In rows, so that the seeds do not hide the interval.
_COLOR_COUNT = 10  # Matplotlib's default colors repeat after this many lines.

# A logarithmic axis labels only powers of 10, so an axis whose limits have a small ratio gets explicit ticks.
_MAX_SPAN_FOR_COARSE_TICKS = 30
_COARSE_RATIO_TICKS = (0.1, 0.25, 0.5, 1, 2, 4, 10)
_MAX_SPAN_FOR_FINE_TICKS = 4
_FINE_RATIO_TICKS = (0.25, 0.5, 0.7, 1, 1.4, 2, 3)


def draw_study(output_directory: Path, results: dict[str, Any]) -> None:
    """Writes one PNG file for each comparison, named by its position and name, such as `1-lorenz-32.png`.

    Args:
        output_directory: The existing directory that receives the figures.
        results: The dictionary that `conjax.study` returns and stores as `results.json`.
    """
    for position, table in enumerate(results["comparisons"], start=1):
        stem = re.sub(r"\W+", "-", table["name"].lower()).strip("-")
        file_name = f"{position}-{stem[:_MAX_FILE_STEM_LENGTH]}.png"
        save_figure(_plot_comparison(table), output_directory / file_name)


def _plot_comparison(table: dict[str, Any]) -> Figure:
    arms = table["arms"]
    metric_names = table["metrics"]
    has_rollout_errors = any(any(arm["rollout_error"]) for arm in arms)
    has_rollout_panel = has_rollout_errors and "rollout_50" in metric_names

    width = _ARM_LABEL_WIDTH + _METRIC_PANEL_WIDTH * len(metric_names)
    height = _TITLE_AND_AXIS_HEIGHT + _ARM_ROW_HEIGHT * len(arms)
    subfigure_count = 1
    if has_rollout_panel:
        height += _ROLLOUT_PANEL_HEIGHT
        subfigure_count += 1
    figure = Figure((width, height), layout="constrained")
    # Names are user-defined, so a "$" in one must not be parsed as mathematics.
    title = f"{table['name']}: each seed against the first arm, and the 95% interval"
    figure.suptitle(title, parse_math=False)
    subfigures = figure.subfigures(subfigure_count, 1, squeeze=False)[:, 0]

    metric_axes = subfigures[0].subplots(1, len(metric_names), sharey=True, squeeze=False)[0]
    for axes, metric_name in zip(metric_axes, metric_names, strict=True):
        _plot_paired_intervals(axes, arms, metric_name)
    arm_labels = [_format_arm_label(arm) for arm in arms]
    metric_axes[0].set_yticks(range(len(arms)), arm_labels, parse_math=False)
    metric_axes[0].set_ylim(len(arms) - 0.5, -0.5)  # The first arm is at the top.

    if has_rollout_panel:
        _plot_rollout_errors(subfigures[1].subplots(), arms)
    return figure


def _format_arm_label(arm: dict[str, Any]) -> str:
    rejected_count = sum(arm["rejected"].values())
    if rejected_count:
        return f"{arm['name']} ({rejected_count} rejected)"
    return arm["name"]


def _plot_paired_intervals(axes: Axes, arms: list[dict[str, Any]], metric_name: str) -> None:
    """Plots a row for each arm: every seed relative to the first arm, and the mean with its interval."""
    metric = METRICS[metric_name]
    reference_values = np.array(arms[0]["metrics"][metric_name]["values"], float)
    neutral_value = 0 if metric.signed else 1
    axes.axvline(neutral_value, color="0.6", linewidth=0.8)

    for row, arm in enumerate(arms):
        summary = arm["metrics"][metric_name]
        paired_values = metric.compare_values(np.array(summary["values"], float), reference_values)
        mean, lower_bound, upper_bound = np.array(summary["paired"], float)
        seed_positions = np.full(len(paired_values), row + _SEED_MARKER_OFFSET)
        color = f"C{row}"
        axes.plot(paired_values, seed_positions, ".", color=color, alpha=0.5, markersize=4)
        axes.plot([lower_bound, upper_bound], [row, row], color=color)
        axes.plot(mean, row, "o", color=color)

    axes.set_title(metric.label, fontsize=10)
    if metric.signed:
        axes.set(xlabel="difference", xscale="linear")
    else:
        axes.set(xlabel="ratio", xscale="log")
        _set_ratio_ticks(axes)
    axes.xaxis.set_minor_formatter(NullFormatter())


def _set_ratio_ticks(axes: Axes) -> None:
    lower_limit, upper_limit = axes.get_xlim()
    span = upper_limit / lower_limit
    if span >= _MAX_SPAN_FOR_COARSE_TICKS:
        return
    ticks = _COARSE_RATIO_TICKS if span > _MAX_SPAN_FOR_FINE_TICKS else _FINE_RATIO_TICKS
    axes.set_xticks([tick for tick in ticks if lower_limit <= tick <= upper_limit])
    axes.xaxis.set_major_formatter("{x:g}")


def _plot_rollout_errors(axes: Axes, arms: list[dict[str, Any]]) -> None:
    """Plots the geometric mean over seeds for each arm that has a rollout error on every seed."""
    for row, arm in enumerate(arms):
        if not all(arm["rollout_error"]):
            continue
        log_errors = np.log(np.array(arm["rollout_error"], float))
        mean_errors = np.exp(log_errors.mean(axis=0))
        steps = np.arange(1, len(mean_errors) + 1)
        line_style = "-" if row < _COLOR_COUNT else "--"
        axes.plot(steps, mean_errors, line_style, color=f"C{row}", label=arm["name"])

    axes.set(xlabel="steps rolled out by B", ylabel="rollout error (geometric mean)", yscale="log")
    axes.grid(alpha=0.3)
    legend = axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
