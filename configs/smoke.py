"""Trains two very small models on Lorenz-63, to check an installation.

    conjax train --config=smoke

It takes about half a minute, nearly all of which is compilation, and a few seconds once the compiled code is
cached. The run is accepted.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.model.latent = 8
    config.data.length = 16
    config.loss.burn_in = 4
    config.loss.horizon = 3
    config.loss.prediction_horizon = 3
    config.loss.starts = 2
    config.train.batch = 16
    config.train.steps = 300
    config.train.steps_per_call = 50
    config.report.trajectories = 32
    config.report.starts = 32
    config.report.forecast_steps = 60
    config.report.mlp_steps = 100
    return config
