import jax
import numpy as np
import pytest

import conjax
from conjax.data.file_dataset import build_file_dataset
from conjax.systems import SYSTEMS
from tests.conftest import NO_TWINS_OR_FIGURES, ROOT, build_smoke_config
from tests.signals import render_pendulum

PENDULUM = ROOT.parent / "shared" / "data" / "pendulum" / "SinglePendulumDataForParameterEstimation.mat"


def simulate_driven_oscillator():
    """Returns ragged trials by view and name. A has 2 channels far from zero, and B has 5 and a gap."""
    rng = np.random.default_rng(0)
    transition_matrix = 0.97 * np.array([[0.95, -0.3], [0.3, 0.95]])
    sensor_matrix = rng.normal(size=(2, 5))
    recordings = {"a": {}, "b": {}, "inputs": {}}
    for index in range(8):
        inputs = rng.normal(size=(150 + 20 * index, 1))
        states = [rng.normal(size=2)]
        for (force,) in inputs[:-1]:
            states.append(transition_matrix @ states[-1] + [force, 0])
        recordings["a"][f"trial_{index}"] = np.array(states) + 500
        recordings["b"][f"trial_{index}"] = states @ sensor_matrix
        recordings["inputs"][f"trial_{index}"] = inputs
    recordings["b"]["trial_2"][70:75] = np.nan
    return recordings


def simulate_lorenz_trials(trial_count, length):
    """Returns standardized (trial_count, length, 3) states."""
    system = SYSTEMS["lorenz"]
    initial_states = system.draw_states(jax.random.key(3), trial_count)
    states = np.moveaxis(system.trajectories(initial_states, None, length), -1, 0)
    return (states - states.mean(axis=(0, 1))) / states.std(axis=(0, 1))


def train_on_arrays(directory, array_by_field, **settings):
    """Saves each array as the file of a `data` field, and trains in `directory / "run"`."""
    paths = {}
    for field, array in array_by_field.items():
        path = directory / f"{field}.npy"
        np.save(path, array)
        paths[f"data__{field}"] = str(path)
    weights = {f"loss__{name}": 0.05 for name in ("commuting", "rollout", "pairing")}
    config = build_smoke_config(**paths, **weights, **NO_TWINS_OR_FIGURES, **settings)
    return conjax.train(config, directory / "run", progress=False)


def compute_r2(predictions, targets):
    mean_squared_errors = np.mean(np.square(predictions - targets), axis=0)
    return 1 - np.mean(mean_squared_errors / targets.var(axis=0))


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    ("series", "cause"),
    [(np.random.default_rng(0).normal(size=(25, 2)), "too short"), (np.ones((200, 2)), "constant")],
)
def test_unusable_recordings_are_rejected(series, cause, tmp_path):
    np.save(tmp_path / "a.npy", series)
    with pytest.raises(ValueError, match=cause):
        build_file_dataset(build_smoke_config(data__a=str(tmp_path / "a.npy")), None, 1)


@pytest.mark.experiment
def test_two_driven_views_with_gaps_train_and_predict_in_their_own_units(tmp_path):
    recordings = simulate_driven_oscillator()
    paths = {}
    for name, trials in recordings.items():
        np.savez(tmp_path / f"{name}.npz", **trials)
        paths[f"data__{name}"] = f"{tmp_path / name}.npz:trial_*"
    config = build_smoke_config(**paths, **NO_TWINS_OR_FIGURES, train__steps=600)
    results = conjax.train(config, tmp_path / "run", progress=False)
    assert results["status"] == "accepted"
    assert results["observation_matrix"] is None
    assert results["stride"] == 1

    run = conjax.load_run(tmp_path / "run")
    inputs = recordings["inputs"]["trial_0"]
    for model, name in ((run.a, "a"), (run.b, "b")):
        observations = recordings[name]["trial_0"]
        states = model.encode(observations, inputs)[20:-2]
        two_step_predictions = model.decode(model.step(states, inputs[21:-1]))
        errors = (two_step_predictions - observations[22:]) / observations.std(axis=0)
        assert compute_rms(errors) < 0.15

    recordings["a"]["trial_1"][0] += 1
    np.savez(tmp_path / "a.npz", **recordings["a"])
    with pytest.raises(ValueError, match="checksum"):
        conjax.train(config, tmp_path / "run", progress=False)


@pytest.mark.skipif(not PENDULUM.exists(), reason="needs the external data")
@pytest.mark.experiment
def test_the_measured_pendulum_is_forecast_a_period_ahead(tmp_path):
    config = build_smoke_config(data__a=f"{PENDULUM}:Y_id", train__steps=1500, **NO_TWINS_OR_FIGURES)
    results = conjax.train(config, tmp_path, progress=False)
    assert results["status"] == "accepted"
    assert results["dt"] == pytest.approx(0.001 * results["stride"])
    errors = results["forecast_error_by_step"]
    assert compute_rms(errors["conjugacy"]) < compute_rms(errors["persistence"]) / 10


