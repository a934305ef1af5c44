"""A GRU against a deep state-space model on Lorenz-63; B observes a shear.

    conjax train --config=lorenz_mixed

EXPECTED
"""

from ml_collections import ConfigDict

import conjax


def get_config() -> ConfigDict:
    config = conjax.base_config()
    config.model.b = "ssm"
    config.train.steps = 8000
    return config
