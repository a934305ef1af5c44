"""Trains two deep state-space models on Lorenz-63, where B observes a shear of A's state.

    conjax train --config=lorenz_ssm

It takes about 1.5 minutes on one core. The run is accepted, with a commutation error near 1e-5.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.model.a = "ssm"
    config.model.b = "ssm"
    config.loss.commuting = 0.03
    config.loss.rollout = 0.0005
    config.loss.pairing = 0.01
    config.train.steps = 3000
    # Enough forecasts to compare the errors with those of the independent models within a few percent.
    config.report.starts = 65536
    return config
