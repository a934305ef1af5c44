"""Built-in models with random parameters, and random sequences, which the tests of the models share."""

import jax
import numpy as np

from conjax.models.base import Network
from conjax.models.families import FAMILIES
from conjax.models.trained import TrainedModel
from conjax.observations import Standardizer

OBSERVED_SIZE = 3
LATENT_SIZE = 8

_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(2, 9, OBSERVED_SIZE))
U = _RNG.normal(size=(2, 9, 1))
STATE = _RNG.normal(size=LATENT_SIZE)


def create_network(family, inputs=0):
    """Returns a network in which every parameter is random, including the biases."""
    module = FAMILIES[family](OBSERVED_SIZE, LATENT_SIZE, inputs)
    abstract_network = jax.eval_shape(lambda: Network.init(module, jax.random.key(0)))
    return jax.tree.map(
        lambda leaf: np.random.default_rng(leaf.size).normal(0, 0.4, leaf.shape), abstract_network
    )


def create_driven_model(family):
    observation_standardizer = Standardizer(np.full(OBSERVED_SIZE, 5.0), np.full(OBSERVED_SIZE, 2.0))
    input_standardizer = Standardizer(np.ones(1), np.full(1, 3.0))
    return TrainedModel(create_network(family, inputs=1), observation_standardizer, input_standardizer)
