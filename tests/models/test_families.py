import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.special import expit
from scipy.stats import norm

from conjax.models import rssm
from conjax.models.base import Network
from conjax.models.families import FAMILIES
from tests.models.example_models import (
    LATENT_SIZE,
    OBSERVED_SIZE,
    STATE,
    U,
    X,
    create_driven_model,
    create_network,
)


def apply_dense(params, x):
    return params["weight"] @ x + params["bias"]


def apply_gru_layer(params, h, x):
    input_reset, input_update, input_candidate = np.split(apply_dense(params["input"], x), 3)
    state_reset, state_update, state_candidate = np.split(apply_dense(params["state"], h), 3)
    reset = expit(input_reset + state_reset)
    update = expit(input_update + state_update)
    candidate = np.tanh(input_candidate + reset * state_candidate)
    return (1 - update) * candidate + update * h


def apply_lstm_layer(params, h, c, x):
    preactivations = apply_dense(params["gates"], np.concatenate([x, h]))
    input_logit, forget_logit, candidate, output_logit = np.split(preactivations, 4)
    next_c = expit(forget_logit) * c + expit(input_logit) * np.tanh(candidate)
    return expit(output_logit) * np.tanh(next_c), next_c


@pytest.mark.parametrize("family", ["gru", "lstm", "ssm"])
def test_step_equals_encoding_the_predicted_observation(family):
    """For the SSM, this also compares the associative scan with the sequential recurrence."""
    model = create_driven_model(family)
    z = model.encode(X, U)
    x = X.copy()
    x[:, -1] = model.decode(z[:, -2])
    np.testing.assert_allclose(model.encode(x, U)[:, -1], model.step(z[:, -2], U[:, -1]), atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_states_depend_causally_on_observations_and_inputs(family):
    model = create_driven_model(family)
    onset = 5
    perturbation = np.arange(9)[:, None] >= onset
    z = model.encode(X, U)
    for perturbed_z in (model.encode(X + perturbation, U), model.encode(X, U + perturbation)):
        change_by_time = np.abs(perturbed_z - z).max(axis=(0, 2))
        assert change_by_time[:onset].max() < 1e-6
        assert change_by_time[onset] > 1e-3


def test_the_gru_matches_its_equations_in_numpy():
    network = create_network("gru")
    h1, h2 = np.split(STATE, 2)
    h1 = apply_gru_layer(network.params["first"], h1, apply_dense(network.params["readout"], STATE))
    h2 = apply_gru_layer(network.params["second"], h2, h1)
    np.testing.assert_allclose(network.step(STATE), np.concatenate([h1, h2]), atol=1e-5)


def test_the_lstm_matches_its_equations_in_numpy():
    network = create_network("lstm")
    h1, h2, c1, c2 = np.split(STATE, 4)
    h1, c1 = apply_lstm_layer(network.params["first"], h1, c1, apply_dense(network.params["readout"], STATE))
    h2, c2 = apply_lstm_layer(network.params["second"], h2, c2, h1)
    np.testing.assert_allclose(network.step(STATE), np.concatenate([h1, h2, c1, c2]), atol=1e-5)


def test_the_custom_gru_derivative_matches_finite_differences():
    with jax.enable_x64():
        check_grads(jax.jit(Network.step), (create_network("gru"), STATE), order=1)


def test_the_kl_divergence_matches_quadrature():
    first = norm(0.3, 0.5)
    second = norm(-0.2, 1.5)
    expected = first.expect(lambda x: first.logpdf(x) - second.logpdf(x))
    actual = rssm.compute_kl_divergence(
        rssm.DiagonalGaussian(0.3, jnp.log(0.5)), rssm.DiagonalGaussian(-0.2, jnp.log(1.5))
    )
    assert actual == pytest.approx(expected, 1e-5)


def test_kl_balance_changes_the_gradients_but_not_the_value():
    def compute_loss(params, kl_weight, kl_balance):
        module = rssm.RSSM(OBSERVED_SIZE, LATENT_SIZE, kl_weight=kl_weight, kl_balance=kl_balance)
        _, loss = module.apply({"params": params}, STATE, X[0, 0], None, np.ones(2), method="infer")
        return loss

    def compute_kl_term(params, kl_balance):
        return compute_loss(params, 1.0, kl_balance) - compute_loss(params, 0.0, kl_balance)

    compute_kl_and_gradients = jax.jit(jax.value_and_grad(compute_kl_term), static_argnums=1)
    params = create_network("rssm").params
    value, gradients = compute_kl_and_gradients(params, 0.8)
    even_value, even_gradients = compute_kl_and_gradients(params, 0.5)
    assert value == pytest.approx(float(even_value), 1e-4)
    for layer, expected_ratio in {"prior": 0.8 / 0.5, "posterior": 0.2 / 0.5}.items():
        expected = expected_ratio * even_gradients[layer]["bias"]
        np.testing.assert_allclose(gradients[layer]["bias"], expected, rtol=1e-3)
