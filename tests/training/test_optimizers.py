import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from conjax.training.optimizers import OPTIMIZERS


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_solves_a_complex_regression_together_with_a_real_parameter(name):
    create_optimizer = OPTIMIZERS[name]
    generator = np.random.default_rng(0)
    real_parts, imaginary_parts = generator.normal(size=(2, 3, 4, 4))
    left, right, expected = np.eye(4) + 0.3 * (real_parts + 1j * imaginary_parts)
    params = {"matrix": np.zeros((4, 4), np.complex64), "offset": np.ones(3, np.float32)}

    def compute_loss(params):
        residual = left @ (params["matrix"] - expected) @ right
        return (residual * residual.conj()).real.sum() + (params["offset"] ** 2).sum()

    def take_step(carry, learning_rate):
        params, state = carry
        gradients = jax.tree.map(jnp.conj, jax.grad(compute_loss)(params))
        updates, state = create_optimizer(learning_rate, 0.0).update(gradients, state, params)
        return (optax.apply_updates(params, updates), state), None

    initial_carry = (params, create_optimizer(0.0, 0.0).init(params))
    (params, _), _ = jax.lax.scan(take_step, initial_carry, np.linspace(0.1, 0, 1000, dtype=np.float32))
    np.testing.assert_allclose(params["matrix"], expected, atol=0.01)
    np.testing.assert_allclose(params["offset"], 0, atol=0.01)
