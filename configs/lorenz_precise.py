"""Trains on Lorenz-63 and its shear, with models that predict state changes and a preconditioned optimizer.

    conjax train --config=lorenz_precise

It takes under 3 minutes on 2 cores. The run is accepted, with a commutation error near 1e-6 and a valid
prediction time of over 6 Lyapunov times.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.model.a = "observer"
    config.model.b = "observer"
    config.model.latent = 8
    config.data.length = 32
    config.loss.burn_in = 8
    config.loss.prediction = 1.0
    config.loss.commuting = 0.01
    config.loss.rollout = 0.0001
    config.loss.pairing = 0.001
    config.loss.conditioning = 1e-9
    config.train.optimizer = "soap"
    config.train.learning_rate = 0.005
    config.train.weight_decay = 0.0
    config.train.batch = 16
    config.train.steps = 14000
    config.report.forecast_steps = 900
    return config
