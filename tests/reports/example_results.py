"""Small results of runs and studies, with values whose statistics are known in closed form."""

import numpy as np

import conjax
from conjax.reports.study_statistics import summarize_comparison
from conjax.storage.files import to_json_compatible

ALIGNMENT_METRICS = {
    "commutation": 2e-5,
    "commutation_per_step": 0.004,
    "pairing": 0.25,
    "inverse_pairing": None,
    "rollout_error": [0.01, 0.1, 0.5],
}


def build_run_results(pairing=0.25, lyapunov_exponent=0.9, **overrides):
    distances = {"state_space_divergence": 0.5, "power_spectrum_distance": 0.125}
    results = {
        "status": "accepted",
        "alignments": {"conjugacy": ALIGNMENT_METRICS | {"pairing": pairing}},
        "guard": {"condition_number": 12.0, "spread": 0.98},
        "forecast_error_by_step": {"conjugacy": [0.02, 0.3], "persistence": [0.2, 1.5]},
        "valid_prediction_time": {"conjugacy": 3.0, "independent": 2.0},
        "valid_prediction_time_by_model": {"conjugacy": {"a": 3.5, "b": 2.5}},
        "valid_prediction_time_unit": "steps",
        "long_run": {
            "conjugacy": distances | {"lyapunov_spectrum": [lyapunov_exponent, -14.0]},
            "floor": {"state_space_divergence": 0.04, "power_spectrum_distance": 0.01},
        },
        "models": {"a": {"parameters": 100}, "b": {"parameters": 200}},
        "map_parameters": 30,
        "training_gflop": {"conjugacy": 7.0},
        "training_seconds": {"conjugacy": 11.0},
    }
    return results | overrides


def build_study_results(runs_by_arm, metric_names, name="table"):
    rows = []
    for arm_name, runs in runs_by_arm.items():
        runs_by_directory = {f"seed{seed}": results for seed, results in enumerate(runs)}
        rows.append({"name": arm_name, "alignment": "conjugacy", "runs": runs_by_directory, "tuning": None})
    comparison = conjax.Comparison(name, [conjax.Arm(arm_name) for arm_name in runs_by_arm], 2, metric_names)
    return to_json_compatible({"comparisons": [summarize_comparison(comparison, rows)]})


def build_runs(pairings):
    return [build_run_results(pairing, lyapunov_exponent=np.log2(pairing)) for pairing in pairings]
