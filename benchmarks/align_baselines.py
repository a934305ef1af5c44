"""DSA, InputDSA and Procrustes analysis as distances between recordings, each with a grid of settings."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from conjax import Recording
from conjax.regression import procrustes

# Takes two arrays or recordings, and returns a number that is small if they are similar.
Distance = Callable[[Any, Any], float]

_PROCRUSTES_COMPONENT_COUNT = 3
# Iterative closest points runs from every combination of axis signs, so each run uses subsamples.
_ICP_REFERENCE_COUNT = 2000
_ICP_QUERY_COUNT = 200
_ICP_ITERATION_COUNT = 12


def project_principal_components(states: np.ndarray, component_count: int, *, whiten: bool) -> np.ndarray:
    """Projects states onto their leading principal components, scaled to unit total variance.

    Args:
        states: Shape (..., channels).
        component_count: The number of components, at most the number of channels.
        whiten: Whether to give every component the same variance.

    Returns:
        The centered components, with shape (..., component_count).
    """
    rows = states.reshape(-1, states.shape[-1])
    eigenvalues, eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))
    variances = eigenvalues[::-1][:component_count]
    axes = eigenvectors[:, ::-1][:, :component_count]
    scale = np.sqrt(variances * component_count) if whiten else np.sqrt(variances.sum())
    return (states - rows.mean(axis=0)) @ axes / scale


def generate_dsa_settings() -> Iterator[tuple[str, Distance]]:
    """Yields a label and a distance for each setting of DSA (Ostrow et al. 2023), which ignores inputs."""
    settings = [(component_count, 1, component_count, "wasserstein") for component_count in (2, 3, 8)]
    # The angular score runs an optimizer for every pair, so it gets a single setting.
    settings.append((3, 10, 6, "angular"))
    settings += itertools.product((3, 8), (4, 10, 30), (6, 12), ["wasserstein"])
    for component_count, delay_count, rank, score_method in settings:
        label = f"{component_count} components, n_delays={delay_count}, rank={rank}, {score_method}"
        yield label, partial(_compute_dsa_distance, component_count, delay_count, rank, score_method)


def generate_input_dsa_settings() -> Iterator[tuple[str, Distance]]:
    """Yields a label and a distance for each setting of InputDSA, which needs recordings with inputs."""
    settings = itertools.product((2, 6), (2, 8), (2, 8), (False, True))
    for component_count, delay_count, rank, use_subspace in settings:
        label = f"{component_count} components, n_delays={delay_count}, rank={rank}, subspace={use_subspace}"
        yield label, partial(_compute_input_dsa_distance, component_count, delay_count, rank, use_subspace)


def generate_procrustes_settings() -> Iterator[tuple[str, Distance]]:
    """Yields a label and a distance for each setting of Procrustes analysis.

    Rows are paired by their index, as is common practice, or by iterative closest points.
    """
    for whiten in (False, True):
        yield f"whiten={whiten}, rows in order", partial(_compute_paired_row_distance, whiten)
        yield f"whiten={whiten}, nearest points", partial(_compute_closest_point_distance, whiten)


# The two DSA methods need the `benchmark` extra.
BASELINES = {
    "dsa": generate_dsa_settings,
    "inputdsa": generate_input_dsa_settings,
    "procrustes": generate_procrustes_settings,
}


def _stack_trials(data: Any) -> np.ndarray:
    """Returns one array. The baselines need trials of equal length, so all are truncated to the shortest."""
    states = data.states if isinstance(data, Recording) else data
    if isinstance(states, list):
        min_length = min(map(len, states))
        states = [trial[:min_length] for trial in states]
    states = np.array(states, float)
    if states.ndim == 1:
        return states[:, None]
    return states


def _reduce_pair(a: Any, b: Any, max_component_count: int, *, whiten: bool) -> tuple[np.ndarray, np.ndarray]:
    """Reduces both systems to the same few components, so that extra noisy channels harm no baseline."""
    states_a = _stack_trials(a)
    states_b = _stack_trials(b)
    component_count = min(states_a.shape[-1], states_b.shape[-1], max_component_count)
    components_a = project_principal_components(states_a, component_count, whiten=whiten)
    components_b = project_principal_components(states_b, component_count, whiten=whiten)
    return components_a, components_b


def _compute_dsa_distance(
    component_count: int, delay_count: int, rank: int, score_method: str, a: Any, b: Any
) -> float:
    import torch
    from DSA import DMD, SimilarityTransformDist

    components_a, components_b = _reduce_pair(a, b, component_count, whiten=True)
    min_length = min(components_a.shape[-2], components_b.shape[-2])
    delay_count = min(delay_count, min_length // 2)
    rank = min(rank, delay_count * components_a.shape[-1])

    operators = []
    for components in (components_a, components_b):
        decomposition = DMD(components, n_delays=delay_count, rank=rank)
        decomposition.fit()
        operators.append(decomposition.A_v)
    torch.manual_seed(0)
    return float(SimilarityTransformDist(score_method=score_method).fit_score(*operators))


def _compute_input_dsa_distance(
    component_count: int, delay_count: int, rank: int, use_subspace: bool, a: Recording, b: Recording
) -> float:
    from DSA import DMDc, InputDSA, SubspaceDMDc

    components_a, components_b = _reduce_pair(a, b, component_count, whiten=True)
    rank = min(rank, delay_count * components_a.shape[-1])
    if use_subspace:
        model_class = SubspaceDMDc
        model_config = {"n_delays": delay_count, "rank": rank}
    else:
        model_class = DMDc
        model_config = {"n_delays": delay_count, "rank_output": rank}

    inputs_a = _stack_trials(a.inputs)
    inputs_b = _stack_trials(b.inputs)
    analysis = InputDSA(components_a, inputs_a, components_b, inputs_b, model_class, model_config)
    return float(analysis.fit_score())


def _reduce_to_rows(a: Any, b: Any, whiten: bool) -> tuple[np.ndarray, np.ndarray]:
    components_a, components_b = _reduce_pair(a, b, _PROCRUSTES_COMPONENT_COUNT, whiten=whiten)
    dimension = components_a.shape[-1]
    return components_a.reshape(-1, dimension), components_b.reshape(-1, dimension)


def _compute_paired_row_distance(whiten: bool, a: Any, b: Any) -> float:
    """Returns the RMS error of the Procrustes fit between the rows of equal index."""
    rows_a, rows_b = _reduce_to_rows(a, b, whiten)
    row_count = min(len(rows_a), len(rows_b))
    rows_a = rows_a[:row_count]
    rows_b = rows_b[:row_count]
    matrix, offset = procrustes(rows_a, rows_b)
    squared_errors = np.square(rows_a @ matrix.T + offset - rows_b).sum(axis=1)
    return float(np.sqrt(squared_errors.mean()))


def _compute_closest_point_distance(whiten: bool, a: Any, b: Any) -> float:
    """Returns the mean nearest-neighbor distance in the worse direction, under the best orthogonal map."""
    rows_a, rows_b = _reduce_to_rows(a, b, whiten)
    rng = np.random.default_rng(0)
    points_a = rng.permutation(rows_a)[:_ICP_REFERENCE_COUNT]
    points_b = rng.permutation(rows_b)[:_ICP_REFERENCE_COUNT]
    queries_a = points_a[:_ICP_QUERY_COUNT]
    queries_b = points_b[:_ICP_QUERY_COUNT]
    tree_a = KDTree(points_a)
    tree_b = KDTree(points_b)

    min_distance = np.inf
    for signs in itertools.product((1.0, -1.0), repeat=rows_a.shape[-1]):
        rotation = np.diag(signs)
        for _ in range(_ICP_ITERATION_COUNT):
            forward_distances, indices_in_b = tree_b.query(queries_a @ rotation.T)
            backward_distances, indices_in_a = tree_a.query(queries_b @ rotation)
            sources = np.vstack([queries_a, points_a[indices_in_a]])
            targets = np.vstack([points_b[indices_in_b], queries_b])
            scaled_rotation, _ = procrustes(sources, targets)
            rotation = scaled_rotation / np.linalg.norm(scaled_rotation, 2)
        distance = max(forward_distances.mean(), backward_distances.mean())
        min_distance = min(min_distance, distance)
    return float(min_distance)
