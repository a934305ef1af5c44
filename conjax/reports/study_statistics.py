"""The statistics of a study: means over seeds, and paired 95% intervals against each table's first arm."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from conjax.config.schema import Comparison

_UPPER_QUANTILE = 0.975  # The upper end of a two-sided 95% interval.

# Placeholders in `Metric.path` for the two keys that depend on the arm.
_ALIGNMENT = "{alignment}"
_VARIANT = "{variant}"

# A run also measures these between two trajectories of the true system, which gives their noise floor.
_METRICS_WITH_FLOOR = ("state_space_divergence", "power_spectrum_distance")


class Metric(NamedTuple):
    """A column of a study's table.

    Attributes:
        label: The column header.
        path: The keys and indices that lead to the value in the results of a run. "{alignment}" stands for
            the arm's alignment, and "{variant}" for its models: "conjugacy" or "independent".
        higher_is_better: Whether tuning maximizes the metric.
        signed: Whether the metric can be negative. If so, it is averaged arithmetically and arms are compared
            by difference. Other metrics span orders of magnitude, so they are averaged geometrically and
            arms are compared by ratio.
    """

    label: str
    path: tuple[str | int, ...]
    higher_is_better: bool = False
    signed: bool = False

    def compare_values(self, values: np.ndarray, reference_values: np.ndarray) -> np.ndarray:
        """Returns each seed's difference from the reference if the metric is signed, and else its ratio."""
        with np.errstate(all="ignore"):
            if self.signed:
                return values - reference_values
            return values / reference_values


METRICS = {
    "commutation": Metric("commutation", ("alignments", _ALIGNMENT, "commutation")),
    "pairing": Metric("pairing", ("alignments", _ALIGNMENT, "pairing")),
    "rollout_1": Metric("rollout error, 1 step", ("alignments", _ALIGNMENT, "rollout_error", 0)),
    "rollout_50": Metric("rollout error, 50 steps", ("alignments", _ALIGNMENT, "rollout_error", -1)),
    "valid_prediction_time": Metric(
        "valid prediction time", ("valid_prediction_time", _VARIANT), higher_is_better=True
    ),
    "valid_prediction_time_b": Metric(
        "B's valid prediction time", ("valid_prediction_time_by_model", _VARIANT, "b"), higher_is_better=True
    ),
    "forecast_error": Metric("forecast error, 50 steps", ("forecast_error", _VARIANT)),
    "state_space_divergence": Metric("state-space KL", ("long_run", _VARIANT, "state_space_divergence")),
    "power_spectrum_distance": Metric("spectrum distance", ("long_run", _VARIANT, "power_spectrum_distance")),
    "lyapunov_exponent": Metric(
        "largest Lyapunov exponent", ("long_run", _VARIANT, "lyapunov_spectrum", 0), signed=True
    ),
}


def read_metric(results: dict[str, Any], metric_name: str, alignment: str) -> float:
    """Looks up a metric in the results of a run.

    Args:
        results: The results of one run.
        metric_name: A key of `METRICS`.
        alignment: The alignment that the arm reports, such as "conjugacy" or "procrustes".

    Returns:
        The value, or NaN if the run diverged or did not measure the metric.
    """
    value: Any = results
    try:
        placeholders: dict[str | int, str] = {
            _ALIGNMENT: alignment,
            _VARIANT: _get_variant(results, alignment),
        }
        for key in METRICS[metric_name].path:
            value = value[placeholders.get(key, key)]
    except KeyError:
        return np.nan
    if value is None:
        return np.nan
    return value


def compute_mean_interval(values: Sequence[float] | np.ndarray, *, geometric: bool) -> list[float]:
    """Computes a mean and its 95% Student t interval, mean +- t(0.975, n - 1) * std / sqrt(n).

    Args:
        values: One value for each of n seeds. A non-finite value is not dropped: it makes the whole result
            non-finite.
        geometric: Whether to apply the formula to the logarithms of `values`, and exponentiate the result.

    Returns:
        The mean, the lower bound and the upper bound. The bounds are NaN for a single value.
    """
    with np.errstate(all="ignore"):
        samples = np.log(values) if geometric else np.asarray(values, float)
        half_width = np.nan
        if len(samples) > 1:
            half_width = stats.t.ppf(_UPPER_QUANTILE, len(samples) - 1) * stats.sem(samples)
        mean_and_bounds = samples.mean() + np.array([0, -half_width, half_width])
    if geometric:
        return list(np.exp(mean_and_bounds))
    return list(mean_and_bounds)


