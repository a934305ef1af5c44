"""Transfers the dynamics of A's long recording to B, which has a few noisy samples and no paired rows.

    conjax train --config=transfer --config.data.a=LONG --config.data.b=SHORT
    conjax train --config=transfer     # Lorenz-63, and 300 samples of its shear with 5% noise

It takes about a minute on 2 cores. The run is accepted if B observes the same system as A, and forecasts its
held-out samples better than a model that is trained on B's samples alone.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.transfer.sensor = "refined"
    config.data.samples = 300
    config.data.noise = 0.05
    config.model.a = "observer"
    config.model.b = "observer"
    config.model.latent = 12
    config.loss.burn_in = 20
    config.loss.horizon = 5
    config.loss.prediction_horizon = 5
    config.loss.commuting = 0.01
    config.loss.rollout = 0.0
    config.loss.pairing = 0.001
    config.train.optimizer = "soap"
    config.train.learning_rate = 0.01
    config.train.batch = 16
    config.train.steps = 2500
    config.report.baselines = False
    return config
