import jax
import numpy as np
import pytest

import conjax
from conjax.diagnostics import CrossPredictionMetrics
from tests.signals import render_pendulum

Z = np.random.default_rng(0).normal(size=(200, 4))
SHEAR = np.eye(4) + np.eye(4, k=1)
PROJECTION = np.diag([1.0, 1, 1, 0])


def judge_affine_map(matrix, w, offset=0.0):
    return conjax.judge(conjax.diagnose(lambda z: matrix @ z + offset, Z, w))


def test_a_true_map_is_accepted_and_measured():
    diagnostics = conjax.diagnose(lambda z: SHEAR @ z, Z, Z @ SHEAR.T)
    assert conjax.judge(diagnostics).status == "accepted"
    np.testing.assert_allclose(diagnostics.singular_values, np.linalg.svd(SHEAR)[1], rtol=1e-5)
    assert diagnostics.condition_number == pytest.approx(np.linalg.cond(SHEAR), 1e-4)
    assert diagnostics.spread == pytest.approx(1)


@pytest.mark.parametrize(
    ("matrix", "w", "offset", "cause"),
    [
        (1e-3 * np.eye(4), Z, 0.0, "collapsed"),
        (np.eye(4), np.ones_like(Z), 0.0, "collapsed"),
        (PROJECTION, Z @ PROJECTION, 0.0, "singular"),
        (np.eye(4), Z, 5.0, "misses"),
        (np.eye(4)[::-1], Z, 0.0, "misses"),
        (np.eye(4) * np.nan, Z, 0.0, "not finite"),
    ],
)
def test_useless_maps_are_rejected_with_a_remedy(matrix, w, offset, cause):
    result = judge_affine_map(matrix, w, offset)
    assert result.status == "rejected" and result.reason.startswith(cause) and result.remedy


def test_a_flow_is_read_by_its_jacobian_determinants():
    diagnostics = conjax.diagnose(lambda z: jax.numpy.sinh(z), Z[:16], np.sinh(Z[:16]))
    log_dets = np.log(np.cosh(Z[:16])).sum(axis=1)
    np.testing.assert_allclose(diagnostics.log_det, [log_dets.min(), log_dets.max()], rtol=1e-4)


@pytest.mark.parametrize("scales", [[1e-3] * 4, [1e6] * 4, [1, 1, 1, 1e-5]])
def test_an_exact_map_is_accepted_in_any_units(scales):
    assert judge_affine_map(np.diag(scales), Z * scales).status == "accepted"


@pytest.mark.parametrize(("size", "rotated"), [(30, False), (1e4, False), (30, True)])
def test_one_large_shared_coordinate_does_not_hide_unrelated_ones(size, rotated):
    generator = np.random.default_rng(0)
    z, w = generator.normal(size=(2, 500, 8))
    z[:, 7] = w[:, 7] = size * z[:, 7]
    rotation = np.linalg.qr(generator.normal(size=(8, 8)))[0] if rotated else np.eye(8)
    diagnostics = conjax.diagnose(lambda z: z, z @ rotation, w @ rotation)
    assert diagnostics.pairing < 0.02 and conjax.judge(diagnostics).reason.startswith("misses")
    noisy = z + 0.1 * generator.normal(size=z.shape)
    assert conjax.judge(conjax.diagnose(lambda z: z, z @ rotation, noisy @ rotation)).status == "accepted"


def test_a_few_saturated_units_do_not_spoil_a_good_map():
    generator = np.random.default_rng(0)
    z = generator.normal(size=(500, 2)) @ generator.normal(size=(2, 12))
    z_saturated, w_saturated = 1 + 1e-3 * generator.normal(size=(2, 500, 4))
    diagnostics = conjax.diagnose(lambda z: z, np.hstack([z, z_saturated]), np.hstack([z, w_saturated]))
    assert conjax.judge(diagnostics).status == "accepted"


def test_pytrees_and_complex_states_are_read_as_their_real_coordinates():
    def h(z):
        return {"rotated": 2j * z[0], "kept": z[1]}

    z = (Z[:, 0] + 1j * Z[:, 1], Z[:, 2:])
    diagnostics = conjax.diagnose(h, z, h(z))
    np.testing.assert_allclose(diagnostics.singular_values, [2, 2, 1, 1], rtol=1e-5)
    assert conjax.judge(diagnostics).status == "accepted"
    assert conjax.judge(conjax.diagnose(h, z, h((z[0].conj(), z[1])))).status == "rejected"


@pytest.mark.parametrize(
    ("transfer", "cause"),
    [((0.9, 0, 0), "does not commute"), ((0, 0.9, 0), "misses B's"), ((0, 0, np.nan), "misses A's")],
)
def test_a_run_must_commute_and_carry_predictions_both_ways(transfer, cause):
    diagnostics = conjax.diagnose(lambda z: z, Z, Z)
    assert conjax.judge(diagnostics, transfer=CrossPredictionMetrics(0, 0, 0)).status == "accepted"
    assert conjax.judge(diagnostics, transfer=CrossPredictionMetrics(*transfer)).reason.startswith(cause)


def create_two_tones(sample_count, channel_count):
    times = np.arange(sample_count)[:, None]
    phases = np.random.default_rng(1).uniform(0, 2 * np.pi, (2, channel_count))
    return np.sin(times / 11 + phases[0]) + np.sin(times / 2.7 + phases[1])


@pytest.mark.parametrize("channel_count", [1, 3, 8])
@pytest.mark.parametrize("amplitude", [10, 300, 1e4])
def test_shared_tones_of_any_amplitude_do_not_hide_independent_noise(amplitude, channel_count):
    noise, other_noise = np.random.default_rng(0).normal(size=(2, 500, channel_count))
    z = noise + amplitude * create_two_tones(500, channel_count)
    unrelated = conjax.diagnose(lambda z: z, z, z - noise + other_noise)
    assert unrelated.pairing < 0.03 and unrelated.unshared > 0.9
    assert conjax.judge(unrelated).reason.startswith("misses B's states apart from periodic")
    assert conjax.judge(conjax.diagnose(lambda z: z, z, z + 0.1 * other_noise)).status == "accepted"


def test_an_approximate_map_of_a_periodic_orbit_is_accepted():
    z = create_two_tones(2000, 4)
    assert conjax.judge(conjax.diagnose(lambda z: z, z, z + 0.02 * np.tanh(z[:, ::-1]))).status == "accepted"


def test_a_majority_of_nearly_constant_coordinates_does_not_decide():
    frames = render_pendulum(600)
    first_noise, second_noise = 1e-3 * np.random.default_rng(0).normal(size=(2, *frames.shape))
    diagnostics = conjax.diagnose(lambda z: z, frames + first_noise, frames + second_noise)
    assert diagnostics.mismatch < 0.1 and conjax.judge(diagnostics).status == "accepted"
