"""Affine maps: a general one, and one that is restricted to a scaled rotation."""

import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from conjax.maps.base import vectorize_method
from conjax.states import use_full_precision

# The approximate norm of each row's random deviation from the identity, so a new map is well conditioned.
_INITIAL_NOISE_SCALE = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AffineMap:
    """The map H(z) = matrix @ z + offset.

    Attributes:
        matrix: (out_dim, dim).
        offset: (out_dim,).
    """

    matrix: jax.Array
    offset: jax.Array
    exact_inverse: ClassVar[bool] = True

    @classmethod
    def init(cls, key: jax.Array, dim: int, out_dim: int | None = None) -> Self:
        """Creates a map near the identity.

        Args:
            key: a PRNG key.
            dim: the size of A's states.
            out_dim: the size of B's states; by default, `dim`.

        Returns:
            A map whose matrix is the identity plus small Gaussian noise, and whose offset is zero.
        """
        out_dim = out_dim or dim
        identity = jnp.eye(out_dim, dim)
        noise = _INITIAL_NOISE_SCALE * jax.random.normal(key, (out_dim, dim)) / dim**0.5
        return cls(identity + noise, jnp.zeros(out_dim))

    @property
    def conditioned(self) -> jax.Array:
        """The matrix that the conditioning term applies to."""
        return self.matrix

    @property
    def dims(self) -> tuple[int, int]:
        """The state sizes (dim, out_dim)."""
        return self.matrix.shape[1], self.matrix.shape[0]

    @vectorize_method
    def forward(self, z: jax.Array) -> jax.Array:
        """Returns the (..., out_dim) states matrix @ z + offset, for (..., dim) states `z`."""
        return self.matrix @ z + self.offset

    @vectorize_method
    def inverse(self, w: jax.Array) -> jax.Array:
        """Returns the (..., dim) states z that solve H(z) = w, for (..., out_dim) states `w`.

        If the matrix is rectangular, the result is the least-squares solution of minimum norm.
        """
        dim, out_dim = self.dims
        if dim != out_dim:
            return jnp.linalg.pinv(self.matrix) @ (w - self.offset)
        return jnp.linalg.solve(self.matrix, w - self.offset)

    @vectorize_method
    def log_det(self, z: jax.Array) -> jax.Array:
        """Returns log |det matrix| with the shape (...), for (..., dim) states. The matrix must be square."""
        _, log_abs_det = jnp.linalg.slogdet(self.matrix)
        return log_abs_det


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OrthogonalMap:
    """The map H(z) = exp(log_scale) Q z + offset, where Q is a rotation.

    Q is a product of Householder reflections, so it is orthogonal for any value of the parameters.

    Attributes:
        normals: (reflection_count, dim) normal vectors of the reflections. The count is even.
        log_scale: the logarithm of the scalar gain.
        offset: (dim,).
    """

    normals: jax.Array
    log_scale: jax.Array
    offset: jax.Array
    exact_inverse: ClassVar[bool] = True
    conditioned: ClassVar[None] = None

    @classmethod
    def init(cls, key: jax.Array, dim: int) -> Self:
        """Creates the identity map.

        Args:
            key: a PRNG key for the directions of the reflections.
            dim: the size of both models' states.

        Returns:
            A map in which each random reflection occurs twice, so that the two cancel.
        """
        pair_count = (dim + 1) // 2
        directions = jax.random.normal(key, (pair_count, dim)) / dim**0.5
        normals = jnp.repeat(directions, 2, axis=0)
        return cls(normals, jnp.zeros(()), jnp.zeros(dim))

    @property
    def dims(self) -> tuple[int, int]:
        """The state sizes (dim, dim)."""
        return len(self.offset), len(self.offset)

    @property
    @use_full_precision
    def rotation(self) -> jax.Array:
        """The (dim, dim) matrix Q."""
        unit_normals = self.normals / jnp.linalg.norm(self.normals, axis=1, keepdims=True)
        identity = jnp.eye(len(self.offset))[None]
        factors = identity - 2 * unit_normals[:, :, None] * unit_normals[:, None, :]
        # A pairwise reduction needs only matrix products. A LAPACK call would double the time of a CPU step.
        while len(factors) > 1:
            if len(factors) % 2:
                factors = jnp.concatenate([factors, identity])
            factors = factors[0::2] @ factors[1::2]
        return factors[0]

    def as_affine(self) -> AffineMap:
        """Returns the same map as an `AffineMap`, which does not recompute Q at each call."""
        return AffineMap(jnp.exp(self.log_scale) * self.rotation, self.offset)

    def forward(self, z: jax.Array) -> jax.Array:
        """Returns the (..., dim) states exp(log_scale) Q z + offset, for (..., dim) states `z`."""
        return self.as_affine().forward(z)

    @vectorize_method
    def inverse(self, w: jax.Array) -> jax.Array:
        """Returns the (..., dim) states exp(-log_scale) Q^T (w - offset), for (..., dim) states `w`."""
        return jnp.exp(-self.log_scale) * (self.rotation.T @ (w - self.offset))

    @vectorize_method
    def log_det(self, z: jax.Array) -> jax.Array:
        """Returns log |det dH/dz| = dim * log_scale with the shape (...), for (..., dim) states `z`."""
        return len(z) * self.log_scale