def summarize_comparison(comparison: Comparison, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Computes one table of a study from the results of its runs.

    Args:
        comparison: The definition of the table.
        rows: One dictionary for each arm, of which the first is the reference. Its "alignment" names the
            alignment to report, and its "runs" maps each run's directory to its results, in the order of
            the seeds. Other keys are copied to the summary.

    Returns:
        The entry of the study's `results["comparisons"]`, with the keys "name", "metrics", "arms" and
        "floor".
    """
    reference_row = rows[0]
    return {
        "name": comparison.name,
        "metrics": list(comparison.metrics),
        "arms": [_summarize_arm(row, reference_row, comparison.metrics) for row in rows],
        "floor": _compute_noise_floors(reference_row),
    }


def _summarize_arm(
    row: dict[str, Any], reference_row: dict[str, Any], metric_names: Sequence[str]
) -> dict[str, Any]:
    runs = list(row["runs"].values())
    alignment = row["alignment"]
    rollout_errors = []
    lyapunov_spectra = []
    training_gflop = []
    training_seconds = []
    for results in runs:
        variant = _get_variant(results, alignment)
        alignment_metrics = results["alignments"].get(alignment, {})
        long_run_metrics = results.get("long_run", {}).get(variant, {})
        rollout_errors.append(alignment_metrics.get("rollout_error"))
        lyapunov_spectra.append(long_run_metrics.get("lyapunov_spectrum"))
        training_gflop.append(results["training_gflop"][variant])
        training_seconds.append(results["training_seconds"][variant])

    model_parameter_count = sum(model["parameters"] for model in runs[0]["models"].values())
    return {
        **row,
        "runs": list(row["runs"]),
        "rejected": _count_rejections(runs),
        "metrics": {name: _summarize_metric(name, row, reference_row) for name in metric_names},
        "rollout_error": rollout_errors,
        "lyapunov_spectrum": lyapunov_spectra,
        "parameters": model_parameter_count + runs[0]["map_parameters"],
        "gflop": np.mean(training_gflop),
        "seconds": np.median(training_seconds),
    }


def _summarize_metric(metric_name: str, row: dict[str, Any], reference_row: dict[str, Any]) -> dict[str, Any]:
    metric = METRICS[metric_name]
    values = _read_seed_values(row, metric_name)
    reference_values = _read_seed_values(reference_row, metric_name)
    paired_values = metric.compare_values(values, reference_values)
    return {
        "values": values,
        "mean": compute_mean_interval(values, geometric=not metric.signed),
        "paired": compute_mean_interval(paired_values, geometric=not metric.signed),
    }


def _read_seed_values(row: dict[str, Any], metric_name: str) -> np.ndarray:
    return np.array([read_metric(results, metric_name, row["alignment"]) for results in row["runs"].values()])


def _count_rejections(runs: Sequence[dict[str, Any]]) -> dict[str, int]:
    """Counts the rejected runs by category, which is the text before the colon in the reason."""
    counts = Counter[str]()
    for results in runs:
        if results["status"] != "accepted":
            category, _, _ = results["reason"].partition(":")
            counts[category] += 1
    return dict(sorted(counts.items()))


def _compute_noise_floors(row: dict[str, Any]) -> dict[str, float]:
    """Averages each noise floor over the seeds. The result is empty if the runs have no free run."""
    seed_floors = [results["long_run"]["floor"] for results in row["runs"].values() if "long_run" in results]
    if not seed_floors:
        return {}
    mean_floors = {}
    for metric_name in _METRICS_WITH_FLOOR:
        values = [floors[metric_name] for floors in seed_floors]
        mean_floors[metric_name] = compute_mean_interval(values, geometric=True)[0]
    return mean_floors


def _get_variant(results: dict[str, Any], alignment: str) -> str:
    """Returns the key of the models that `alignment` applies to. Only a joint run has guard diagnostics."""
    if alignment == "conjugacy" and results["guard"]:
        return "conjugacy"
    return "independent"
