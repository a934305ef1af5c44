"""Trains two GRUs on Lorenz-63, where B observes a nonlinear warp of A's state and H is a RealNVP flow.

    conjax train --config=lorenz_realnvp

It takes about 1.5 minutes on one core. The run is accepted, with a commutation error near 4e-5.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.data.observation = "warp"
    config.model.map = "realnvp"
    config.loss.commuting = 0.03
    config.loss.rollout = 0.0005
    config.loss.pairing = 0.01
    config.train.steps = 3000
    # Enough forecasts to compare the errors with those of the independent models within a few percent.
    config.report.starts = 65536
    return config
