"""Compares every loss with its formula under a plain `jax.vmap`, on seeded random cases."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import conjax

HORIZON = 3
DIM = 3
TERM_WEIGHTS = np.array([1.0, 2.0, 3.0, 5.0, 7.0])
RELATIVE_TOLERANCES = {"float32": 3e-4, "complex64": 3e-4, "bfloat16": 0.05, "uint8": 3e-4}
DERIVATIVES = {
    "reverse": jax.jacrev,
    "forward": jax.jacfwd,
    "forward over reverse": lambda terms: jax.hessian(lambda scales: TERM_WEIGHTS @ terms(scales)),
    "reverse over forward": lambda terms: jax.jacrev(jax.jacfwd(lambda scales: TERM_WEIGHTS @ terms(scales))),
}
DTYPES_AND_DERIVATIVES = [
    *itertools.product(RELATIVE_TOLERANCES, ["reverse", "forward"]),
    ("complex64", "forward over reverse"),
    ("float32", "reverse over forward"),
    ("bfloat16", "forward over reverse"),
]


def flatten_state(state):
    vector, _ = ravel_pytree(state)
    return vector


def compute_mean_square(states):
    return (states * states.conj()).real.mean(axis=-1)


class RandomLossCase:
    """Random models and states, whose loss terms are functions of three scales: those of f, g and h."""

    def __init__(self, seed, dtype):
        rng = np.random.default_rng(seed)
        # Each bit enables one feature, so that successive seeds cover different combinations.
        feature_bits = (seed + 8) * 7
        batch_size = 2100 if feature_bits & 1 else 9
        self.uses_pytrees = bool(feature_bits & 2)
        self.uses_mask = bool(feature_bits & 4)
        self.uses_starts = bool(feature_bits & 8)

        def sample_normal(*shape):
            real, imaginary = rng.normal(size=(2, *shape))
            return real + 1j * imaginary if dtype == "complex64" else real

        self.matrices = jnp.asarray(0.25 * sample_normal(3, DIM, DIM))
        if dtype == "uint8":
            states = rng.integers(0, 256, (2, batch_size, DIM))
        else:
            states = sample_normal(2, batch_size, DIM)
        self.z, self.w = jnp.asarray(states, dtype)
        self.u = jnp.asarray(rng.normal(size=(batch_size, HORIZON, DIM)))

        self.mask = np.ones((batch_size, HORIZON), bool)
        if self.uses_mask:
            self.mask[3:] = np.cumprod(rng.random((batch_size - 3, HORIZON)) < 0.7, axis=1)
        self.starts = np.arange(batch_size)
        if self.uses_starts:
            self.starts = np.append(0, 1 + rng.permutation(batch_size - 1)[:3])

    def create_functions(self, scales):
        """Returns f, g, h and h_inv, on single vectors."""
        f_matrix, g_matrix, h_matrix = self.matrices * scales[:, None, None]
        return (
            lambda z, u: jnp.sin(f_matrix @ z / 40) + f_matrix @ z + u,
            lambda w, u: g_matrix @ w - u,
            lambda z: h_matrix @ z + 0.3,
            lambda w: h_matrix.T @ w,
        )

    def unflatten_state(self, vector):
        if not self.uses_pytrees:
            return vector
        return {"first": vector[..., 0], "rest": (vector[..., 1:],)}

    def apply_to_state(self, function, state, *inputs):
        return self.unflatten_state(function(flatten_state(state), *inputs))

    def compute_library_terms(self, scales):
        vector_functions = self.create_functions(scales)
        f, g, h, h_inv = (functools.partial(self.apply_to_state, function) for function in vector_functions)
        z = self.z
        w = self.w
        if z.dtype != jnp.uint8:
            z = jnp.where(self.mask[:, :1], z, jnp.nan)
            w = jnp.where(self.mask[:, :1], w, jnp.nan)
        _, terms = conjax.conjugacy_loss(
            f,
            g,
            h,
            self.unflatten_state(z),
            self.unflatten_state(w),
            horizon=HORIZON,
            inputs=np.where(self.mask[..., None], self.u, np.nan),
            mask=self.mask if self.uses_mask else None,
            starts=self.starts if self.uses_starts else None,
            h_inv=h_inv,
            observe_a=lambda z: 2 * flatten_state(z)[:2],
            observe_b=lambda w: flatten_state(w)[1:],
        )
        return jnp.stack([terms[name] for name in conjax.LossWeights._fields])

    def compute_reference_terms(self, scales):
        f, g, h, h_inv = map(jax.vmap, self.create_functions(scales))
        z = self.z.astype(self.matrices.dtype)
        w = self.w.astype(self.matrices.dtype)
        is_valid = self.mask[:, 0]

        def compute_variance(states):
            return compute_mean_square(states[is_valid] - states[is_valid].mean(axis=0)).mean()

        def compute_relative_error(estimate, target):
            return compute_mean_square(estimate - target)[is_valid].mean() / compute_variance(target)

        state_a = z
        state_b = h(z)
        step_errors = []
        for step in range(HORIZON):
            state_a = f(state_a, self.u[:, step])
            state_b = g(state_b, self.u[:, step])
            step_errors.append(compute_mean_square(h(state_a) - state_b) / compute_variance(h(z)))

        commuting = step_errors[0][is_valid].mean()
        rollout_errors = jnp.stack(step_errors[1:], axis=1)[self.starts]
        rollout = rollout_errors[self.mask[self.starts, 1:]].mean()
        pairing = compute_relative_error(h(z), w)
        inverse = compute_relative_error(h_inv(h(z)), z)
        observable = compute_relative_error(h(z)[:, 1:], 2 * z[:, :2])
        return jnp.stack([commuting, rollout, pairing, inverse, observable])


@pytest.mark.parametrize("seed", range(len(DTYPES_AND_DERIVATIVES)))
def test_losses_and_their_derivatives_match_plain_vmap(seed):
    dtype, derivative_name = DTYPES_AND_DERIVATIVES[seed]
    case = RandomLossCase(seed, dtype)
    differentiate = DERIVATIVES[derivative_name]

    def compute_value_and_derivative(compute_terms):
        compiled = jax.jit(lambda scales: (compute_terms(scales), differentiate(compute_terms)(scales)))
        return compiled(jnp.array([1.0, 0.9, 1.1]))

    library_results = compute_value_and_derivative(case.compute_library_terms)
    reference_results = compute_value_and_derivative(case.compute_reference_terms)
    for actual, expected in zip(library_results, reference_results, strict=True):
        assert np.isfinite(expected).all()
        absolute_tolerance = 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=RELATIVE_TOLERANCES[dtype], atol=absolute_tolerance)


def test_the_plain_vmap_switch_gives_the_same_values_without_the_optimized_path(monkeypatch):
    case = RandomLossCase(1, "float32")
    monkeypatch.setenv("CONJAX_PLAIN_VMAP", "1")
    monkeypatch.setattr("conjax._batching.batch_last.vmap_last_axis", None)
    actual = jax.jit(jax.jacrev(case.compute_library_terms))(jnp.ones(3))
    expected = jax.jit(jax.jacrev(case.compute_reference_terms))(jnp.ones(3))
    np.testing.assert_allclose(actual, expected, rtol=3e-4, atol=1e-4)
