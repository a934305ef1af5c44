"""Draws the figures of a run: the rollout error, the latent attractors, and the singular values of H."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from conjax.reports.figure_files import save_figure
from conjax.reports.run_table import ALIGNMENT_LABELS

# Width and height in inches.
_LINE_PLOT_SIZE = (6.5, 4.2)
_ATTRACTOR_PLOT_SIZE = (9, 4.2)
# More points than this overlap in a scatter plot, and only take longer to draw.
_MAX_SCATTER_POINTS = 4000


def draw_run(
    output_directory: Path,
    results: dict[str, Any],
    metrics_rows: list[dict[str, Any]],
    attractors: tuple[np.ndarray, ...] | None,
) -> None:
    """Writes `rollout_error.png`, `attractors.png` and `singular_values.png`.

    Args:
        output_directory: The existing directory that receives the figures.
        results: The results of the run. If they have no alignments, the rollout error is not drawn.
        metrics_rows: The rows of the run's `metrics.jsonl`.
        attractors: A's states z, their images H(z) and B's states w, each of shape (samples, latent).
            If None, neither the attractors nor the singular values are drawn.
    """
    if results["alignments"]:
        save_figure(_plot_rollout_error(results["alignments"]), output_directory / "rollout_error.png")
    if attractors is not None:
        save_figure(_plot_attractors(*attractors), output_directory / "attractors.png")
        save_figure(_plot_singular_values(metrics_rows), output_directory / "singular_values.png")


def _plot_rollout_error(alignments: dict[str, Any]) -> Figure:
    figure = Figure(_LINE_PLOT_SIZE, layout="constrained")
    axes = figure.subplots()
    has_finite_error = False
    for name, metrics in alignments.items():
        errors = np.array(metrics["rollout_error"], float)
        steps = np.arange(1, len(errors) + 1)
        axes.plot(steps, errors, label=ALIGNMENT_LABELS[name])
        if np.isfinite(errors).any():
            has_finite_error = True

    # A logarithmic axis needs at least one finite value, and a diverged run has none.
    if has_finite_error:
        axes.set_yscale("log")
    axes.set(
        xlabel="steps rolled out by B",
        ylabel="RMS error (standard deviations)",
        title="B's rollout, mapped to A and decoded",
    )
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def _plot_attractors(states_a: np.ndarray, mapped_states: np.ndarray, states_b: np.ndarray) -> Figure:
    """Plots A's states, before and after H, over B's states in B's two leading principal components."""
    mean_b = states_b.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(np.cov(states_b.T))
    principal_axes = eigenvectors[:, ::-1][:, :2]
    sample_indices = np.random.default_rng(0).permutation(len(states_b))[:_MAX_SCATTER_POINTS]

    def project_states(states: np.ndarray) -> np.ndarray:
        """Returns the coordinates of the sampled states, with shape (2, samples)."""
        return ((states[sample_indices] - mean_b) @ principal_axes).T

    panels = []
    # Without H, A's states can be projected onto B's axes only if the latent dimensions are equal.
    if states_a.shape == states_b.shape:
        panels.append(("Before H", "A's states, z", states_a))
    panels.append(("After H", "H(z)", mapped_states))

    figure = Figure(_ATTRACTOR_PLOT_SIZE, layout="constrained")
    panel_axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, label, states) in zip(panel_axes, panels, strict=True):
        axes.scatter(*project_states(states_b), s=12, alpha=0.35, linewidths=0, label="B's states, w")
        axes.scatter(*project_states(states), s=1.5, linewidths=0, label=label)
        axes.set(title=title, xlabel="B's principal direction 1", ylabel="B's principal direction 2")
        axes.legend(markerscale=3, loc="upper right")
    return figure


def _plot_singular_values(metrics_rows: list[dict[str, Any]]) -> Figure:
    steps = [row["step"] for row in metrics_rows]
    singular_values = np.array([row["guard/singular_values"] for row in metrics_rows], float)

    figure = Figure(_LINE_PLOT_SIZE, layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, singular_values, ".-", color="tab:blue", linewidth=0.7, markersize=1.5, alpha=0.7)
    axes.set(
        xlabel="training step",
        ylabel="singular value",
        yscale="log",
        title="Singular values of H's Jacobian",
    )
    axes.grid(alpha=0.3)
    return figure
