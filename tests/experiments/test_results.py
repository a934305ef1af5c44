import json

import numpy as np

import conjax
from conjax.storage.metrics_log import read_metrics_rows
from tests.training.helpers import simulate_lorenz


def test_a_run_stores_its_results_log_and_figures(smoke_run):
    results = json.loads((smoke_run / "results.json").read_text())
    assert results["status"] == "accepted"
    assert results["dt"] == 0.02
    assert set(results["valid_prediction_time"]) == {"conjugacy", "independent"}
    assert set(results["forecast_error"]) == {"conjugacy", "independent"}

    alignments = results["alignments"]
    assert list(alignments) == ["conjugacy", "procrustes", "least_squares", "mlp"]
    assert all(len(scores["rollout_error"]) == 50 for scores in alignments.values())
    assert alignments["conjugacy"]["commutation"] < alignments["procrustes"]["commutation"] / 10
    pairing = {name: scores["pairing"] for name, scores in alignments.items()}
    assert pairing["mlp"] < pairing["least_squares"] < pairing["procrustes"]

    assert [row["step"] for row in read_metrics_rows(smoke_run)] == list(range(50, 301, 50))
    figure_names = {path.name for path in smoke_run.glob("*.png")}
    assert figure_names == {"rollout_error.png", "attractors.png", "singular_values.png"}


def test_the_reported_scores_hold_on_trajectories_from_scipy(smoke_run):
    def compute_relative_error(residuals, states):
        return float(np.mean(np.square(residuals)) / np.var(states, axis=(0, 1)).mean())

    run = conjax.load_run(smoke_run)
    x = simulate_lorenz(40, 76)
    y = x @ np.array(run.results["observation_matrix"]).T
    z = np.asarray(run.a.encode(x))[:, 24:74]
    w = np.asarray(run.b.encode(y))[:, 24:74]
    mapped = np.asarray(run.h.forward(z))

    commutation = compute_relative_error(run.h.forward(run.a.step(z)) - run.b.step(mapped), mapped)
    pairing = compute_relative_error(mapped - w, w)
    rollout_residuals = (run.a.decode(run.h.inverse(run.b.step(w))) - x[:, 26:]) / x.std(axis=(0, 1))
    first_rollout_error = np.sqrt(np.mean(np.square(rollout_residuals)))

    reported = run.results["alignments"]["conjugacy"]
    ratios = np.divide(
        [commutation, pairing, first_rollout_error],
        [reported["commutation"], reported["pairing"], reported["rollout_error"][0]],
    )
    assert (abs(np.log(ratios)) < np.log(1.6)).all()
