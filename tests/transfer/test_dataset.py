import numpy as np
import pytest

import conjax
from conjax.config.loading import override_fields
from conjax.transfer.dataset import build_transfer_dataset
from tests.transfer.example_systems import apply_sensor, observe_with_noise, simulate_lorenz


def build_file_config(directory, a, b, settings):
    np.save(directory / "a.npy", a)
    np.save(directory / "b.npy", b)
    paths = {"data.a": str(directory / "a.npy"), "data.b": str(directory / "b.npy")}
    return override_fields(conjax.load_config("transfer"), paths | settings)


def test_b_alone_trains_on_the_first_four_fifths_of_its_recording(tmp_path):
    b = observe_with_noise(simulate_lorenz(1, 300))
    config = build_file_config(tmp_path, simulate_lorenz(0, 1000), b, {"train.joint": False})
    dataset = build_transfer_dataset(config, None, None, 0)

    expected = (b[:240] - b[:240].mean(axis=0)) / b[:240].std(axis=0)
    np.testing.assert_allclose(dataset.target_dataset.source.series.b, expected, atol=1e-5)
    assert dataset.metadata["training_samples"] == 240
    assert dataset.metadata["held_out_samples"] == 60


@pytest.mark.parametrize(
    ("b_row_count", "settings", "cause"),
    [
        (49, {}, "B has 49 samples"),
        (300, {"transfer.sensor": "linear"}, "choose from refined, affine, flow, timeless"),
        (60, {"data.stride": 10}, "B's trials are too short"),
    ],
)
def test_unusable_data_is_rejected(b_row_count, settings, cause, tmp_path):
    config = build_file_config(tmp_path, simulate_lorenz(0, 1000), simulate_lorenz(1, b_row_count), settings)
    with pytest.raises(ValueError, match=cause):
        build_transfer_dataset(config, None, None, 0)


@pytest.mark.experiment
def test_a_transfer_between_files_forecasts_in_the_units_of_b_and_beats_b_alone(tmp_path):
    a = simulate_lorenz(0, 8000)
    b = observe_with_noise(simulate_lorenz(1, 300))
    config = build_file_config(tmp_path, a, b, {"train.steps": 1000})
    results = conjax.train(config, tmp_path / "run", progress=False)
    assert results["status"] == "accepted"
    assert results["stride"] == 1

    run = conjax.load_run(tmp_path / "run")
    states = simulate_lorenz(2, 64 * 200)
    history = observe_with_noise(states, seed=1).reshape(64, 200, 4)[:, :30]
    future = apply_sensor(states).reshape(64, 200, 4)[:, 30:]
    transferred_time = conjax.valid_prediction_time(run.b.forecast(history, 170), future)
    alone_time = conjax.valid_prediction_time(run.twins[1].forecast(history, 170), future)
    assert transferred_time > max(1.3 * alone_time, 90)
