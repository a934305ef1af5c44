"""Step functions refine the map, and their losses are reported."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.random import default_rng

import conjax
from conjax import Recording
from tests.alignment.helpers import HENON, OTHER_HENON, SHEAR, compute_relative_error, get_decision


def step_henon(x):
    return jnp.array([1 - 1.4 * x[0] ** 2 + x[1], 0.3 * x[0]])


def step_sheared_henon(y):
    return SHEAR @ step_henon(np.linalg.inv(SHEAR) @ y)


def test_step_functions_refine_the_map():
    noisy_states = OTHER_HENON @ SHEAR.T + 0.05 * default_rng(0).normal(size=HENON.shape)
    without_steps = conjax.align(HENON, noisy_states)
    assert without_steps.losses is None

    with_steps = conjax.align(Recording(HENON, step_henon), Recording(noisy_states, step_sheared_henon))
    assert with_steps.verdict == "conjugate"
    error = compute_relative_error(with_steps.matrix, SHEAR)
    assert error < 1e-3
    assert error < compute_relative_error(without_steps.matrix, SHEAR) / 3


def test_a_wrong_step_function_is_reported_with_the_public_commuting_loss():
    def step_wrongly(y):
        return step_sheared_henon(y) / 5

    result = conjax.align(Recording(HENON, step_henon), Recording(OTHER_HENON @ SHEAR.T, step_wrongly))
    assert get_decision(result) == ("inconclusive", "step functions")

    expected_loss = conjax.commuting_loss(
        step_henon, step_wrongly, lambda x: result.matrix @ x + result.offset, jnp.array(HENON)
    )
    # The reported loss is on the held-out states only.
    assert result.losses["commuting"] == pytest.approx(float(expected_loss), rel=0.25)
