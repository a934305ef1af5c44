"""The figure of one alignment. `record` is `Alignment.to_dict()`, and `data` is `Alignment.figure_data`."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]

COLOR_COUNT = 10
"""The length of Matplotlib's default colour cycle."""

_FIGURE_SIZE = (9.5, 7.5)
_DOTS_PER_INCH = 110
_SOURCE_COLOR = "tab:orange"
_TARGET_COLOR = "tab:blue"
_ERROR_LABEL = "error (standard deviations)"
# More single trials than this would hide each other.
_MAX_UNLABELLED_TRIAL_COUNT = 30
# A smaller error is rounding, and would stretch the logarithmic axis.
_MIN_DRAWN_ERROR = 1e-9
# Singular values that span more than this ratio get a logarithmic axis.
_MAX_LINEAR_AXIS_RATIO = 20
# The axes zoom in on the multipliers, so the unit circle needs a fine grid.
_UNIT_CIRCLE_POINT_COUNT = 1441


def draw_alignment(
    record: dict[str, Any], data: dict[str, np.ndarray], path: PathLike | None = None
) -> "Figure":
    """Draws four panels: the mapped states, their residuals, the error by horizon, and a spectrum.

    Args:
        record: The numbers of the alignment.
        data: Its arrays.
        path: If given, the image file to write.

    Returns:
        The figure.
    """
    figure = create_figure(*_FIGURE_SIZE)
    (state_axes, residual_axes), (horizon_axes, spectrum_axes) = figure.subplots(2, 2)
    verdict = f"{record['verdict']} (score {record['score']:.3f}, {record['map']} map)"
    figure.suptitle(f"{record['a']['name']} → {record['b']['name']}: {verdict}", parse_math=False)

    y_label = "direction 2" if record["b"]["kept"] > 1 else "direction 1, a moment later"
    state_axes.set(title="Held-out states", xlabel="target's direction 1", ylabel=y_label)
    residual_axes.set(title="Where the residual lies", xlabel="target's direction 1", ylabel=y_label)
    if "target_trials" in data:
        _draw_trials(state_axes, data)
    else:
        _draw_states(state_axes, data)
    _draw_residuals(residual_axes, data)
    _draw_errors_by_horizon(horizon_axes, record, data)
    if record["a"]["multipliers"] and record["b"]["multipliers"]:
        _draw_multipliers(spectrum_axes, record)
    else:
        _draw_singular_values(spectrum_axes, record)

    save_figure(figure, path)
    return figure


def _draw_states(axes: "Axes", data: dict[str, np.ndarray]) -> None:
    style: dict[str, Any] = {"marker": "o", "linestyle": "", "markeredgewidth": 0}
    axes.plot(*data["target"].T, markersize=4, color=_TARGET_COLOR, alpha=0.4, label="target", **style)
    axes.plot(*data["image"].T, markersize=2, color=_SOURCE_COLOR, label="source, mapped", **style)
    for key, marker, label in (
        ("target_fixed_points", "s", "target's fixed points"),
        ("image_fixed_points", "D", "source's fixed points"),
    ):
        if key in data:
            axes.plot(*data[key].T, marker, color="black", fillstyle="none", label=label)
    axes.legend()


