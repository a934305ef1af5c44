import jax
import numpy as np
import pytest

import conjax
from conjax.evaluation.latents import encode_pair
from conjax.evaluation.map_scores import score_alignment
from conjax.observations import build_view_matrix
from conjax.training.passes import ForwardPass, StepRandomness
from conjax.training.step import compute_objective
from tests.conftest import build_smoke_config
from tests.training.helpers import create_context, create_joint_variant, train_joint_variants


def compute_mean_squared_error(estimate, target):
    return float(np.mean(np.square(estimate - target)))


@pytest.mark.experiment
def test_the_literal_config_sums_the_commutation_errors_over_times_and_steps():
    config = conjax.load_config("lorenz_literal")
    config.model.latent = 4
    config.data.length = 6
    config.loss.horizon = 3
    config.loss.starts = 2
    config.train.batch = 2
    config.report.trajectories = 32
    config.report.forecast_steps = 60
    step_config, hyperparameters, source, state = create_joint_variant(config)
    network_a, network_b, h = state.pair
    start_times = np.array([1, 3])
    keys = jax.random.split(jax.random.key(0))
    _, batch = jax.jit(lambda: source.sample_batch(state.simulator_state, keys, 7))()

    @jax.jit
    def compute_terms():
        randomness = StepRandomness(start_times, keys)
        forward = ForwardPass(
            step_config.forward_config, state.pair, batch, randomness, source.observation_spec
        )
        return compute_objective(step_config, hyperparameters, forward, 0)

    def apply_map(z):
        return np.asarray(z) @ h.matrix.T + h.offset

    step_a = jax.jit(jax.vmap(network_a.step))
    step_b = jax.jit(jax.vmap(network_b.step))
    states_a, _ = network_a.encode(batch.a[:, :-1], None)
    states_b, _ = network_b.encode(batch.b[:, :-1], None)
    expected = compute_mean_squared_error(jax.vmap(jax.vmap(network_a.decode))(states_a), batch.a[:, 1:])
    expected += compute_mean_squared_error(jax.vmap(jax.vmap(network_b.decode))(states_b), batch.b[:, 1:])
    for time in range(config.data.length):
        z = states_a[:, time]
        w = apply_map(z)
        step_count = config.loss.horizon if time in start_times else 1
        for _ in range(step_count):
            z = step_a(z)
            w = step_b(w)
            expected += compute_mean_squared_error(apply_map(z), w)

    terms = compute_terms()
    assert set(terms) == {"loss", "task_a", "task_b", "commuting", "rollout", "inverse"}
    assert float(terms["loss"]) == pytest.approx(expected, rel=1e-4)


def test_the_observable_term_and_the_perturbation_follow_their_formulas():
    config = build_smoke_config(loss__observable=1.0, loss__normalize=False)
    step_config, _, source, state = create_joint_variant(config)
    terms = dict(step_config.terms)
    network_a, network_b, h = state.pair
    observation_spec = source.observation_spec
    keys = jax.random.split(jax.random.key(0), 16)
    randomness = StepRandomness(np.array([5, 9]), keys)
    perturbation = 0.5

    @jax.jit
    def compute_actual_and_expected():
        _, batch = source.sample_batch(state.simulator_state, keys, 17)
        arguments = (step_config.forward_config, state.pair, batch, randomness, observation_spec)
        forward = ForwardPass(*arguments, perturbation)

        noise = randomness.sample_normal(stream_index=2, shape=(2, 8)).swapaxes(0, 1).reshape(-1, 8)
        starts = forward.a.starts + perturbation * noise
        sheared = observation_spec.a.restore(forward.a.predictions) @ build_view_matrix("shear", 3).T
        decoded = jax.vmap(network_b.decode)(h.forward(forward.a.states))
        expected = {
            "rollout": conjax.rollout_loss(
                network_a.step, network_b.step, h.forward, starts, 3, normalize=False
            ),
            "observable": ((decoded - observation_spec.b.standardize(sheared)) ** 2).mean(),
            # The perturbation must not reach the prediction term.
            "prediction_a": terms["prediction_a"].function(ForwardPass(*arguments)),
        }
        actual = {name: terms[name].function(forward) for name in expected}
        return actual, expected

    actual, expected = jax.tree.map(float, compute_actual_and_expected())
    assert actual == pytest.approx(expected, rel=1e-4)


@pytest.mark.experiment
@pytest.mark.parametrize(
    "settings",
    [
        {"model__map": "realnvp", "data__observation": "warp", "loss__observable": 0.05},
        {"model__map": "orthogonal", "loss__perturbation": 0.1},
    ],
    ids=lambda settings: settings["model__map"],
)
def test_other_maps_and_terms_learn_a_conjugacy(settings):
    config = build_smoke_config(**settings)
    (result,) = train_joint_variants(300, config)
    held_out = create_context(config).dataset.held_out
    latents = encode_pair(result.state.pair, held_out.observed, held_out.burn_in_steps)
    scores = score_alignment(result.state.pair, latents)
    assert scores["pairing"] < 0.03
    assert scores["commutation_per_step"] < 0.3
