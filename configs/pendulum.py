"""Trains two GRUs on the undriven damped pendulum, where B observes a shear of A's state.

    conjax train --config=pendulum

It takes about a minute on one core. The run is accepted, with a commutation error near 2e-5.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.data.system = "pendulum"
    config.report.forecast_steps = 200
    config.loss.commuting = 0.01
    config.loss.rollout = 0.0001
    config.loss.pairing = 0.002
    config.loss.conditioning = 1e-7
    # Without weight decay, the independent models can learn latent states that never converge.
    config.train.weight_decay = 0.03
    config.train.steps = 3000
    return config