def _draw_trials(axes: "Axes", data: dict[str, np.ndarray]) -> None:
    """Draws the mean trajectory of each condition, or some single trials of a system without labels."""
    condition_names = data["conditions"]
    has_conditions = len(condition_names) > 0
    for prefix, label, line_style, color in (
        ("target", "target", "-", _TARGET_COLOR),
        ("image", "source, mapped", "--", _SOURCE_COLOR),
    ):
        trials = np.ma.masked_invalid(data[f"{prefix}_trials"])[..., :2]
        codes = data[f"{prefix}_conditions"]
        labelled_codes = np.unique(codes[codes >= 0])
        # An empty line puts the line style in the legend.
        axes.plot([], [], line_style, color="0.3" if has_conditions else color, label=label)

        if not len(labelled_codes):
            for trial in trials[:_MAX_UNLABELLED_TRIAL_COUNT]:
                axes.plot(*trial.T, line_style, color=color, alpha=0.5, linewidth=0.8)
        is_in_legend = prefix == "target" and len(condition_names) <= COLOR_COUNT
        for code in labelled_codes:
            mean_trial = trials[codes == code].mean(axis=0)
            name = condition_names[code] if is_in_legend else None
            axes.plot(*mean_trial.T, line_style, color=f"C{code % COLOR_COUNT}", label=name)

    axes.set_title("Trials by condition" if has_conditions else "Trials")
    legend = axes.legend(fontsize="small", ncols=5, loc="upper center", bbox_to_anchor=(0.5, -0.15))
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_residuals(axes: "Axes", data: dict[str, np.ndarray]) -> None:
    order = np.argsort(data["residual"])  # The largest residuals are drawn on top.
    x, y = data["image"][order].T
    markers = axes.scatter(x, y, c=data["residual"][order], s=8, vmin=0, linewidths=0)
    axes.figure.colorbar(markers, ax=axes, label=_ERROR_LABEL)


def _draw_errors_by_horizon(axes: "Axes", record: dict[str, Any], data: dict[str, np.ndarray]) -> None:
    curve_styles = (
        (f"{record['map']} map", _SOURCE_COLOR, "o-"),
        ("Procrustes", "tab:purple", "s-"),
        ("floor", "0.5", ".:"),
        ("null", "0.2", "^--"),
    )
    for errors, (label, color, line_format) in zip(data["errors"], curve_styles, strict=True):
        drawn_errors = np.where(errors > _MIN_DRAWN_ERROR, errors, np.nan)
        axes.semilogy(data["horizon"], drawn_errors, line_format, color=color, label=label)
    if record["tolerance"]:
        axes.axhline(record["tolerance"], color="tab:green", linewidth=0.8, label="tolerance")

    unit = "time" if record["a"]["dt"] else "steps"
    axes.set(title="Error by horizon", xlabel=f"horizon ({unit})", ylabel=_ERROR_LABEL)
    axes.set_xlim(left=0)
    axes.legend()


def _draw_multipliers(axes: "Axes", record: dict[str, Any]) -> None:
    for key, label, color, marker in (
        ("b", "target", _TARGET_COLOR, "o"),
        ("a", "source", _SOURCE_COLOR, "x"),
    ):
        real, imaginary, standard_errors = np.transpose(record[key]["multipliers"])
        half_widths = 2 * standard_errors
        axes.errorbar(
            real, imaginary, half_widths, half_widths, marker, color=color, fillstyle="none", label=label
        )
    axes.set(title="Eigenvalues", xlabel="real part", ylabel="imaginary part")

    # The limits are fixed before the unit circle is drawn, so that it does not widen them.
    axes.margins(0.15)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    angles = np.linspace(-np.pi, np.pi, _UNIT_CIRCLE_POINT_COUNT)
    axes.plot(np.cos(angles), np.sin(angles), color="0.6", linewidth=0.8, label="unit circle")
    axes.legend()


def _draw_singular_values(axes: "Axes", record: dict[str, Any]) -> None:
    values = record["singular_values"]
    axes.plot(np.arange(1, len(values) + 1), values, "o-", color=_SOURCE_COLOR)
    title = "Singular values of the linear part" if record["matrix"] is None else "Singular values"
    axes.set(title=title, xlabel="rank")
    axes.locator_params(axis="x", integer=True)

    largest = values[0]
    smallest = values[-1]
    if smallest > 0 and largest > _MAX_LINEAR_AXIS_RATIO * smallest:
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, 1.1 * largest or 1.0)


def create_figure(width: float, height: float) -> "Figure":
    """Creates a figure of the given size in inches, without pyplot's global state."""
    from matplotlib.figure import Figure  # Slow to import, and needed only for drawing.

    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: "Figure", path: PathLike | None) -> None:
    """Writes `figure` to `path`, unless that is None."""
    if path is not None:
        figure.savefig(path, dpi=_DOTS_PER_INCH)
