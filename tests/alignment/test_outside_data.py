"""Real networks, neurons and a pendulum. The tests are skipped without that data, which is kept elsewhere."""

import numpy as np
import pytest
from scipy.io import loadmat

import conjax
from examples import align_reaching as reaching
from examples.align_lowrank_rnns import compute_map_errors, load_networks, record_cycle
from tests.alignment.helpers import compute_relative_error, get_decision
from tests.conftest import ROOT

DATA = ROOT.parent / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the outside data is absent")


@pytest.fixture(scope="module")
def pendulum_segments():
    cells = loadmat(DATA / "pendulum" / "SinglePendulumDataForParameterEstimation.mat")["Y_id"]
    return [segment.T for segment in cells.flat]


def test_a_student_network_is_conjugate_to_its_teacher():
    teacher, student, reference_matrix = load_networks(DATA / "lowrank_rnn")
    a = record_cycle(teacher, (1.0, 0.0))
    b = record_cycle(student, (0.0, 1.0))
    _, reference_residual = compute_map_errors(lambda states: states @ reference_matrix.T, a, b)
    assert reference_residual == pytest.approx(0.108, abs=0.002)

    result = conjax.align(a, b, fit_time_scale=True)
    distance, residual = compute_map_errors(result.forward, a, b)
    assert result.verdict == "conjugate"
    assert distance < 0.12
    assert residual < 0.09
    assert result.time_scale == pytest.approx(48.4 / 49.6, abs=0.002)


def test_the_pendulum_is_conjugate_to_its_delay_embedding(pendulum_segments):
    angles = [segment[:, 0] for segment in pendulum_segments]
    assert conjax.align(pendulum_segments, angles).verdict == "conjugate"


def test_a_shear_of_the_pendulum_is_recovered(pendulum_segments):
    shear = np.array([[1.0, 0.7], [0.0, 1.5]])
    result = conjax.align(pendulum_segments, [segment @ shear.T for segment in pendulum_segments[::-1]])
    assert result.verdict == "conjugate"
    assert compute_relative_error(result.matrix, shear, -shear) < 0.01


def test_two_parts_of_one_decaying_oscillation_are_not_different(pendulum_segments):
    # The period depends on the amplitude, so the later part looks like a slightly faster copy.
    result = conjax.align(pendulum_segments[:2], pendulum_segments[2:])
    assert get_decision(result) == ("inconclusive", "time scale")


@pytest.mark.parametrize(("trial_count", "unit_count", "min_r_squared"), [(168, 200, 0.6), (130, 120, 0.45)])
def test_a_decoder_transfers_across_reaching_sessions(trial_count, unit_count, min_r_squared):
    def load_subset(name):
        session = reaching.load_session(DATA / "reaching" / f"session_{name}.npz")
        return reaching.split_session(session, np.random.default_rng(50), trial_count, unit_count)[0]

    a = load_subset("a")
    b = load_subset("b")
    result = conjax.align(a.rates, b.rates)
    decode = reaching.fit_decoder(a)
    assert reaching.compute_r_squared(lambda rates: decode(result.inverse(rates)), b) > min_r_squared
    assert get_decision(result) == ("inconclusive", "noise")
    assert result.forward(a.rates).std(axis=(0, 1)).sum() < b.rates.std(axis=(0, 1)).sum()
