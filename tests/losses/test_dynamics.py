import jax
import jax.numpy as jnp
import numpy as np
import pytest

import conjax
from tests.losses.example_models import G_MATRIX, U, Z, f, g, h

pytestmark = pytest.mark.usefixtures("forbid_rank_promotion")


def test_scalar_models_give_the_closed_form_values():
    z = jnp.array([[1.0], [3.0]])
    functions = (lambda z: 2 * z, lambda w: 3 * w, lambda z: z + 1)
    # h(f(z)) = 3, 7 and g(h(z)) = 6, 12. h(z) = 2, 4 has the variance 1.
    assert conjax.commuting_loss(*functions, z) == pytest.approx(17)
    # For k = 2, the states are 5, 13 and 18, 36. For k = 3, they are 9, 25 and 54, 108.
    assert conjax.rollout_loss(*functions, z, horizon=3) == pytest.approx((169 + 529 + 2025 + 6889) / 4)


def test_shrinking_the_map_does_not_lower_the_normalized_loss():
    def compute_loss(scale, normalize):
        return conjax.commuting_loss(f, lambda w: G_MATRIX @ w, lambda z: scale * z, Z, normalize=normalize)

    assert compute_loss(1e-5, True) == pytest.approx(float(compute_loss(1.0, True)), 1e-5)
    assert jax.grad(compute_loss)(1.0, True) == pytest.approx(0, abs=1e-5)
    assert jax.grad(compute_loss)(1.0, False) > 0.1
    assert compute_loss(0.0, True) == 1


def test_a_rollout_ends_at_its_first_masked_step():
    mask = np.tile([True, True, False, True], (12, 1))
    padded_inputs = np.where(mask[..., None], U, np.nan)
    actual = conjax.rollout_loss(f, g, h, Z, horizon=4, inputs=padded_inputs, mask=mask)
    expected = conjax.rollout_loss(f, g, h, Z, horizon=2, inputs=U[:, :2])
    assert actual == pytest.approx(float(expected), 1e-5)


def test_forward_mode_differentiates_a_while_loop_in_a_large_batch():
    z = np.random.default_rng(0).normal(size=(2100, 2))

    def compute_loss(gain, step):
        return conjax.commuting_loss(lambda z: step(gain, z), jnp.sin, lambda z: 2 * z, z)

    def scale_twice_in_a_loop(gain, z):
        def scale_once(carry):
            count, state = carry
            return count + 1, gain * state

        _, scaled = jax.lax.while_loop(lambda carry: carry[0] < 2, scale_once, (0, z))
        return scaled

    expected = jax.grad(compute_loss)(0.7, lambda gain, z: gain**2 * z)
    assert jax.jacfwd(compute_loss)(0.7, scale_twice_in_a_loop) == pytest.approx(float(expected), 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: conjax.commuting_loss(f, lambda w: w[:1], h, Z), "same shape"),
        (lambda: conjax.rollout_loss(f, g, h, Z, horizon=1), "horizon must be at least 2"),
        (lambda: conjax.rollout_loss(f, g, h, Z, horizon=5, inputs=U), "inputs must have the leading axes"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
