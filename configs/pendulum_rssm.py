"""Trains two world models on the torque-driven pendulum, with shared actions, where B observes a shear.

    conjax train --config=pendulum_rssm

It takes about 1.5 minutes on one core. The run is accepted, with a commutation error near 2e-5.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.data.system = "pendulum_driven"
    config.model.a = "rssm"
    config.model.b = "rssm"
    config.report.forecast_steps = 200
    config.loss.commuting = 0.2
    config.loss.rollout = 0.002
    config.loss.pairing = 0.04
    config.train.learning_rate = 0.015
    # Without weight decay, the independent models can learn latent states that never converge.
    config.train.weight_decay = 0.05
    config.train.steps = 2500
    return config
