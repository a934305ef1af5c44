"""`align`, and the conversion of a comparison's results to the user's units."""

from typing import Any

import numpy as np

from conjax.alignment.comparison import ComparisonResult, compare_recordings
from conjax.alignment.correspondence.map_families import fit_transform
from conjax.alignment.figure_data import compute_figure_data
from conjax.alignment.options import AlignmentOptions, validate_options
from conjax.alignment.preparation import SystemPreparer
from conjax.alignment.preprocessing.prepared_system import PreparedSystem
from conjax.alignment.preprocessing.validation import check_compatibility, validate_recording
from conjax.alignment.result import Alignment, FittedMap, SystemSummary
from conjax.blas import limit_blas_threads

# Each alternative costs another fit of the map.
_MAX_ALTERNATIVE_COUNT = 3


def align(
    a: Any,
    b: Any,
    *,
    paired: bool = False,
    map: str = "auto",
    fit_time_scale: bool = False,
    rank: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Alignment:
    """Searches for a conjugacy between two recorded systems, and decides whether one exists.

    A conjugacy is an invertible map h with `h(F(x)) = G(h(x))`, where F and G advance the states of `a` and
    of `b` by the same duration.

    Args:
        a: The source system: an array of shape (time,), (time, channels) or (trials, time, channels), a list
            of trials of different lengths, or a `Recording`.
        b: The target system, in any of those forms.
        paired: Whether row t of `a` and row t of `b` are simultaneous.
        map: The family of maps: "orthogonal", "affine" or "flow". "auto" selects the simplest that fits.
        fit_time_scale: Whether one system may be a faster copy of the other.
        rank: The number of leading directions of each system to compare. By default, all that hold signal.
        tolerance: The largest score that counts as conjugate, in standard deviations; 0.05 by default.
        seed: Seeds every random choice. The same seed gives the same result.

    Returns:
        The best map that was found, with its score and the verdict.

    Raises:
        ValueError: If the data is empty, constant, channels-first or too large, or the options conflict.
    """
    options = validate_options(
        paired=paired,
        map_family=map,
        fit_time_scale=fit_time_scale,
        rank=rank,
        tolerance=tolerance,
        seed=seed,
    )
    recording_a = validate_recording(a, "a")
    recording_b = validate_recording(b, "b")
    check_compatibility(
        recording_a, recording_b, paired=options.paired, fit_time_scale=options.fit_time_scale
    )
    with limit_blas_threads(load_scipy=False):
        preparer_a = SystemPreparer(recording_a, options)
        preparer_b = SystemPreparer(recording_b, options)
        return build_alignment(compare_recordings(preparer_a, preparer_b, options), options)


def build_alignment(comparison: ComparisonResult, options: AlignmentOptions) -> Alignment:
    """Converts a comparison to the public result, which holds no reference to the prepared systems."""
    candidate = comparison.candidate
    decision = comparison.decision
    pair = candidate.pair
    summary_a = _summarize_system(pair.a)
    summary_b = _summarize_system(pair.b)
    transform = pair.convert_to_user_units(candidate.score.transform)

    alternatives = []
    lower_bound, _ = decision.interval
    if lower_bound < options.tolerance:
        for correspondences in candidate.correspondences[1 : 1 + _MAX_ALTERNATIVE_COUNT]:
            alternative = pair.convert_to_user_units(fit_transform(pair, candidate.family, correspondences))
            alternatives.append(FittedMap(summary_a, summary_b, candidate.family, alternative))

    a_to_b, b_to_a = candidate.score.directions
    return Alignment(
        a=summary_a,
        b=summary_b,
        map=candidate.family,
        transform=transform,
        verdict=decision.verdict,
        reason=decision.reason,
        score=decision.score,
        interval=decision.interval,
        tolerance=options.tolerance,
        witness=decision.witness,
        checks=decision.checks,
        matched=candidate.method.name,
        alternatives=tuple(alternatives),
        ambiguous=bool(alternatives),
        time_scale=float(pair.time_scale) if options.fit_time_scale else None,
        control_score=comparison.evidence.control_score,
        losses=None if comparison.step_losses is None else comparison.step_losses._asdict(),
        a_to_b=a_to_b,
        b_to_a=b_to_a,
        figure_data=compute_figure_data(candidate, transform),
    )


def _summarize_system(system: PreparedSystem) -> SystemSummary:
    multipliers = []
    if system.linear_model is not None:
        values, standard_errors = system.linear_model.multipliers
        multipliers = np.column_stack([values.real, values.imag, standard_errors]).tolist()
    return SystemSummary(
        name=system.name,
        samples=system.sample_count,
        channels=system.channel_count,
        dt=system.dt,
        delays=system.delays.coordinate_count,
        delay_lag=system.delays.lag,
        kept=system.dimension,
        left_out=system.reduction.discarded_variance_fraction,
        multipliers=multipliers,
    )
