import numpy as np
import pytest
import scipy.io
import scipy.signal

from conjax.shared_process import compute_unshared_fraction
from tests.conftest import ROOT
from tests.signals import simulate_lorenz

PENDULUM = ROOT.parent / "shared/data/pendulum/SinglePendulumDataForParameterEstimation.mat"
TIMES = np.arange(4000)[:, None]
NOISE = np.random.default_rng(5).normal(size=(4000, 3))
RUN = simulate_lorenz(4000, seed=11)
OTHER_RUN = simulate_lorenz(4000, seed=12)
COMMON_COMPONENTS = {
    "wave": np.sin(2 * np.pi * TIMES / 900),
    "hum": np.sin(2 * np.pi * TIMES / 7),
    "square wave": scipy.signal.square(2 * np.pi * TIMES / 300),
    "ramp": TIMES / 4000,
    "chirp": np.sin((TIMES / 500) ** 2),
    "random walk": np.cumsum(NOISE[:, :1], axis=0) / 30,
}


def measure_unshared(a, b, trial_count=1):
    a, b = (np.split((side - side.mean(axis=0)) / side.std(axis=0), trial_count) for side in (a, b))
    return compute_unshared_fraction(a, b, ignore_noise=True)


@pytest.mark.parametrize("amplitude", [30, 1e4])
@pytest.mark.parametrize("name", COMMON_COMPONENTS)
def test_a_common_component_of_any_amplitude_changes_no_answer(name, amplitude):
    common = amplitude * COMMON_COMPONENTS[name]
    assert measure_unshared(RUN + common, OTHER_RUN + common) > 0.6
    assert measure_unshared(RUN + common, RUN[:, ::-1] + 0.1 * NOISE + common) < 0.2


def test_trials_are_tested_like_one_recording():
    common = 30 * COMMON_COMPONENTS["wave"]
    assert measure_unshared(RUN + common, OTHER_RUN + common, trial_count=20) > 0.9
    assert measure_unshared(RUN + common, RUN + 0.1 * NOISE + common, trial_count=20) < 0.2


@pytest.mark.parametrize(
    ("a", "b"),
    [(RUN[:, :1], RUN[:, 2:]), (RUN, np.abs(RUN[:, :1])), (RUN[20:], RUN[:-20]), (RUN, RUN + NOISE)],
    ids=["other channel", "rectified", "delayed", "noisy"],
)
def test_an_indirect_view_of_the_same_run_is_shared(a, b):
    assert measure_unshared(a, b) < 0.35


def test_white_sensor_noise_on_a_periodic_orbit_is_not_a_process():
    orbit = np.sin(TIMES / 9)
    assert measure_unshared(orbit + 0.1 * NOISE[:, :1], orbit + 0.1 * NOISE[:, 1:2]) == 0
    assert measure_unshared(30 * orbit + RUN, 30 * orbit + NOISE) > 0.9


@pytest.mark.skipif(not PENDULUM.exists(), reason="needs the outside data")
def test_the_measured_angle_and_velocity_are_one_process():
    for trial in scipy.io.loadmat(PENDULUM)["Y_id"].ravel():
        angle, velocity = np.reshape(trial if len(trial) == 2 else trial.T, (2, -1, 1))
        assert measure_unshared(angle, velocity) < 0.35
