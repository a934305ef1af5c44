"""The families of maps, each as a function that fits one to corresponding windows."""

from collections.abc import Callable

import numpy as np

from conjax.alignment.numerics.affine_fitting import fit_regularized_affine
from conjax.alignment.numerics.arrays import TINY, flatten_to_rows, subsample_rows
from conjax.alignment.numerics.correspondences import Correspondences
from conjax.alignment.numerics.nonlinear_fitting import fit_flow, fit_kernel_map
from conjax.alignment.numerics.transforms import AffineTransform, Transform, compose_transforms
from conjax.alignment.scoring.system_pair import SystemPair
from conjax.regression import procrustes

# Limits the cost of decoding points to a large number of channels.
_PROCRUSTES_SAMPLE_COUNT = 4000


def _fit_orthogonal_map(pair: SystemPair, correspondences: Correspondences) -> Transform:
    """Solves the Procrustes problem in the user's units, in which "orthogonal" is defined."""
    a, b = pair.windowed_systems
    x = a.encoder.invert()(subsample_rows(flatten_to_rows(correspondences.a), _PROCRUSTES_SAMPLE_COUNT))
    y = b.encoder.invert()(subsample_rows(flatten_to_rows(correspondences.b), _PROCRUSTES_SAMPLE_COUNT))
    matrix, offset = procrustes(x, y)
    # The pseudoinverse of a scaled orthogonal matrix is its transpose over the square of the scale.
    inverse_matrix = matrix.T * min(matrix.shape) / max(np.square(matrix).sum(), TINY)
    transform = AffineTransform(matrix, offset, inverse_matrix, -inverse_matrix @ offset)
    return pair.convert_to_scoring_coordinates(compose_transforms(transform))


def _fit_affine_map(pair: SystemPair, correspondences: Correspondences) -> Transform:
    return compose_transforms(fit_regularized_affine(correspondences.a, correspondences.b))


def _fit_flow_map(pair: SystemPair, correspondences: Correspondences) -> Transform:
    return fit_flow(correspondences.a, correspondences.b)


def _fit_kernel_map(pair: SystemPair, correspondences: Correspondences) -> Transform:
    return fit_kernel_map(correspondences.a, correspondences.b)


MAP_FAMILIES: dict[str, Callable[[SystemPair, Correspondences], Transform]] = {
    "orthogonal": _fit_orthogonal_map,
    "affine": _fit_affine_map,
    "flow": _fit_flow_map,
    "kernel": _fit_kernel_map,
}


def fit_transform(pair: SystemPair, family: str, correspondences: Correspondences) -> Transform:
    """Fits a map of one of the `MAP_FAMILIES`, between the scoring coordinates of `pair`."""
    return MAP_FAMILIES[family](pair, correspondences)
