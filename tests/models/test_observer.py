import jax
import jax.numpy as jnp

from conjax.models.base import Network
from conjax.models.observer import Observer


def test_a_diverged_state_is_reset_to_zero():
    network = Network.init(Observer(3, 4, 0), jax.random.key(0))
    assert not network.step(jnp.full(4, 1e3), None).any()
    assert network.step(jnp.ones(4), None).all()
