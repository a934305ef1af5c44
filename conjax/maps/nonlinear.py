"""Nonlinear maps: a coupling flow with an exact inverse, and a pair of MLPs with a learned inverse."""

import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from conjax.maps.affine import AffineMap
from conjax.maps.base import vectorize_method

# The (weight, bias) of each layer of an MLP. A weight has the shape (output_size, input_size).
Layers = tuple[tuple[jax.Array, jax.Array], ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RealNVP:
    """Affine coupling layers (Dinh et al. 2017), followed by a full affine map.

    The state is split into two halves. Each coupling layer leaves one half, x, unchanged, and replaces the
    other, y, with y * exp(tanh(s(x))) + t(x), where s and t are the outputs of an MLP. Successive layers
    alternate the halves.

    Attributes:
        couplings: the MLP of each coupling layer.
        mixing: the final affine map.
    """

    couplings: tuple[Layers, ...]
    mixing: AffineMap
    exact_inverse: ClassVar[bool] = True

    @classmethod
    def init(cls, key: jax.Array, dim: int, *, layers: int = 4, hidden: int = 32) -> Self:
        """Creates a map near the identity.

        Args:
            key: a PRNG key.
            dim: the size of both models' states.
            layers: the number of coupling layers.
            hidden: the number of hidden units in the MLP of each coupling layer.

        Returns:
            A map whose coupling layers are the identity.

        Raises:
            ValueError: if `dim` is below 2.
        """
        if dim < 2:
            raise ValueError(f"RealNVP splits the state in two, so it needs dim >= 2, not dim={dim}")
        mixing_key, *coupling_keys = jax.random.split(key, layers + 1)
        half_sizes = (dim // 2, dim - dim // 2)
        couplings = []
        for index, coupling_key in enumerate(coupling_keys):
            source, target = _get_half_indices(index)
            couplings.append(_init_layers(coupling_key, half_sizes[source], hidden, 2 * half_sizes[target]))
        return cls(tuple(couplings), AffineMap.init(mixing_key, dim))

    @property
    def dims(self) -> tuple[int, int]:
        """The state sizes (dim, dim)."""
        return self.mixing.dims

    @property
    def conditioned(self) -> jax.Array:
        """The matrix that the conditioning term applies to. The coupling layers cannot become singular."""
        return self.mixing.matrix

    @vectorize_method
    def forward(self, z: jax.Array) -> jax.Array:
        """Returns the (..., dim) states H(z), for (..., dim) states `z`."""
        coupled, _ = self._apply_couplings(z)
        return self.mixing.forward(coupled)

    @vectorize_method
    def inverse(self, w: jax.Array) -> jax.Array:
        """Returns the (..., dim) states z that solve H(z) = w exactly, for (..., dim) states `w`."""
        halves = jnp.split(self.mixing.inverse(w), [len(w) // 2])
        for index in reversed(range(len(self.couplings))):
            source, target = _get_half_indices(index)
            log_scale, shift = _compute_log_scale_and_shift(self.couplings[index], halves[source])
            halves[target] = (halves[target] - shift) * jnp.exp(-log_scale)
        return jnp.concatenate(halves)

    @vectorize_method
    def log_det(self, z: jax.Array) -> jax.Array:
        """Returns log |det dH/dz| with the shape (...), for (..., dim) states `z`."""
        _, coupling_log_det = self._apply_couplings(z)
        return coupling_log_det + self.mixing.log_det(z)

    def _apply_couplings(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns one state after all coupling layers, and the log determinant of their Jacobian."""
        halves = jnp.split(z, [len(z) // 2])
        log_det = jnp.zeros(())
        for index, coupling in enumerate(self.couplings):
            source, target = _get_half_indices(index)
            log_scale, shift = _compute_log_scale_and_shift(coupling, halves[source])
            halves[target] = halves[target] * jnp.exp(log_scale) + shift
            log_det += log_scale.sum()
        return jnp.concatenate(halves), log_det


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MLPMap:
    """In each direction, the sum of an affine map and an MLP with tanh activations.

    The two directions have separate parameters. Only training with `inverse_loss` makes them inverses.

    Attributes:
        forward_affine, forward_layers: the two summands of `forward`.
        inverse_affine, inverse_layers: the two summands of `inverse`.
    """

    forward_affine: AffineMap
    forward_layers: Layers
    inverse_affine: AffineMap
    inverse_layers: Layers
    exact_inverse: ClassVar[bool] = False
    conditioned: ClassVar[None] = None

    @classmethod
    def init(cls, key: jax.Array, dim: int, out_dim: int | None = None, *, hidden: int = 64) -> Self:
        """Creates the identity map, which truncates or zero-pads the state if the sizes differ.

        Args:
            key: a PRNG key.
            dim: the size of A's states.
            out_dim: the size of B's states; by default, `dim`.
            hidden: the number of hidden units in each MLP.

        Returns:
            A map whose MLPs have one hidden layer and output zero.
        """
        out_dim = out_dim or dim
        forward_key, inverse_key = jax.random.split(key)
        return cls(
            forward_affine=AffineMap(jnp.eye(out_dim, dim), jnp.zeros(out_dim)),
            forward_layers=_init_layers(forward_key, dim, hidden, out_dim),
            inverse_affine=AffineMap(jnp.eye(dim, out_dim), jnp.zeros(dim)),
            inverse_layers=_init_layers(inverse_key, out_dim, hidden, dim),
        )

    @property
    def dims(self) -> tuple[int, int]:
        """The state sizes (dim, out_dim)."""
        return self.forward_affine.dims

    @vectorize_method
    def forward(self, z: jax.Array) -> jax.Array:
        """Returns the (..., out_dim) states H(z), for (..., dim) states `z`."""
        return self.forward_affine.forward(z) + _apply_layers(self.forward_layers, z)

    @vectorize_method
    def inverse(self, w: jax.Array) -> jax.Array:
        """Returns the learned (..., dim) estimate of H^-1(w), for (..., out_dim) states `w`."""
        return self.inverse_affine.forward(w) + _apply_layers(self.inverse_layers, w)


def _init_layers(key: jax.Array, input_size: int, hidden_size: int, output_size: int) -> Layers:
    """Creates an MLP with one hidden layer. Its output layer is zero, so a map starts as its affine part."""
    hidden_weight = jax.random.normal(key, (hidden_size, input_size)) / input_size**0.5
    hidden_layer = (hidden_weight, jnp.zeros(hidden_size))
    output_layer = (jnp.zeros((output_size, hidden_size)), jnp.zeros(output_size))
    return hidden_layer, output_layer


def _apply_layers(layers: Layers, x: jax.Array) -> jax.Array:
    """Applies an MLP with tanh activations and a linear output layer to one vector."""
    for weight, bias in layers[:-1]:
        x = jnp.tanh(weight @ x + bias)
    weight, bias = layers[-1]
    return weight @ x + bias


def _get_half_indices(layer_index: int) -> tuple[int, int]:
    """Returns the index of the half that a coupling layer reads, and of the half that it transforms."""
    source = layer_index % 2
    return source, 1 - source


def _compute_log_scale_and_shift(coupling: Layers, half: jax.Array) -> tuple[jax.Array, jax.Array]:
    unbounded_log_scale, shift = jnp.split(_apply_layers(coupling, half), 2)
    # Bounding the log scale keeps the coupling layer from becoming singular.
    return jnp.tanh(unbounded_log_scale), shift
