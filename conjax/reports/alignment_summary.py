"""Text summaries of alignments. Each `record` is the result of `Alignment.to_dict`."""

import cmath
import math
import textwrap
from collections import Counter
from typing import Any

import numpy as np

_LINE_WIDTH = 100
_MAX_LISTED_MULTIPLIER_COUNT = 8
# A multiplier has as many decimals as its standard error supports, within these limits.
_MIN_DECIMAL_COUNT = 2
_MAX_DECIMAL_COUNT = 5
# A smaller imaginary part is rounding error.
_MIN_IMAGINARY_PART = 1e-9
# A smaller fraction of the variance would print as 0.0%.
_MIN_REPORTED_FRACTION = 0.001


def summarize_alignment(record: dict[str, Any]) -> str:
    """Returns a headline with the verdict and the score, followed by indented notes."""
    interval = ""
    if record["interval"]:
        interval = " ({:.3f} to {:.3f})".format(*record["interval"])
    pairing = "paired" if record["paired"] else "unpaired"
    headline = f"{record['verdict']}: score {record['score']:.3f}{interval}, {record['map']} map, {pairing}"

    notes = [record["reason"], *_describe_map(record)]
    for system in (record["a"], record["b"]):
        notes.extend(f"{system['name']}: {note}." for note in _describe_system(system))
    wrapper = textwrap.TextWrapper(_LINE_WIDTH, initial_indent="  ", subsequent_indent="  ")
    return "\n".join([headline, *map(wrapper.fill, notes)])


def _describe_map(record: dict[str, Any]) -> list[str]:
    name_a = record["a"]["name"]
    name_b = record["b"]["name"]
    error_template = "error {error:.3f}, floor {floor:.3f}, null {null:.3f}"
    notes = [
        f"{name_a} -> {name_b}: {error_template.format(**record['a_to_b'])}",
        f"{name_b} -> {name_a}: {error_template.format(**record['b_to_a'])}",
    ]

    time_scale = record["time_scale"]
    if time_scale is not None:
        speed_change = 1 / time_scale - 1
        comparative = "faster" if speed_change > 0 else "slower"
        notes.append(
            f"Time scale {time_scale:.4f}: {name_b} runs {abs(speed_change):.2%} {comparative} than {name_a}."
        )
    if (record["a"]["dt"] is None) != (record["b"]["dt"] is None):
        notes.append("Only one system has a dt; the other is assumed to have the same.")

    losses = record["losses"]
    if losses and None not in losses.values():
        notes.append(
            f"Step functions: commuting loss {losses['commuting']:.2g}, "
            f"rollout loss {losses['rollout']:.2g}, "
            f"one-step residual {losses['step_residual']:.3f} of a step."
        )
    if record["map"] == "kernel":
        notes.append("No flow fits as well as a kernel map, whose inverse holds only near the data.")
    if record["ambiguous"]:
        notes.append(
            "Distinct maps fit about as well (a symmetry, or a shift along the orbit); see `alternatives`."
        )
    return notes


def _describe_system(system: dict[str, Any]) -> list[str]:
    notes = []
    if system["delays"] > 1:
        notes.append(f"delay-embedded in {system['delays']} coordinates, {system['delay_lag']} steps apart")
    state_dimension = system["channels"] * system["delays"]
    if system["kept"] < state_dimension:
        notes.append(
            f"reduced from {state_dimension} to {system['kept']} dimensions, which left out "
            f"{system['left_out']:.1%} of the variance"
        )
    if system["unscored"] >= _MIN_REPORTED_FRACTION:
        notes.append(f"{system['unscored']:.1%} of the variance, in weak directions, is not scored")

    # A conjugate pair is listed once.
    multipliers = [
        format_multiplier(complex(real, imaginary), standard_error)
        for real, imaginary, standard_error in system["multipliers"]
        if imaginary >= 0
    ]
    if len(multipliers) > _MAX_LISTED_MULTIPLIER_COUNT:
        multipliers[_MAX_LISTED_MULTIPLIER_COUNT:] = ["..."]
    if multipliers:
        notes.append(f"linear, with the eigenvalues {', '.join(multipliers)}")
    return notes


def format_multiplier(value: complex, standard_error: float) -> str:
    """Formats a multiplier to the precision of its standard error; a complex one as modulus and angle."""
    decimal_count = int(1 - math.log10(standard_error))
    decimal_count = min(max(decimal_count, _MIN_DECIMAL_COUNT), _MAX_DECIMAL_COUNT)
    number_format = f".{decimal_count}f"
    uncertainty = f"± {max(standard_error, 10**-decimal_count):{number_format}}"
    if abs(value.imag) < _MIN_IMAGINARY_PART:
        return f"{value.real:{number_format}} {uncertainty}"
    return f"{abs(value):{number_format}} at ±{abs(cmath.phase(value)):{number_format}} rad ({uncertainty})"


def summarize_pairs(records: list[dict[str, Any]]) -> str:
    """Returns one line for each pair, with its verdict, its score and its family of maps."""
    labels = [f"{record['a']['name']} vs {record['b']['name']}" for record in records]
    label_width = max(map(len, labels))
    lines = [
        f"{label:{label_width}}  {record['verdict']:12}  score {record['score']:.3f}  {record['map']}"
        for label, record in zip(labels, records, strict=True)
    ]
    return "\n".join(lines)


def summarize_population(names: list[str], scores: np.ndarray, verdicts: np.ndarray) -> str:
    """Returns one line for each system with its closest other, and the count of each verdict.

    Args:
        names: The names of n systems.
        scores: Shape (n, n).
        verdicts: Shape (n, n).
    """
    closest_indices = (scores + np.diag([np.inf] * len(names))).argmin(axis=1)
    name_width = max(map(len, names))
    lines = []
    for i, j in enumerate(closest_indices):
        pair_text = f"{names[i]:{name_width}}  is closest to  {names[j]:{name_width}}"
        lines.append(f"{pair_text}  {verdicts[i, j]:12}  score {scores[i, j]:.3f}")

    verdict_counts = Counter(verdicts[np.triu_indices(len(names), 1)])
    totals = ", ".join(f"{count:,} {verdict}" for verdict, count in verdict_counts.most_common())
    lines.append(f"{len(names)} systems, {verdict_counts.total():,} pairs: {totals}")
    return "\n".join(lines)
