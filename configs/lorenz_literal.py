"""Trains with the method's literal objective: plain squared errors summed over time, and no pairing term.

    conjax train --config=lorenz_literal

It takes under a minute on one core. The run is rejected, because the map H collapses.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.loss.literal = True
    config.loss.normalize = False
    config.loss.commuting = 1.0
    config.loss.rollout = 1.0
    config.loss.inverse = 1.0
    config.loss.pairing = 0.0
    config.loss.conditioning = 0.0
    config.loss.prediction = 0.0
    config.loss.start_noise = 0.0
    config.loss.ramp = 0.0
    config.loss.burn_in = 0
    config.train.steps = 2000
    return config
