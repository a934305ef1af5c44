"""The options `mask`, `freeze` and `axis_name`, and the argument checks that all losses share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conjax
from tests.losses.example_models import F_MATRIX, G_MATRIX, H_MATRIX, U, W, Z, compute_total_loss, f, g, h

pytestmark = pytest.mark.usefixtures("forbid_rank_promotion")


@jax.jit
@jax.value_and_grad
def compute_masked_loss_and_gradient(z, w, u, mask):
    return compute_total_loss(z, w, inputs=u, mask=mask)


def pad_with_nan(batch, mask):
    padded = batch.copy()
    padded[~mask] = np.nan
    return padded


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.permutations(range(12)))
def test_masking_states_equals_removing_them(permutation):
    mask = np.array(permutation) < 7
    padded_batches = [pad_with_nan(batch, mask) for batch in (Z, W, U)]
    value, gradient = compute_masked_loss_and_gradient(*padded_batches, mask)
    expected_value, expected_gradient = compute_masked_loss_and_gradient(Z[mask], W[mask], U[mask], None)
    assert value == pytest.approx(float(expected_value), 1e-5)
    np.testing.assert_allclose(gradient[mask], expected_gradient, rtol=1e-3, atol=1e-5)
    assert not gradient[~mask].any()


def test_masking_every_state_gives_zero():
    value, gradient = compute_masked_loss_and_gradient(Z * np.nan, W, U, np.zeros(12, bool))
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize(
    ("freeze", "frozen_names"), [("a", {"f", "z"}), ("b", {"g", "w"}), ("both", {"f", "z", "g", "w"})]
)
def test_freeze_zeroes_the_gradients_of_a_model_and_preserves_the_others(freeze, frozen_names):
    def compute_loss(params, freeze):
        total, _ = conjax.conjugacy_loss(
            lambda z: jnp.tanh(params["f"] @ z),
            lambda w: jnp.sin(params["g"] @ w),
            lambda z: params["h"] @ z,
            params["z"],
            params["w"],
            horizon=3,
            freeze=freeze,
        )
        return total

    compute_gradients = jax.jit(jax.grad(compute_loss), static_argnums=1)
    params = {"f": F_MATRIX, "g": G_MATRIX, "h": H_MATRIX, "z": Z, "w": W}
    full_gradients = compute_gradients(params, None)
    gradients = compute_gradients(params, freeze)
    for name in params:
        assert full_gradients[name].any()
        expected = 0 if name in frozen_names else full_gradients[name]
        np.testing.assert_allclose(gradients[name], expected, rtol=1e-4, atol=1e-6)


def test_vmap_gives_a_separate_loss_for_each_batch():
    z = Z.reshape(2, 6, 3)
    w = W.reshape(2, 6, 3)
    expected = [compute_total_loss(z[0], w[0]), compute_total_loss(z[1], w[1])]
    np.testing.assert_allclose(jax.vmap(compute_total_loss)(z, w), expected, rtol=1e-5)


def test_axis_name_gives_the_loss_of_the_whole_batch():
    def compute_shard_loss(z, w, mask):
        return compute_total_loss(z, w, mask=mask, axis_name="shard")

    mask = np.arange(12) > 3
    shards = (Z.reshape(2, 6, 3), W.reshape(2, 6, 3), mask.reshape(2, 6))
    actual = jax.vmap(compute_shard_loss, axis_name="shard")(*shards)
    np.testing.assert_allclose(actual, compute_total_loss(mask=mask), rtol=1e-5)


@pytest.mark.parametrize(
    ("z", "options", "message"),
    [
        (Z, {"mask": np.ones(3)}, r"mask must have the shape \(batch,\) = \(12,\), not \(3,\)"),
        (Z[:0], {}, "non-empty"),
        (Z[:1], {}, "at least 2 states"),
        (Z, {"freeze": "f"}, "freeze must be"),
        ({"x": Z, "clock": np.arange(12)}, {}, r"z\['clock'\] has the dtype int32"),
    ],
)
def test_invalid_states_and_options_raise(z, options, message):
    with pytest.raises(ValueError, match=message):
        conjax.commuting_loss(f, g, h, z, **options)


LOSSES_OF_A_MAP = {
    "commuting": lambda h: conjax.commuting_loss(f, g, h, Z),
    "rollout": lambda h: conjax.rollout_loss(f, g, h, Z),
    "pairing": lambda h: conjax.pairing_loss(h, Z, W),
    "inverse": lambda h: conjax.inverse_loss(h, f, Z),
    "observable": lambda h: conjax.observable_loss(f, g, h, Z),
    "conjugacy": lambda h: conjax.conjugacy_loss(f, g, h, Z),
    "trajectory": lambda h: conjax.trajectory_loss(f, g, h, U),
}


@pytest.mark.parametrize("name", LOSSES_OF_A_MAP)
def test_a_map_object_in_place_of_its_forward_method_raises(name):
    with pytest.raises(ValueError, match=r"h must be a function of one state, such as h\.forward.*AffineMap"):
        LOSSES_OF_A_MAP[name](conjax.AffineMap(np.eye(3), np.zeros(3)))


def test_a_map_object_in_place_of_its_inverse_method_raises():
    with pytest.raises(ValueError, match=r"h_inv must be a function of one state, such as h\.inverse"):
        conjax.inverse_loss(h, conjax.AffineMap(np.eye(3), np.zeros(3)), Z)
