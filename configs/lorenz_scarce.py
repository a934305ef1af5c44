"""Trains two GRUs on the same 500 samples of Lorenz-63, with 10% observation noise.

    conjax train --config=lorenz_scarce

It takes under a minute on one core. The run is accepted, with a valid prediction time near 1.2 Lyapunov
times.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.data.observation = "identity"
    config.data.samples = 500
    config.data.noise = 0.1
    config.data.length = 32
    config.loss.burn_in = 8
    config.loss.prediction = 0.0
    config.loss.commuting = 0.03
    config.loss.rollout = 0.03
    config.loss.pairing = 0.03
    config.loss.conditioning = 3e-5
    config.loss.perturbation = 0.5
    config.train.weight_decay = 0.1
    config.train.batch = 16
    config.train.steps = 1000
    config.report.long_run_steps = 4000
    return config
