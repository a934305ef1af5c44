import jax
import jax.numpy as jnp
import numpy as np
import pytest

import conjax
from tests.losses.example_models import W, Z, compute_variance, h

pytestmark = pytest.mark.usefixtures("forbid_rank_promotion")


def test_scalar_functions_give_the_closed_form_values():
    z = jnp.array([[1.0], [3.0]])
    w = jnp.array([[0.0], [4.0]])
    assert conjax.inverse_loss(lambda z: 2 * z, lambda w: 3 * w, z, normalize=False) == pytest.approx(125)
    assert conjax.pairing_loss(lambda z: 2 * z, z, w) == pytest.approx(4 / 4)
    assert conjax.observable_loss(lambda z: 3 * z, lambda w: 2 * w, lambda z: z + 1, z) == pytest.approx(
        1 / 9
    )


def test_complex_states_have_real_distances():
    z = jnp.array([[1 + 0j], [-1 + 0j]])
    assert conjax.pairing_loss(lambda z: z + 1j, z, z) == pytest.approx(1)
    assert conjax.pairing_loss(lambda z: z + 1, 1j * z, 1j * z) == pytest.approx(1)


def test_integer_states_do_not_overflow():
    z = np.array([[250], [254]], np.uint8)
    assert conjax.pairing_loss(lambda z: z + 10, z, z) == pytest.approx(25)


def test_float16_states_do_not_overflow():
    z = jnp.asarray(300 * Z, jnp.float16)
    expected = 4 * np.mean(Z**2) / compute_variance(Z)
    assert conjax.pairing_loss(lambda z: -z, z, z) == pytest.approx(expected, 0.01)


@pytest.mark.parametrize("constant", [0.0, 0.1, 1234.567])
@pytest.mark.parametrize("axis_name", [None, "shard"])
def test_constant_states_give_one_plus_the_unnormalized_error(constant, axis_name):
    def compute_loss(shift, z):
        return conjax.pairing_loss(lambda z: z + shift, z, z, axis_name=axis_name)

    z = jnp.full((3, 77, 3), constant)
    values, gradients = jax.vmap(jax.value_and_grad(compute_loss), (None, 0), axis_name="shard")(0.5, z)
    assert values[0] == pytest.approx(1.25, 1e-3)
    assert gradients.mean() == pytest.approx(1, 1e-3)


def test_a_small_variance_around_a_large_mean_still_normalizes():
    z = jnp.array([[999.0], [1001.0]]) * jnp.ones((2, 3))
    assert conjax.pairing_loss(lambda z: z + 2, z, z) == pytest.approx(4)


@pytest.mark.parametrize(
    ("w", "message"), [(W[:1], "w must have the leading axes"), (W[:, :1], "same shape")]
)
def test_target_states_of_the_wrong_shape_raise(w, message):
    with pytest.raises(ValueError, match=message):
        conjax.pairing_loss(h, Z, w)
