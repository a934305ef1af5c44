"""Maps between driven nonlinear systems, on shared and on independent inputs."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.random import default_rng

import conjax
from benchmarks import align_kinds as kinds
from conjax import Recording
from tests.alignment.helpers import SHEAR, align_and_check, compute_relative_error

EMBEDDING = default_rng(5).normal(size=(2, 20))
OTHER_EMBEDDING = default_rng(6).normal(size=(2, 20))


def record_tanh_network(input_seed, gain, sensor_matrix):
    inputs = default_rng(input_seed).normal(size=1500)
    weights = gain * np.array([[0.6, -0.8], [0.8, 0.6]])
    states = [np.zeros(2)]
    for value in inputs[:-1]:
        states.append(np.tanh(weights @ states[-1] + [0.6 * value, 0.2]))
    return Recording(np.array(states) @ sensor_matrix.T, inputs=inputs)


def record_flip_flop(bit_count, input_seed, embedding, *, with_step=False):
    """Each bit is a bistable unit, which a pulse on its own input sets."""
    inputs = default_rng(input_seed).choice([-1.0, 0.0, 1.0], (40, 80, 2), p=[0.03, 0.94, 0.03])
    encoder = embedding[:bit_count]
    decoder = np.linalg.pinv(encoder)

    def step(x, u, tanh=jnp.tanh):
        return tanh(2 * x @ decoder + 4 * u[..., :bit_count]) @ encoder

    initial_states = np.full((40, bit_count), 0.9) @ encoder
    states = kinds.iterate_update(lambda x, u: step(x, u, np.tanh), initial_states, inputs)
    return Recording(states, step if with_step else None, inputs)


@pytest.mark.parametrize(("input_seed", "method"), [(0, "rows"), (1, "simulations")])
def test_the_shear_of_a_driven_system_is_recovered(input_seed, method):
    result = conjax.align(record_tanh_network(0, 0.9, np.eye(2)), record_tanh_network(input_seed, 0.9, SHEAR))
    assert (result.verdict, result.matched) == ("conjugate", method)
    assert compute_relative_error(result.matrix, SHEAR) < 0.02


def test_a_driven_system_with_another_gain_is_different():
    result = conjax.align(record_tanh_network(0, 0.9, np.eye(2)), record_tanh_network(0, -0.4, SHEAR))
    assert result.verdict == "different"
    assert result.score > 0.2


@pytest.mark.parametrize("seed", range(3))
def test_a_rotation_tuned_by_its_input_is_conjugate_to_itself(seed):
    a = kinds.record_tuned_rotation(default_rng(seed))
    b = kinds.record_tuned_rotation(default_rng(seed + 9))
    assert align_and_check(a, b).verdict == "conjugate"


@pytest.mark.parametrize("with_step", [False, True])
def test_flip_flops_are_compared_under_independent_inputs(with_step):
    a = record_flip_flop(2, 0, EMBEDDING, with_step=with_step)
    result = align_and_check(a, record_flip_flop(2, 1, OTHER_EMBEDDING, with_step=with_step))
    assert result.verdict == "conjugate"
    expected_states = record_flip_flop(2, 0, OTHER_EMBEDDING).states
    np.testing.assert_allclose(result.forward(a.states), expected_states, atol=0.1)

    result = align_and_check(a, record_flip_flop(1, 1, OTHER_EMBEDDING, with_step=with_step))
    assert result.verdict == "different"
    assert re.search(r"attractors of 4 .* b 2 ", result.witness)


def test_trials_with_equal_inputs_are_paired_in_any_order():
    a = record_flip_flop(2, 0, EMBEDDING)
    b = record_flip_flop(2, 0, OTHER_EMBEDDING)
    order = default_rng(0).permutation(40)
    result = align_and_check(a, Recording(b.states[order], inputs=b.inputs[order]))
    assert result.matched == "rows"
    assert result.score < 1e-3
