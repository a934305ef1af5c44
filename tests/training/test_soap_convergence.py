import jax
import jax.numpy as jnp
import numpy as np
import optax

from conjax.training.optimizers import OPTIMIZERS


def fit_linear_map(optimizer_name, batches, true_weights):
    def compute_loss(weights, batch):
        return jnp.square(batch @ (weights - true_weights).T).mean()

    def apply_step(carry, step_inputs):
        weights, state = carry
        learning_rate, batch = step_inputs
        optimizer = OPTIMIZERS[optimizer_name](learning_rate, 0.0)
        updates, state = optimizer.update(jax.grad(compute_loss)(weights, batch), state, weights)
        return (optax.apply_updates(weights, updates), state), None

    weights = jnp.zeros(true_weights.shape)
    state = OPTIMIZERS[optimizer_name](0.0, 0.0).init(weights)
    learning_rates = jnp.linspace(0.05, 0, len(batches))
    (weights, _), _ = jax.lax.scan(apply_step, (weights, state), (learning_rates, batches))
    return weights


def test_soap_solves_a_rotated_ill_conditioned_regression_that_adamw_does_not():
    rng = np.random.default_rng(0)
    rotation, _ = np.linalg.qr(rng.normal(size=(8, 8)))
    mixing = np.logspace(0, -2.5, 8)[:, None] * rotation
    batches = rng.normal(size=(800, 16, 8)) @ mixing
    true_weights = rng.normal(size=(8, 8))

    assert abs(fit_linear_map("soap", batches, true_weights) - true_weights).max() < 0.02
    assert abs(fit_linear_map("adamw", batches, true_weights) - true_weights).max() > 0.2
