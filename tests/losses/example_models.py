"""Two small driven transitions, an affine map and random states, which the tests of the losses share."""

import jax.numpy as jnp
import numpy as np

import conjax

_RNG = np.random.default_rng(0)
F_MATRIX, G_MATRIX, H_MATRIX = 0.5 * _RNG.normal(size=(3, 3, 3))
H_OFFSET = 0.3
Z, W = _RNG.normal(size=(2, 12, 3))  # (batch, dim)
U = _RNG.normal(size=(12, 4, 3))  # (batch, horizon, dim)


def f(z, u=0.0):
    return jnp.tanh(F_MATRIX @ z + u)


def g(w, u=0.0):
    return jnp.sin(G_MATRIX @ w) + u


def h(z):
    return H_MATRIX @ z + H_OFFSET


def identity(state):
    return state


def map_with_numpy(z):
    """`h` for (..., dim) NumPy states."""
    return z @ H_MATRIX.T + H_OFFSET


def compute_variance(states):
    """The variance over the batch, averaged over coordinates."""
    return states.var(axis=0).mean()


def compute_total_loss(z=Z, w=W, **options):
    total, _ = conjax.conjugacy_loss(f, g, h, z, w, horizon=4, **options)
    return total
