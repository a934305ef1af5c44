"""The built-in families of maps between vectors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import conjax

BIJECTIVE_FAMILIES = [conjax.AffineMap, conjax.OrthogonalMap, conjax.RealNVP]
DIM = 5
Z = np.random.default_rng(0).normal(size=(2, 3, DIM))


def create_perturbed_map(family):
    rng = np.random.default_rng(1)
    h = family.init(jax.random.key(0), DIM)
    return jax.tree.map(lambda leaf: leaf + 0.15 * rng.normal(size=leaf.shape), h)


@pytest.mark.parametrize("family", [*BIJECTIVE_FAMILIES, conjax.MLPMap])
def test_a_new_map_is_near_the_identity(family):
    h = family.init(jax.random.key(0), DIM)
    np.testing.assert_allclose(h.forward(Z), Z, atol=0.05)


@pytest.mark.parametrize("family", BIJECTIVE_FAMILIES)
def test_inverse_and_log_det_are_exact(family):
    h = create_perturbed_map(family)
    w = h.forward(Z)
    assert np.abs(w - Z).max() > 0.3
    np.testing.assert_allclose(h.inverse(w), Z, atol=1e-4)
    np.testing.assert_allclose(w[1, 2], h.forward(Z[1, 2]), atol=1e-5)
    _, expected_log_det = np.linalg.slogdet(jax.jacfwd(h.forward)(Z[1, 2]))
    assert h.log_det(Z)[1, 2] == pytest.approx(expected_log_det, abs=1e-4)


def test_the_rotation_is_orthogonal_for_any_parameters():
    rotation = create_perturbed_map(conjax.OrthogonalMap).rotation
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(DIM), atol=1e-5)


def test_the_mlp_map_supports_unequal_sizes_and_validates_them():
    h = conjax.MLPMap.init(jax.random.key(0), DIM, out_dim=2)
    assert h.inverse(h.forward(Z)).shape == Z.shape
    with pytest.raises(ValueError, match=r"\(\.\.\., 2\)"):
        h.inverse(jnp.ones(DIM))


@pytest.mark.parametrize("out_dim", [3, 7])
def test_a_rectangular_affine_map_is_inverted_by_least_squares(out_dim):
    h = conjax.AffineMap.init(jax.random.key(0), DIM, out_dim)
    h = jax.tree.map(lambda leaf: 1.5 * leaf + 0.1, h)
    w = np.random.default_rng(0).normal(size=out_dim)
    expected, *_ = np.linalg.lstsq(h.matrix, w - h.offset)
    np.testing.assert_allclose(h.inverse(w), expected, atol=1e-5)
