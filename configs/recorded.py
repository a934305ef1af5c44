"""Trains two GRUs on recordings from files. If `data.b` is not set, B observes a shear of A's recording.

    conjax train --config=recorded --config.data.a=FILE [--config.data.b=FILE] [--config.data.inputs=FILE]

It takes about a minute on 2 cores for a few channels. The run is accepted if the two recordings are
observations of the same process.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.data.system = ""
    # Noise keeps the task loss high, and these weights are set relative to it.
    config.loss.commuting = 0.05
    config.loss.rollout = 0.05
    config.loss.pairing = 0.05
    config.train.steps = 2000
    return config
