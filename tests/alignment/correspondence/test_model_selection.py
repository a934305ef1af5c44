"""The simplest family of maps that fits is selected."""

import numpy as np
from numpy.random import default_rng

import conjax
from tests.alignment.helpers import HENON, OTHER_HENON, SHEAR, compute_relative_error, get_decision

ROTATION = np.array([[0.6, -0.8], [0.8, 0.6]])


def test_a_rotation_is_orthogonal_and_a_slight_shear_is_affine():
    result = conjax.align(HENON, OTHER_HENON @ ROTATION.T)
    assert result.map == "orthogonal"
    assert compute_relative_error(result.matrix, ROTATION) < 0.01
    assert conjax.align(HENON, OTHER_HENON @ (ROTATION + np.diag([0.03, 0])).T).map == "affine"


def test_a_family_that_is_too_rigid_is_no_evidence_of_a_difference():
    result = conjax.align(HENON, OTHER_HENON @ SHEAR.T, map="orthogonal")
    assert result.map == "orthogonal"
    assert get_decision(result) == ("inconclusive", "control")


def test_a_warp_gets_a_flow_that_commutes_and_inverts_exactly():
    def warp_states(states, amplitude):
        x, y = states.T
        return np.column_stack([x, y + amplitude * np.sin(3 * x)])

    result = conjax.align(HENON, warp_states(OTHER_HENON, 0.3))
    assert (result.verdict, result.map, result.matrix) == ("conjugate", "flow", None)

    image = warp_states(result.forward(HENON), -0.3)
    x, y = image[:-1].T
    henon_successors = np.column_stack([1 - 1.4 * x**2 + y, 0.3 * x])
    assert np.abs(image[1:] - henon_successors).mean() < 0.02

    distant_points = 3 * default_rng(0).normal(size=(5, 7, 2))
    np.testing.assert_allclose(result.inverse(result.forward(distant_points)), distant_points, atol=1e-6)
