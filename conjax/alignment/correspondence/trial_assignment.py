"""Assigns the trials of one system to those of the other, with or without labels.

Each trial is one point. A soft assignment (Sinkhorn's algorithm; Cuturi 2013) alternates with Procrustes,
from many starts. A plan is such an assignment: an (a_trials, b_trials) matrix of weights that sum to one.
"""

from dataclasses import replace

import numpy as np

from conjax.alignment.correspondence.trial_grid import TrialGrid, build_trial_grid, compute_trial_costs
from conjax.alignment.numerics.affine_fitting import fit_affine
from conjax.alignment.numerics.arrays import flatten_to_rows, orthogonalize_matrices
from conjax.alignment.numerics.correspondences import Correspondences, filter_near_best
from conjax.alignment.preprocessing.signal_subspace import DEFAULT_POPULATION_RANK
from conjax.alignment.scoring.system_pair import SystemPair

# Fewer unlabelled trials than this can be matched by chance.
_MIN_TRIAL_COUNT = 6
# The annealing schedule. After each of the pruning steps, the worse half of the starts is dropped.
_START_COUNT = 160
_TEMPERATURES = np.geomspace(0.15, 0.04, 24).tolist()
_PRUNING_STEPS = (6, 12)
_RANKING_TEMPERATURE = 0.08
_SINKHORN_ITERATION_COUNT = 6
# The cost that is added between trials with different labels.
_LABEL_MISMATCH_COST = np.float32(1.0)
# Keep the scalings and the entropy finite in float32.
_MIN_KERNEL_VALUE = np.float32(1e-12)
_MIN_PLAN_WEIGHT = 1e-30
# Two plans are distinct if their partners are further apart than this squared distance.
_MIN_DISTINCT_SQUARED_DISTANCE = 0.3
_MAX_REFINED_PLAN_COUNT = 4
# A plan with an effective count of n partners for each trial contributes n / 2 of them, up to this limit.
_PARTNER_FRACTION = 0.5
_MAX_PARTNER_COUNT = 8
# The refinement with affine maps, whose temperature is proportional to the squared error.
_REFINEMENT_STEP_COUNT = 8
_TEMPERATURE_PER_SQUARED_ERROR = 0.08
_MIN_TEMPERATURE = 1e-4
# Above this error the data is so noisy that the ranking by free energy is more reliable than by error.
_MAX_RELIABLE_ERROR = 0.3
# Alternatives may have this multiple of the lowest error.
_MAX_ALTERNATIVE_ERROR_RATIO = 1.1


def match_trials(pair: SystemPair) -> list[Correspondences]:
    """Finds which trials of two autonomous systems correspond, if their trials start at an event.

    Args:
        pair: The two systems.

    Returns:
        The best matching, followed by distinct ones that are nearly as good. The list is empty if there are
        too few trials and no shared labels.
    """
    grid = build_trial_grid(pair)
    if min(len(grid.a.states), len(grid.b.states)) < _MIN_TRIAL_COUNT and not grid.has_shared_labels:
        return []

    coarse_matches = _search_rotations(grid, np.random.default_rng(pair.seed))
    matches = [_refine_with_affine_maps(grid, match) for match in coarse_matches]
    if min(match.error for match in matches) > _MAX_RELIABLE_ERROR:
        matches = [
            replace(match, error=coarse_match.error)
            for match, coarse_match in zip(matches, coarse_matches, strict=True)
        ]
    return filter_near_best(matches, _MAX_ALTERNATIVE_ERROR_RATIO)


