import numpy as np
import pytest

import conjax
from conjax.transfer.observation_model import fit_observation_model
from conjax.transfer.results import judge_transfer
from tests.transfer.example_systems import (
    NOISE_STD,
    apply_sensor,
    observe_with_noise,
    simulate_lorenz,
    simulate_rossler,
    standardize_trial,
)

# Lorenz-63 is symmetric under this reflection, so unpaired data determines a sensor only up to it.
LORENZ_SYMMETRY = np.array([-1, -1, 1])
MAX_MISFIT = conjax.base_config().transfer.max_misfit


def test_the_dynamics_recover_an_unknown_sensor_and_its_noise():
    a = simulate_lorenz(0, 8000)
    b = observe_with_noise(simulate_lorenz(1, 300))
    fit = fit_observation_model("refined", standardize_trial(a), standardize_trial(b), seed=0)

    (observations,) = fit.observations
    rms_errors = []
    for states in (a, a * LORENZ_SYMMETRY):
        expected = (apply_sensor(states) - b.mean(axis=0)) / b.std(axis=0)
        rms_errors.append(np.sqrt(np.mean((observations - expected) ** 2)))
    assert min(rms_errors) < 0.02
    np.testing.assert_allclose(np.sqrt(np.diag(fit.noise_covariance)), NOISE_STD, rtol=0.2)
    assert judge_transfer(fit.statistics, {}, MAX_MISFIT).status == "accepted"


@pytest.mark.parametrize(
    "generate_states",
    [
        pytest.param(lambda: simulate_lorenz(1, 300, rho=45.0), id="parameter"),
        pytest.param(lambda: simulate_rossler(300), id="system"),
        pytest.param(lambda: np.random.default_rng(0).normal(size=(300, 3)), id="noise"),
    ],
)
def test_another_system_is_rejected(generate_states):
    a = standardize_trial(simulate_lorenz(0, 8000))
    b = standardize_trial(observe_with_noise(generate_states()))
    fit = fit_observation_model("refined", a, b, seed=0)
    assert judge_transfer(fit.statistics, {}, MAX_MISFIT).reason.startswith("not A's system")
