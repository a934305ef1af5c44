import jax
import numpy as np
import pytest

import conjax

VECTORS = np.random.default_rng(0).normal(size=(2, 3, 5))


def test_a_tree_map_maps_a_tuple_to_a_dict_with_any_leading_axes():
    z = (VECTORS[..., :3], VECTORS[..., 3:])
    w = {"grid": VECTORS[..., :4].reshape(2, 3, 2, 2), "level": VECTORS[..., 4]}
    first_z, first_w = jax.tree.map(lambda leaf: leaf[0, 0], (z, w))
    h = conjax.TreeMap.init(jax.random.key(0), first_z, first_w)
    h = jax.tree.map(lambda leaf: leaf + 0.1, h)

    mapped = h.forward(z)
    expected = VECTORS @ h.flat.matrix.T + h.flat.offset
    np.testing.assert_allclose(mapped["grid"].reshape(2, 3, 4), expected[..., :4], atol=1e-5)
    np.testing.assert_allclose(h.inverse(mapped)[1], z[1], atol=1e-5)

    total, _ = conjax.trajectory_loss(lambda z: z, lambda w: w, h.forward, z, mapped, key=jax.random.key(1))
    assert total < 1e-10
    with pytest.raises(ValueError, match="TreeMap takes states with the shapes"):
        h.forward(w)
