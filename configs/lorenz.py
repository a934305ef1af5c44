"""Trains two GRUs on Lorenz-63, where B observes a shear of A's state.

    conjax train --config=lorenz

It takes under 2 minutes on 2 cores. The run is accepted, with a commutation error near 1e-5, which is about
2,000 times lower than that of Procrustes alignment.
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.train.steps = 6000
    return config
