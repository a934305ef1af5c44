"""The state of a driven system is reconstructed from one output and its input."""

import numpy as np
import pytest
from numpy.random import default_rng

from benchmarks import align_kinds as kinds
from tests.alignment.helpers import align_and_check, assert_contains_number


def test_one_output_and_its_input_give_the_state_and_its_poles():
    pole = 0.95 * np.exp(0.3j)
    inputs = default_rng(0).normal(size=(3, 2000))
    a = kinds.record_linear_plant_output(default_rng(0), inputs[0], pole, 0.5, 0.05)
    b = kinds.record_linear_plant_output(default_rng(1), inputs[1], pole, 0.5, 0.05)
    result = align_and_check(a, b)
    assert (result.verdict, result.a.kept) == ("conjugate", 2)
    assert result.a.delays > 1
    np.testing.assert_allclose(result.a.multipliers[0][:2], [pole.real, pole.imag], atol=0.005)

    image = result.forward(a.states)[50:, 0]
    assert np.corrcoef(image, a.states[50:, 0])[0, 1] > 0.99
    assert image.std() == pytest.approx(b.states.std(), rel=0.15)

    faster = kinds.record_linear_plant_output(default_rng(2), inputs[2], pole**1.3, 0.5, 0.05)
    assert_contains_number(align_and_check(a, faster).witness, 1.3 * 0.3, 0.005)
