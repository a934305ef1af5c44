import jax
import pytest


@pytest.fixture
def forbid_rank_promotion():
    """Makes implicit broadcasting between arrays of different ranks an error."""
    with jax.numpy_rank_promotion("raise"):
        yield
