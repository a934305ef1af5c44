"""Multipliers: the eigenvalues of a linear system, or of a nonlinear one at a fixed point."""

import itertools

import numpy as np

from conjax.alignment.dynamics.linear_model import LinearModel, Multipliers
from conjax.alignment.invariants.base import Invariant, InvariantMismatch, InvariantRole, format_mismatch
from conjax.alignment.numerics.arrays import TINY
from conjax.alignment.preprocessing.prepared_system import PreparedSystem
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.reports.alignment_summary import format_multiplier

# An effect below this fraction of the tolerance is not reported.
_MIN_EFFECT_IN_TOLERANCES = 0.2
# The allowance for a hidden nonlinearity widens a standard error by at most this factor.
_MAX_STANDARD_ERROR_FACTOR = 10
# The number of geometrically spaced times at which two modes are compared.
_TIME_COUNT = 100
# Harmonics are products of up to this many factors, among this many shared multipliers.
_MAX_HARMONIC_ORDER = 5
_MAX_SHARED_MODE_COUNT = 6
# A multiplier is a harmonic if it is within twice its margin of such a product, within these limits.
_MIN_HARMONIC_DISTANCE = 1e-4
_MAX_HARMONIC_DISTANCE = 2e-3


class LinearMultiplierInvariant(Invariant):
    """The eigenvalues of two linear systems."""

    role = InvariantRole.OVERRIDES_FIT

    def compare_systems(self, pair: SystemPair) -> InvariantMismatch | None:
        model_a = pair.a.linear_model
        if model_a is None:
            return None
        model_b = pair.b.linear_model
        if model_b is None:
            return None

        thresholds = pair.thresholds
        is_embedded = max(pair.a.embedding_span, pair.b.embedding_span) > 1
        may_lack_modes = is_embedded and model_a.rank != model_b.rank
        mismatch = compare_multipliers(
            pair,
            _widen_standard_errors(pair.a, model_a),
            _widen_standard_errors(pair.b, model_b),
            quantity="the multiplier",
            standard_error_count=thresholds.standard_error_count,
            effect_margin=thresholds.unmodeled_mode_margin if may_lack_modes else 0.0,
        )
        if mismatch.effect_size > _MIN_EFFECT_IN_TOLERANCES * thresholds.default_tolerance:
            return mismatch
        return None


def _widen_standard_errors(system: PreparedSystem, model: LinearModel) -> Multipliers:
    """Allows for the bias from a nonlinearity that the noise hides."""
    values, standard_errors = model.multipliers
    decay_rates = abs(1 - abs(values))
    biases = system.thresholds.nonlinearity_bias_factor * system.noise_fraction**0.5 * decay_rates
    return Multipliers(values, np.clip(biases, standard_errors, _MAX_STANDARD_ERROR_FACTOR * standard_errors))


def compare_multipliers(
    pair: SystemPair,
    multipliers_a: Multipliers,
    multipliers_b: Multipliers,
    *,
    quantity: str,
    standard_error_count: float,
    effect_margin: float = 0.0,
) -> InvariantMismatch:
    """Matches the modes of two systems, and finds the pair that diverges most within a typical segment.

    A mode that only one system shows is ignored, because the other recording may never have excited it.

    Args:
        pair: The two systems.
        multipliers_a: The multipliers of `pair.a`, for one of its time steps.
        multipliers_b: The multipliers of `pair.b`, for one of its time steps.
        quantity: The name of the multipliers in the description.
        standard_error_count: Matched multipliers are first moved this many standard errors closer together.
        effect_margin: Subtracted from each effect size.

    Returns:
        That pair of modes. Its effect size is the largest `|a^t - b^t|` over time, and may be zero.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import, and most comparisons do not need it.

    # Both are converted to the coarser time step: a power of a multiplier is unique, and a root is not.
    power_a = max(1 / pair.steps_ratio, 1)
    power_b = max(pair.steps_ratio, 1)
    values_a = multipliers_a.values**power_a
    values_b = multipliers_b.values**power_b
    indices_a, indices_b = linear_sum_assignment(np.sqrt(abs(values_a[:, None] - values_b)))
    values_a = values_a[indices_a]
    values_b = values_b[indices_b]
    errors_a = power_a * multipliers_a.standard_errors[indices_a]
    errors_b = power_b * multipliers_b.standard_errors[indices_b]
    margins = standard_error_count * np.hypot(errors_a, errors_b)

    step_count = max(1, min(pair.a.typical_length / power_a, pair.b.typical_length / power_b))
    effect_sizes = _compute_divergences(values_a, values_b, margins, step_count) - effect_margin

    # A nonlinear sensor adds products of the true multipliers, such as the harmonics of a cycle. That takes
    # more modes than the two of one oscillation.
    if max(len(multipliers_a.values), len(multipliers_b.values)) > 2:
        is_shared = effect_sizes + effect_margin < pair.thresholds.default_tolerance
        harmonics = _compute_harmonics(values_a[is_shared & (abs(values_a - 1) > margins)])
        max_distances = np.clip(2 * margins[:, None], _MIN_HARMONIC_DISTANCE, _MAX_HARMONIC_DISTANCE)
        for values in (values_a, values_b):
            is_harmonic = (abs(values[:, None] - harmonics) < max_distances).any(axis=1)
            effect_sizes[is_harmonic] = 0

    worst = int(np.argmax(effect_sizes))
    text_a = format_multiplier(values_a[worst], errors_a[worst])
    text_b = format_multiplier(values_b[worst], errors_b[worst])
    rate_a = np.log(abs(values_a[worst]) + TINY)
    rate_b = np.log(abs(values_b[worst]) + TINY)
    description = format_mismatch(pair, quantity, text_a, text_b)
    description += f" (growth rates of {rate_a:+.2g} and {rate_b:+.2g} a step)"
    return InvariantMismatch(description, max(0.0, float(effect_sizes[worst])))


def _compute_divergences(
    values_a: np.ndarray, values_b: np.ndarray, margins: np.ndarray, step_count: float
) -> np.ndarray:
    """Returns the largest distance, up to 1, between the responses of matched modes over time."""
    differences = values_b - values_a
    closest_b = values_a + differences * np.maximum(1 - margins / (abs(differences) + TINY), 0)
    # Growing modes are measured relative to the faster one.
    scales = np.maximum(np.maximum(abs(values_a), abs(closest_b)), 1)
    times = np.geomspace(1, step_count, _TIME_COUNT).round()[:, None]
    distances = abs((values_a / scales) ** times - (closest_b / scales) ** times)
    return np.minimum(distances.max(axis=0), 1)


def _compute_harmonics(values: np.ndarray) -> np.ndarray:
    products = []
    for order in range(2, _MAX_HARMONIC_ORDER + 1):
        for factors in itertools.combinations_with_replacement(values[:_MAX_SHARED_MODE_COUNT], order):
            products.append(np.prod(factors))
    return np.array(products)
