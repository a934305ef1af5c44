"""A linear model of one time step, fitted by instrumental variables, with jackknife standard errors."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conjax.alignment.numerics.arrays import EPSILON, MIN_SCALE

JACKKNIFE_GROUP_COUNT = 8
"""The number of groups of rows, each of which one replica of a model leaves out."""

MIN_STANDARD_ERROR = 1e-9
"""Added to a standard error, which would otherwise be zero on noise-free data."""

# Eigenvalues whose moduli agree to this many decimals, such as a conjugate pair, sort by imaginary part.
_SORT_DECIMALS = 12
# An unstable model's states are clipped here, so that long simulations stay finite.
_MAX_STATE = 1e6
# An input has an effect if its weights exceed this many standard errors.
_SIGNIFICANT_STANDARD_ERRORS = 3
# Past inputs serve as instruments in at most this many sums over adjacent intervals.
_INPUT_INTERVAL_COUNT = 16


class Multipliers(NamedTuple):
    """The complex eigenvalues of a one-step map, slowest first, and the standard error of each."""

    values: np.ndarray
    standard_errors: np.ndarray


class StepMatrices(NamedTuple):
    """The step `state_matrix @ x + input_matrix @ u + offset`."""

    state_matrix: np.ndarray
    input_matrix: np.ndarray
    offset: np.ndarray


def compute_multipliers(matrix: np.ndarray, replicas: np.ndarray) -> Multipliers:
    """Computes the eigenvalues of a matrix, with their jackknife standard errors.

    Args:
        matrix: Shape (rank, rank).
        replicas: Other estimates of the matrix, of shape (replica_count, rank, rank).

    Returns:
        The eigenvalues, in descending order of modulus. Each is compared with a replica's nearest one.
    """
    values = np.linalg.eigvals(matrix).astype(complex)
    values = values[np.lexsort((-values.imag, -abs(values).round(_SORT_DECIMALS)))]
    deviations = abs(values[:, None, None] - np.linalg.eigvals(replicas)).min(axis=2)
    variances = (len(replicas) - 1) * np.square(deviations).mean(axis=1)
    return Multipliers(values, np.sqrt(variances) + MIN_STANDARD_ERROR)


@dataclass(frozen=True)
class LinearModel:
    """The step `[x, u, 1] @ weights`.

    Attributes:
        weights: Shape (rank + input_dim + 1, rank).
        replicas: The weights fitted without each group of rows, of shape (group_count, *weights.shape).
    """

    weights: np.ndarray
    replicas: np.ndarray

    @property
    def rank(self) -> int:
        """The dimension of the state."""
        return self.weights.shape[1]

    @property
    def state_weights(self) -> np.ndarray:
        """Shape (rank, rank)."""
        return self.weights[: self.rank]

    @property
    def input_weights(self) -> np.ndarray:
        """Shape (input_dim, rank)."""
        return self.weights[self.rank : -1]

    @cached_property
    def multipliers(self) -> Multipliers:
        """The eigenvalues of the state weights."""
        return compute_multipliers(self.state_weights, self.replicas[:, : self.rank])

    @property
    def state_standard_error(self) -> float:
        """The standard error of the state weights, in the Frobenius norm."""
        return np.sqrt(JACKKNIFE_GROUP_COUNT * self.replicas[:, : self.rank].var(axis=0).sum())

    @property
    def significant_input_mask(self) -> np.ndarray:
        """For each input channel, whether its weights differ significantly from zero."""
        variances = self.replicas[:, self.rank : -1].var(axis=0).sum(axis=1)
        standard_errors = np.sqrt(JACKKNIFE_GROUP_COUNT * variances)
        return np.linalg.norm(self.input_weights, axis=1) > _SIGNIFICANT_STANDARD_ERRORS * standard_errors

    def advance_states(self, states: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Returns the next (n, rank) states, from (n, rank) states and (n, input_dim) inputs."""
        next_states = states @ self.state_weights + inputs @ self.input_weights + self.weights[-1]
        return np.clip(next_states, -_MAX_STATE, _MAX_STATE)

    def compute_step_matrices(self, step_count: float) -> StepMatrices:
        """Returns the matrices of `step_count` steps. Only an autonomous model allows any count but 1."""
        weights = self.weights
        if step_count != 1:
            from scipy.linalg import fractional_matrix_power  # Slow to import, and rarely needed.

            homogeneous_matrix = np.column_stack([weights, np.eye(len(weights))[-1]])
            weights = fractional_matrix_power(homogeneous_matrix, step_count).real[:, :-1]
        return StepMatrices(weights[: self.rank].T, weights[self.rank : -1].T, weights[-1])


def fit_linear_model(
    states: np.ndarray, inputs: np.ndarray, rows: np.ndarray, groups: np.ndarray, embedding_span: int
) -> LinearModel:
    """Fits a linear step by two-stage least squares.

    Noise on the states would bias ordinary least squares toward zero. The instruments are therefore the
    latest state that shares none of that noise, `embedding_span` rows earlier, and the inputs since then.

    Args:
        states: Shape (time, rank).
        inputs: Shape (time, input_dim).
        rows: The rows whose steps are fitted. Each has `embedding_span` earlier rows and one later row in
            its segment.
        groups: The jackknife group of every row, of shape (time,).
        embedding_span: The number of successive rows that share noise.

    Returns:
        The model and its jackknife replicas.
    """
    rank = states.shape[1]
    input_scale = abs(inputs).max(axis=0) + MIN_SCALE
    scaled_inputs = inputs / input_scale
    exogenous = np.column_stack([scaled_inputs[rows], np.ones(len(rows))])

    earlier_input_totals = np.cumsum(scaled_inputs, axis=0) - scaled_inputs
    interval_edges = np.unique(np.linspace(0, embedding_span, _INPUT_INTERVAL_COUNT + 1).astype(int))
    input_sums = [
        earlier_input_totals[rows - near] - earlier_input_totals[rows - far]
        for near, far in itertools.pairwise(interval_edges)
    ]
    instruments = np.hstack([states[rows - embedding_span], *input_sums, exogenous])
    columns = np.hstack([instruments, states[rows], exogenous, states[rows + 1]])

    row_groups = groups[rows]
    group_masks = [row_groups == group for group in np.unique(row_groups)]
    group_moments = np.array([instruments[mask].T @ columns[mask] for mask in group_masks])

    def solve_weights(moments: np.ndarray) -> np.ndarray:
        gram, regressor_moments, target_moments = np.split(moments, [len(moments), -rank], axis=1)
        first_stage = np.linalg.lstsq(gram, regressor_moments, rcond=EPSILON)[0]
        weights = np.linalg.lstsq(
            first_stage.T @ regressor_moments, first_stage.T @ target_moments, rcond=EPSILON
        )[0]
        weights[rank:-1] /= input_scale[:, None]
        return weights

    total_moments = group_moments.sum(axis=0)
    replicas = [solve_weights(total_moments - moments) for moments in group_moments]
    return LinearModel(solve_weights(total_moments), np.array(replicas))
