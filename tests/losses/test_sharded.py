"""Values and gradients of a loss whose batch is masked, or is split over a mapped axis."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import conjax
from conjax._batching.moments import UniformShardAxis

BATCH_SIZE = 200
RNG = np.random.default_rng(0)
PARAMS = dict(zip("fgh", 0.5 * RNG.normal(size=(3, 3, 3)).astype(np.float32), strict=True))
Z, U = RNG.normal(size=(2, BATCH_SIZE, 3)).astype(np.float32)
MASK = RNG.random(BATCH_SIZE) < 0.8
PERMUTATION = jnp.array([2, 0, 1])


def create_functions(params):
    """Returns f, g and h. They include a gather and complex arithmetic."""
    return (
        lambda z, u: jnp.tanh(params["f"] @ z + u)[PERMUTATION],
        lambda w, u: (jnp.exp(1j * params["g"]) @ w).real + u,
        lambda z: params["h"] @ z,
    )


def compute_library_loss(params, z, u, **options):
    return conjax.commuting_loss(*create_functions(params), z, inputs=u, **options)


@jax.jit
@jax.value_and_grad
def compute_reference_loss_and_gradients(params, z, u):
    f, g, h = map(jax.vmap, create_functions(params))
    return jnp.mean(jnp.square(h(f(z, u)) - g(h(z), u))) / h(z).var(axis=0).mean()


def assert_trees_close(actual, expected):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=2e-4, atol=2e-5), actual, expected)


def test_masked_states_and_a_frozen_model_are_excluded_together():
    padded_z = np.where(MASK[:, None], Z, np.nan)
    compute_loss = functools.partial(compute_library_loss, z=padded_z, u=U, mask=MASK, freeze="b")
    actual = jax.jit(jax.value_and_grad(compute_loss))(PARAMS)
    expected_value, expected_gradients = compute_reference_loss_and_gradients(PARAMS, Z[MASK], U[MASK])
    expected_gradients["g"] = np.zeros((3, 3))
    assert_trees_close(actual, (expected_value, expected_gradients))


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_gives_the_unsharded_value_and_gradients(check_vma):
    replicated = PartitionSpec()
    sharded = PartitionSpec("shard")
    compute_sharded_loss = jax.shard_map(
        functools.partial(compute_library_loss, axis_name="shard"),
        mesh=Mesh(jax.devices()[:1], ("shard",)),
        in_specs=(replicated, sharded, sharded),
        out_specs=replicated,
        check_vma=check_vma,
    )
    actual = jax.jit(jax.value_and_grad(compute_sharded_loss))(PARAMS, Z, U)
    assert_trees_close(actual, compute_reference_loss_and_gradients(PARAMS, Z, U))


@pytest.mark.parametrize("axis_name", ["shard", UniformShardAxis("shard")], ids=["named", "uniform"])
def test_the_mean_gradient_over_shards_equals_the_gradient_of_the_whole_batch(axis_name):
    def compute_shard_gradients(z, u):
        return jax.grad(compute_library_loss)(PARAMS, z, u, axis_name=axis_name)

    shards = (Z.reshape(2, 100, 3), U.reshape(2, 100, 3))
    shard_gradients = jax.jit(jax.vmap(compute_shard_gradients, axis_name="shard"))(*shards)
    mean_gradients = jax.tree.map(lambda leaf: leaf.mean(axis=0), shard_gradients)
    _, expected = compute_reference_loss_and_gradients(PARAMS, Z, U)
    assert_trees_close(mean_gradients, expected)