@pytest.mark.experiment
@pytest.mark.parametrize(
    ("b_signal", "amplitude", "period", "expected_status"),
    [
        ("another run", 1.5, 900, "rejected"),
        ("white noise", 1.5, 900, "rejected"),
        ("another run", 30, 900, "rejected"),
        ("the same run", 30, 900, "accepted"),
        ("another run", 6, 7, "rejected"),
        ("the same run", 1.5, 900, "accepted"),
    ],
)
def test_a_shared_sinusoid_does_not_decide_the_guard(b_signal, amplitude, period, expected_status, tmp_path):
    a, other_run = simulate_lorenz_trials(2, 6000)
    noise = np.random.default_rng(0).normal(size=a.shape)
    signals = {"another run": other_run, "white noise": noise, "the same run": a[:, ::-1] + 0.1 * noise}
    sinusoid = amplitude * np.sin(2 * np.pi * np.arange(6000) / period)[:, None]
    stride = 0 if amplitude == 30 else 1  # The automatic stride follows a large sinusoid.

    arrays = {"a": a + sinusoid, "b": signals[b_signal] + sinusoid}
    results = train_on_arrays(tmp_path, arrays, data__stride=stride, train__steps=1000)
    assert results["status"] == expected_status, results["guard"]


@pytest.mark.experiment
def test_unequal_sensors_predict_each_other_on_a_separate_recording(tmp_path):
    rng = np.random.default_rng(0)
    a = simulate_lorenz_trials(2, 4000)
    sensor_matrix = rng.normal(size=(3, 7))
    b = np.tanh(0.4 * a @ sensor_matrix) + 0.01 * rng.normal(size=(2, 4000, 7))
    arrays = {"a": a[0], "b": b[0], "test_a": a[1, :1500], "test_b": b[1, :1500]}
    results = train_on_arrays(tmp_path, arrays, model__latent=16, model__latent_b=12, train__steps=1000)
    assert results["status"] == "accepted"
    assert results["training_samples"] == 4000
    assert results["held_out_samples"] == 1500

    run = conjax.load_run(tmp_path / "run")
    r2_by_direction = {
        "a_to_b": compute_r2(run.a_to_b(a[1])[20:-1], b[1, 21:]),
        "b_to_a": compute_r2(run.b_to_a(b[1])[20:-1], a[1, 21:]),
    }
    assert min(r2_by_direction.values()) > 0.98
    assert r2_by_direction == pytest.approx(results["cross_prediction_r2"], abs=0.01)


@pytest.mark.experiment
def test_b_to_a_from_a_noisy_sensor_is_as_accurate_as_a_regression(tmp_path):
    a = simulate_lorenz_trials(2, 6000)
    b = a + 0.4 * np.random.default_rng(0).normal(size=a.shape)
    train_on_arrays(tmp_path, {"a": a[0], "b": b[0]}, data__stride=1, train__steps=1000)
    run = conjax.load_run(tmp_path / "run")

    a_states = np.asarray(run.a.encode(a))
    b_features = np.pad(run.b.encode(b), ((0, 0), (0, 0), (0, 1)), constant_values=1)
    coefficients = np.linalg.lstsq(b_features[0], a_states[0])[0]
    regression_r2 = compute_r2(run.a.decode(b_features[1] @ coefficients)[:-1], a[1, 1:])
    assert compute_r2(run.b_to_a(b[1])[:-1], a[1, 1:]) > regression_r2 - 0.005


@pytest.mark.experiment
def test_short_trials_shorten_the_sequences(tmp_path):
    arrays = {"a": simulate_lorenz_trials(200, 31)}
    results = train_on_arrays(tmp_path, arrays, data__length=48, loss__burn_in=12, loss__horizon=10)
    assert results["status"] == "accepted"
    assert results["length"] == 30
    assert results["training_samples"] == 160 * 31


@pytest.mark.experiment
def test_background_pixels_decide_neither_the_forecast_error_nor_the_guard(tmp_path):
    frames = render_pendulum(3000)
    results = train_on_arrays(tmp_path, {"a": frames}, model__latent=16, train__steps=800, data__stride=1)

    model = conjax.load_run(tmp_path / "run").a
    predictions = model.decode(model.encode(frames))
    model_error = np.square(predictions[1300:1700] - frames[1301:1701]).mean()
    persistence_error = np.square(np.diff(frames[1300:1701], axis=0)).mean()
    assert model_error < persistence_error

    errors = results["forecast_error_by_step"]
    assert errors["conjugacy"][0] < errors["persistence"][0]
    # The status also depends on the commutation of the latents, for which this run is too short.
    assert results["guard"]["b_to_a"] < conjax.GuardLimits().max_mismatch
