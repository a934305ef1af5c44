"""Fitted maps as sequences of invertible stages, evaluated in float64 on points of shape (..., dim)."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from conjax.alignment.numerics.arrays import flatten_to_rows
from conjax.alignment.numerics.rbf import compute_rbf_features

COARSE_INVERSE_TOLERANCE = 1e-3
"""A tolerance of the iterative inverse that suffices for scoring: a finer one would change no score."""

_DEFAULT_INVERSE_TOLERANCE = 1e-10
# Enough to reach the default tolerance at a contraction rate of 0.95.
_MAX_INVERSE_ITERATIONS = 600


@dataclass(frozen=True)
class AffineTransform:
    """The map `x @ matrix.T + offset` and its inverse. Between unequal dimensions, one is a projection."""

    matrix: np.ndarray
    offset: np.ndarray
    inverse_matrix: np.ndarray
    inverse_offset: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, offset: np.ndarray | None = None) -> Self:
        """Creates a transform whose inverse is the inverse, or else the pseudoinverse, of `matrix`."""
        row_count, column_count = matrix.shape
        if offset is None:
            offset = np.zeros(row_count)
        invert = np.linalg.inv if row_count == column_count else np.linalg.pinv
        inverse_matrix = invert(matrix)
        return cls(matrix, offset, inverse_matrix, -inverse_matrix @ offset)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        rows = flatten_to_rows(points) @ self.matrix.T
        rows += self.offset
        return rows.reshape(*points.shape[:-1], len(self.offset))

    def invert(self) -> "AffineTransform":
        """Returns the inverse transform."""
        return AffineTransform(self.inverse_matrix, self.inverse_offset, self.matrix, self.offset)

    def append_transform(self, other: "AffineTransform") -> "AffineTransform":
        """Returns the transform that applies this one and then `other`."""
        return AffineTransform(
            matrix=other.matrix @ self.matrix,
            offset=other(self.offset),
            inverse_matrix=self.inverse_matrix @ other.inverse_matrix,
            inverse_offset=self.invert()(other.inverse_offset),
        )


@dataclass(frozen=True)
class RbfResidualLayer:
    """The map `x + rbf_features(x) @ weights`, or its inverse if `is_inverse`.

    The displacement is fitted with a Lipschitz constant below one. That makes the layer a diffeomorphism,
    and makes fixed-point iteration converge to its inverse.
    """

    centers: np.ndarray
    bandwidth: float
    weights: np.ndarray
    is_inverse: bool = False

    def __call__(self, points: np.ndarray, tolerance: float = _DEFAULT_INVERSE_TOLERANCE) -> np.ndarray:
        rows = flatten_to_rows(points)
        if self.is_inverse:
            return self._solve_for_preimages(rows, tolerance).reshape(points.shape)
        return (rows + self._compute_displacements(rows)).reshape(points.shape)

    def invert(self) -> "RbfResidualLayer":
        """Returns the inverse layer."""
        return replace(self, is_inverse=not self.is_inverse)

    def _compute_displacements(self, rows: np.ndarray) -> np.ndarray:
        return compute_rbf_features(rows, self.centers, self.bandwidth) @ self.weights

    def _solve_for_preimages(self, targets: np.ndarray, tolerance: float) -> np.ndarray:
        preimages = targets.copy()
        active_rows = np.arange(len(targets))
        for _ in range(_MAX_INVERSE_ITERATIONS):
            updated = targets[active_rows] - self._compute_displacements(preimages[active_rows])
            squared_changes = np.square(updated - preimages[active_rows]).sum(axis=1)
            preimages[active_rows] = updated
            active_rows = active_rows[squared_changes > tolerance**2]
            if not len(active_rows):
                break
        return preimages


@dataclass(frozen=True)
class KernelTransform:
    """Two RBF displacements of any slope, fitted to be each other's inverse on the data and nowhere else.

    Two embeddings of one attractor can be folded so differently that no deformation of the surrounding
    space carries one onto the other.
    """

    centers: np.ndarray
    bandwidth: float
    weights: np.ndarray
    inverse_centers: np.ndarray
    inverse_bandwidth: float
    inverse_weights: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return RbfResidualLayer(self.centers, self.bandwidth, self.weights)(points)

    def invert(self) -> "KernelTransform":
        """Returns the approximate inverse."""
        return KernelTransform(
            centers=self.inverse_centers,
            bandwidth=self.inverse_bandwidth,
            weights=self.inverse_weights,
            inverse_centers=self.centers,
            inverse_bandwidth=self.bandwidth,
            inverse_weights=self.weights,
        )


TransformStage = AffineTransform | RbfResidualLayer | KernelTransform


@dataclass(frozen=True)
class Transform:
    """Stages applied in order. The first and the last are affine, and no two affine stages are adjacent."""

    stages: tuple[TransformStage, ...]

    def __call__(self, points: np.ndarray, tolerance: float = _DEFAULT_INVERSE_TOLERANCE) -> np.ndarray:
        """Maps (..., dim) points. `tolerance` is the accuracy of the stages that invert by iteration."""
        for stage in self.stages:
            points = stage(points, tolerance) if isinstance(stage, RbfResidualLayer) else stage(points)
        return points

    def invert(self) -> "Transform":
        """Returns the inverse transform."""
        return Transform(tuple(stage.invert() for stage in reversed(self.stages)))

    @property
    def affine_part(self) -> AffineTransform:
        """The composition of the affine stages alone."""
        affine_stages = [stage for stage in self.stages if isinstance(stage, AffineTransform)]
        return functools.reduce(AffineTransform.append_transform, affine_stages)

    @property
    def is_affine(self) -> bool:
        """Whether there is no nonlinear stage."""
        return len(self.stages) == 1

    @property
    def has_exact_inverse(self) -> bool:
        """Whether the inverse is that of the map itself, and not a second fit."""
        return not any(isinstance(stage, KernelTransform) for stage in self.stages)


def compose_transforms(*parts: TransformStage | Transform) -> Transform:
    """Returns the transform that applies `parts` from left to right, with adjacent affine stages merged."""
    stages: list[TransformStage] = []
    for part in parts:
        part_stages = part.stages if isinstance(part, Transform) else (part,)
        for stage in part_stages:
            if stages and isinstance(stages[-1], AffineTransform) and isinstance(stage, AffineTransform):
                stages[-1] = stages[-1].append_transform(stage)
            else:
                stages.append(stage)
    return Transform(tuple(stages))