def _search_rotations(grid: TrialGrid, rng: np.random.Generator) -> list[Correspondences]:
    """Anneals many rotations of the leading coordinates at once, and returns the best distinct results."""
    dimension = min(DEFAULT_POPULATION_RANK, grid.a.states.shape[2], grid.b.states.shape[2])
    x = _normalize_trials(grid.a.states[..., :dimension])
    y = _normalize_trials(grid.b.states[..., :dimension])

    rotations = _fit_rotations(_sample_initial_plans(grid, rng), x, y)
    for step, temperature in enumerate(_TEMPERATURES):
        plans, costs = _assign_trials(grid, x @ rotations.mT[:, None], y, temperature)
        rotations = _fit_rotations(plans, x, y)
        if step in _PRUNING_STEPS:
            rotations = rotations[np.argsort(costs)[: len(rotations) // 2]]

    # Plans are ranked by free energy. Under noise, a wrong rotation can pair trials as closely as the right
    # one, but in fewer ways.
    plans, costs = _assign_trials(grid, x @ rotations.mT[:, None], y, _RANKING_TEMPERATURE)
    negative_entropies = (plans * np.log(plans * plans[0].size + _MIN_PLAN_WEIGHT)).sum(axis=(1, 2))
    free_energies = costs + _RANKING_TEMPERATURE * negative_entropies

    mean_partners = len(x) * plans @ np.nan_to_num(y).reshape(len(y), -1)
    selected: list[int] = []
    for index in np.argsort(free_energies):
        distances = [np.square(mean_partners[index] - mean_partners[other]).mean() for other in selected]
        if all(distance > _MIN_DISTINCT_SQUARED_DISTANCE / dimension for distance in distances):
            selected.append(index)
        if len(selected) == _MAX_REFINED_PLAN_COUNT:
            break
    return [_build_correspondences(grid, plans[index], free_energies[index]) for index in selected]


def _normalize_trials(trials: np.ndarray) -> np.ndarray:
    """Scales (trials, time points, dim) states to a mean squared norm of one, in float32."""
    return (trials / np.sqrt(trials.shape[2] * np.nanmean(trials**2))).astype(np.float32)


def _sample_initial_plans(grid: TrialGrid, rng: np.random.Generator) -> np.ndarray:
    """Each plan guesses one pair of trials. Every second one also has the pairs that the labels give."""
    count_a, count_b = grid.label_agreement.shape
    guessed_a = rng.integers(count_a, size=_START_COUNT)
    guessed_b = rng.integers(count_b, size=_START_COUNT)
    plans = np.zeros((_START_COUNT, count_a, count_b), np.float32)
    plans[np.arange(_START_COUNT), guessed_a, guessed_b] = 1

    has_equal_label = grid.label_agreement > 0
    group_sizes = np.maximum(has_equal_label.sum(axis=0), has_equal_label.sum(axis=1)[:, None])
    plans[::2] += has_equal_label / np.maximum(group_sizes, 1)
    return plans


def _fit_rotations(plans: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Solves the weighted Procrustes problem of each plan."""
    partners = plans @ np.nan_to_num(y).reshape(len(y), -1)
    cross_covariances = partners.reshape(len(plans), -1, y.shape[2]).mT @ flatten_to_rows(np.nan_to_num(x))
    return orthogonalize_matrices(cross_covariances)


def _assign_trials(
    grid: TrialGrid, images: np.ndarray, targets: np.ndarray, temperature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a plan and its mean cost for each set of images; see `compute_trial_costs` for the shapes."""
    costs = compute_trial_costs(images, targets)
    penalized_costs = costs + _LABEL_MISMATCH_COST * (grid.label_agreement < 0)
    relative_gains = penalized_costs.min(axis=2, keepdims=True) - penalized_costs
    kernel = np.exp(relative_gains / temperature) + _MIN_KERNEL_VALUE

    column_scalings = np.ones((len(kernel), len(targets), 1), kernel.dtype)
    for _ in range(_SINKHORN_ITERATION_COUNT):
        row_scalings = 1 / (kernel @ column_scalings)
        column_scalings = 1 / (kernel.mT @ row_scalings)
    plans = kernel * row_scalings * column_scalings.mT / len(targets)

    mean_costs = (plans * penalized_costs).sum(axis=(1, 2))
    if grid.has_shared_labels:
        # A few labels must outweigh many unlabelled trials, which fit an approximate symmetry equally well.
        mean_costs = mean_costs + costs[:, grid.label_agreement > 0].mean(axis=1) / 2
    return plans, mean_costs


def _build_correspondences(grid: TrialGrid, plan: np.ndarray, cost: float) -> Correspondences:
    """Pairs each trial with its most probable partners, at the time points that both have."""
    count_a, count_b = plan.shape
    partner_count = _PARTNER_FRACTION / (count_b * np.square(plan).sum())
    partner_count = int(np.clip(partner_count, 1, _MAX_PARTNER_COUNT))
    partners_in_a = np.argsort(-plan, axis=0)[:partner_count]
    partners_in_b = np.argsort(-plan, axis=1)[:, :partner_count].T

    indices_a = np.concatenate([partners_in_a.ravel(), np.tile(np.arange(count_a), len(partners_in_b))])
    indices_b = np.concatenate([np.tile(np.arange(count_b), len(partners_in_a)), partners_in_b.ravel()])
    x = grid.a.states[indices_a]
    y = grid.b.states[indices_b]
    is_complete = np.isfinite(x[..., 0] + y[..., 0])
    order = np.random.default_rng(0).permutation(is_complete.sum())
    error = float(np.sqrt(max(cost, 0)))
    return Correspondences(x[is_complete][order, None], y[is_complete][order, None], error)


def _refine_with_affine_maps(grid: TrialGrid, correspondences: Correspondences) -> Correspondences:
    """Continues with affine maps in place of rotations, at a temperature that falls with the error."""
    for _ in range(_REFINEMENT_STEP_COUNT):
        images = fit_affine(correspondences.a, correspondences.b)(grid.a.states)
        temperature = _TEMPERATURE_PER_SQUARED_ERROR * correspondences.error**2
        temperature = np.clip(temperature, _MIN_TEMPERATURE, _TEMPERATURES[-1])
        plans, costs = _assign_trials(grid, images[None], grid.b.states, temperature)
        correspondences = _build_correspondences(grid, plans[0], costs[0])
    return correspondences
