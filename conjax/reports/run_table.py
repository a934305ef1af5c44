"""Formats the results of a training run as plain text."""

from collections.abc import Sequence
from typing import Any

from conjax.reports.formatting import format_number, pad_columns

# The label in tables and figures for each key of `results["alignments"]`.
ALIGNMENT_LABELS = {
    "conjugacy": "conjugacy (trained jointly)",
    "procrustes": "Procrustes",
    "least_squares": "least squares",
    "mlp": "MLP",
}
# The label for each key of `results["forecast_error_by_step"]`. Other keys are printed as they are.
_FORECAST_LABELS = {"persistence": "repeating the last value"}
_TRANSFER_FORECAST_LABELS = _FORECAST_LABELS | {"conjugacy": "B taught by A", "independent": "B alone"}

# Column header -> key in the results.
_ALIGNMENT_COLUMNS = {
    "commutation": "commutation",
    "per step": "commutation_per_step",
    "pairing": "pairing",
    "inverse": "inverse_pairing",
}


def format_run(results: dict[str, Any]) -> str:
    """Formats the results of a run as the report that `conjax train` prints.

    Args:
        results: The dictionary that `conjax.train` returns and stores as `results.json`.

    Returns:
        Tables of the alignment errors, the forecast errors and the free-run statistics, followed by notes on
        the data and the map, and by the status. Sections for which the run has no results are omitted.
    """
    sections = []
    if results["alignments"]:
        sections.append(_format_alignment_table(results["alignments"]))
    sections.append(_format_forecast_table(results))
    if "long_run" in results:
        sections.append(_format_long_run_table(results["long_run"]))

    notes = _list_data_notes(results)
    if results.get("transfer"):
        notes += _list_transfer_notes(results)
    notes += _list_map_notes(results)
    notes.append(_format_status(results))
    sections.append("\n".join(notes))
    return "\n\n".join(sections)


def _format_alignment_table(alignments: dict[str, Any]) -> str:
    first_alignment = next(iter(alignments.values()))
    horizon = len(first_alignment["rollout_error"])
    rows = [["alignment", *_ALIGNMENT_COLUMNS, "rollout@1", f"rollout@{horizon}"]]
    for name, metrics in alignments.items():
        rollout_errors = metrics["rollout_error"]
        values = [metrics[key] for key in _ALIGNMENT_COLUMNS.values()]
        values += [rollout_errors[0], rollout_errors[-1]]
        rows.append([ALIGNMENT_LABELS[name], *map(format_number, values)])
    return _format_table(rows)


def _format_forecast_table(results: dict[str, Any]) -> str:
    if results.get("transfer"):
        model_names = "B"
        labels = _TRANSFER_FORECAST_LABELS
    else:
        model_names = "A, B"
        labels = _FORECAST_LABELS

    errors_by_variant = results["forecast_error_by_step"]
    horizon = len(errors_by_variant["persistence"])
    time_unit = results["valid_prediction_time_unit"]
    rows = [["models", f"valid {time_unit} ({model_names})", "forecast@1", f"forecast@{horizon}"]]
    for variant, errors in errors_by_variant.items():
        label = labels.get(variant, variant)
        valid_times = results["valid_prediction_time_by_model"].get(variant, {})
        valid_time_cell = ", ".join(map(format_number, valid_times.values()))
        rows.append([label, valid_time_cell, format_number(errors[0]), format_number(errors[-1])])
    return _format_table(rows)


def _format_long_run_table(long_run: dict[str, Any]) -> str:
    rows = [["free run", "state-space KL", "spectrum distance", "Lyapunov spectrum"]]
    for name, metrics in long_run.items():
        divergence = format_number(metrics["state_space_divergence"])
        spectrum_distance = format_number(metrics["power_spectrum_distance"])
        exponents = ", ".join(map(format_number, metrics.get("lyapunov_spectrum", [])))
        rows.append([name, divergence, spectrum_distance, exponents])
    return _format_table(rows)


def _format_table(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join("  ".join(row).rstrip() for row in pad_columns(rows))


def _list_data_notes(results: dict[str, Any]) -> list[str]:
    """Describes how recorded files were read and divided into sequences."""
    notes = []
    columns = results.get("columns", {})
    for field, column_roles in columns.items():
        if column_roles:
            notes.append(f"data.{field}: {column_roles}.")
    if columns:
        notes.append("Valid steps cannot exceed the held-out stretches, or report.forecast_steps.")
    if results.get("stride", 1) > 1:
        notes.append(f"One model step is {results['stride']} samples of the recording (data.stride).")
    if "length" in results:
        length = results["length"]
        notes.append(f"A training sequence is {length} steps (data.length, or what the trials allow).")
    return notes


def _list_transfer_notes(results: dict[str, Any]) -> list[str]:
    """Describes B's samples and the observation model that was fitted to them."""
    training_count = results["training_samples"]
    held_out_count = results["held_out_samples"]
    notes = [f"B has {training_count} samples to train on and {held_out_count} held out."]

    interval_ratio = results["rows_of_a_per_row"]
    if interval_ratio != 1:
        notes.append(f"A was resampled to B's clock: one of B's samples spans {interval_ratio:.4g} of A's.")

    transfer = results["transfer"]
    if "misfit" in transfer:
        sensor_type = "bent" if transfer["bent"] else "affine"
        noise = format_number(transfer["noise"])
        misfit = format_number(transfer["misfit"])
        notes.append(
            f"B's sensor is {sensor_type}, with noise of {noise} "
            f"and a misfit of {misfit} standard deviations."
        )
    return notes


def _list_map_notes(results: dict[str, Any]) -> list[str]:
    """Describes the accuracy and the conditioning of the trained map H."""
    notes = []
    r_squared = results.get("cross_prediction_r2")
    if r_squared:
        a_to_b = _format_r_squared(r_squared["a_to_b"])
        b_to_a = _format_r_squared(r_squared["b_to_a"])
        notes.append(f"Held-out R^2 through H: {a_to_b} for B from A, and {b_to_a} for A from B.")

    diagnostics = results["guard"]
    if diagnostics:
        condition_number = format_number(diagnostics["condition_number"])
        spread = format_number(diagnostics["spread"])
        notes.append(f"H: condition number {condition_number}, spread {spread} of B's.")
    return notes


def _format_r_squared(value: float | None) -> str:
    """Uses four decimals, to distinguish values near 1. A negative value can have any magnitude."""
    if value is None or value < 0:
        return format_number(value)
    return f"{value:.4f}"


def _format_status(results: dict[str, Any]) -> str:
    if results["status"] == "accepted":
        return "Status: accepted"
    return f"Status: rejected, {results['reason']}\nRemedy: {results['remedy']}."
