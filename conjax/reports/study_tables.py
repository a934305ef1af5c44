"""Formats the results of a study as Markdown tables."""

import re
from typing import Any

from conjax.reports.formatting import format_number, pad_columns
from conjax.reports.study_statistics import METRICS

_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"([\\`*_<>\[\]|&])")
# A larger ratio is shorter with an exponent than with thousands separators.
_MAX_INTEGER_RATIO = 1e7


def format_study(results: dict[str, Any]) -> str:
    """Formats the results of a study as Markdown, with padded columns so that it is legible in a terminal.

    Args:
        results: The dictionary that `conjax.study` returns and stores as `results.json`.

    Returns:
        For each comparison, a heading, a legend, the table, and the settings that tuning selected.
    """
    paragraphs = []
    for table in results["comparisons"]:
        arms = table["arms"]
        seed_count = len(arms[0]["runs"])
        paragraphs.append(f"### {_escape_markdown(table['name'])}")
        paragraphs.append(
            f"{seed_count} seeds. In brackets: paired with the first arm, and the 95% interval."
        )
        paragraphs.append(_format_table(table))

        tuned_arms = [arm for arm in arms if arm["tuning"]]
        if tuned_arms:
            paragraphs.append("Chosen on the tuning seeds:")
            paragraphs.append("\n".join(map(_format_tuned_settings, tuned_arms)))
    return "\n\n".join(paragraphs)


def _format_table(table: dict[str, Any]) -> str:
    metric_names = table["metrics"]
    metric_labels = [METRICS[name].label for name in metric_names]
    rows = [["arm", *metric_labels, "rejected", "GFLOP", "seconds"]]
    for index, arm in enumerate(table["arms"]):
        rows.append(_format_arm_row(arm, metric_names, is_reference=index == 0))

    floors = table["floor"]
    floor_cells = [format_number(floors[name]) if name in floors else "" for name in metric_names]
    if any(floor_cells):
        rows.append(["truth against truth", *floor_cells, "", "", ""])

    header, *body = pad_columns(rows)
    separator = ["-" * len(cell) for cell in header]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, separator, *body])


def _format_arm_row(arm: dict[str, Any], metric_names: list[str], is_reference: bool) -> list[str]:
    cells = [_escape_markdown(arm["name"])]
    for name in metric_names:
        cells.append(_format_metric_cell(arm["metrics"][name], METRICS[name].signed, is_reference))

    rejections = [f"{count} {category}" for category, count in arm["rejected"].items()]
    cells.append(", ".join(rejections) or "0")
    cells.append(f"{arm['gflop']:.0f}")
    cells.append(f"{arm['seconds']:.0f}")
    return cells


def _format_metric_cell(summary: dict[str, Any], signed: bool, is_reference: bool) -> str:
    """Formats an arm's mean, followed by its paired ratio or difference: "0.2 (2.00x, 1.50 to 2.67)"."""
    non_finite_count = summary["values"].count(None)
    if non_finite_count:
        return f"not finite in {non_finite_count}"

    mean = format_number(summary["mean"][0])
    paired_mean, lower_bound, upper_bound = summary["paired"]
    if is_reference or paired_mean is None:
        return mean

    if signed:
        format_paired_value = _format_difference
        suffix = ""
    else:
        format_paired_value = _format_ratio
        suffix = "x"
    comparison = format_paired_value(paired_mean) + suffix
    if lower_bound is not None and upper_bound is not None:
        comparison += f", {format_paired_value(lower_bound)} to {format_paired_value(upper_bound)}"
    return f"{mean} ({comparison})"


def _format_difference(value: float) -> str:
    return f"{value:+.2f}"


def _format_ratio(value: float) -> str:
    """Uses two decimals within a factor of 10 of one, and two significant digits elsewhere."""
    if 0.1 <= value < 10:
        return f"{value:.2f}"
    rounded = f"{value:.2g}"
    if 10 <= value < _MAX_INTEGER_RATIO:
        return f"{float(rounded):,.0f}"
    return rounded


def _format_tuned_settings(arm: dict[str, Any]) -> str:
    assignments = []
    for field, value in arm["tuning"]["chosen"].items():
        if isinstance(value, float):
            value = float(f"{value:.12g}")  # Removes rounding error, as in 0.30000000000000004.
        assignments.append(f"`{field}={value}`")
    return f"- {_escape_markdown(arm['name'])}: {', '.join(assignments)}"


def _escape_markdown(name: str) -> str:
    """Puts a user-defined name on one line, and escapes the characters that Markdown would interpret."""
    single_line = " ".join(name.split())
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\1", single_line)
