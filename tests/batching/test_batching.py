import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from conjax import _batching

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(4, 4))
TENSOR = RNG.normal(size=(4, 4, 4))
CELL = nn.GRUCell(4)
FUNCTIONS = {
    "bias": lambda x: jnp.tanh(MATRIX @ x + MATRIX[0]),
    "row vector": lambda x: x @ MATRIX - x @ MATRIX[0],
    "tensor": lambda x: jnp.einsum("i,jik->jk", x, TENSOR) + jnp.einsum("i,ji->ij", x, MATRIX),
    "outer product": lambda x: jnp.outer(x, MATRIX[0]) * x[:, None] / (1 + x.sum() ** 2),
    "repeated operand": lambda x: (x * x, x @ x, jnp.concatenate([x, x])),
    "constants": lambda x: {"joined": jnp.concatenate([x[:2], jnp.ones(3)]), "constant": 2.0, "input": x},
    "indexing": lambda x: jnp.sort(x).at[jnp.argmax(x)].set(0.0) + jnp.asarray(MATRIX)[jnp.argmin(x)],
    "cond": lambda x: jax.lax.cond(x[0] > 0, jnp.sin, jax.nn.relu, jnp.maximum(x, -0.5)),
    "scan": lambda x: jax.lax.scan(lambda carry, row: (jnp.tanh(carry + row), carry @ row), x, MATRIX),
    "solve": lambda x: jnp.linalg.solve(MATRIX, x),
    "random": lambda x: x + jax.random.normal(jax.random.key(0), (4,)),
    "flax": lambda x: CELL.apply(CELL.init(jax.random.key(0), x, x), x, x)[0],
}


@pytest.fixture
def require_optimized_path(monkeypatch):
    """Skips the test where `_batching.vmap` delegates to `jax.vmap`, so that the test could not fail."""
    monkeypatch.delenv("CONJAX_PLAIN_VMAP", raising=False)
    if jax.default_backend() != "cpu":
        pytest.skip("the optimized path is disabled on accelerators")
    if jax.__version_info__[:2] > _batching._NEWEST_TESTED_JAX:
        pytest.skip(f"the optimized path is disabled on the untested JAX {jax.__version__}")
    assert not _batching.uses_plain_vmap(MATRIX)


def compute_gradient_and_outputs(batched_function):
    def compute_loss(x):
        outputs = batched_function(x)
        return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(outputs)), outputs

    # The batch size equals the state size, so that transposed axes give wrong values with valid shapes.
    batch = np.random.default_rng(1).normal(size=(4, 4))
    return jax.jit(jax.grad(compute_loss, has_aux=True))(batch)


@pytest.mark.usefixtures("require_optimized_path")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_match_jax_vmap(name):
    actual = compute_gradient_and_outputs(_batching.vmap(FUNCTIONS[name]))
    expected = compute_gradient_and_outputs(jax.vmap(FUNCTIONS[name]))
    jax.tree.map(
        lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5, strict=True), actual, expected
    )


def test_vmap_retraces_a_function_whose_closure_changed():
    params = {"gain": 1.0}
    scale_batch = _batching.vmap(lambda x: params["gain"] * x)
    first_result = scale_batch(jnp.ones((2, 3)))
    params["gain"] = 2.0
    np.testing.assert_array_equal(scale_batch(jnp.ones((2, 3))), 2 * first_result)


@pytest.mark.parametrize("plain_vmap", ["0", "1"])
def test_scan_matches_a_cumulative_sum(plain_vmap, monkeypatch):
    monkeypatch.setenv("CONJAX_PLAIN_VMAP", plain_vmap)
    sums = _batching.scan(
        lambda total, x: (total + x, total + x), jnp.asarray(MATRIX), jnp.asarray(TENSOR), 4
    )
    np.testing.assert_allclose(sums, MATRIX[:, None] + TENSOR.cumsum(axis=1), atol=1e-5)


@pytest.mark.parametrize("plain_vmap", ["0", "1"])
def test_flatten_time_and_batch_is_time_major(plain_vmap, monkeypatch):
    monkeypatch.setenv("CONJAX_PLAIN_VMAP", plain_vmap)
    time_pairs = np.array([[0, 1], [3, 2]])
    expected = np.concatenate([TENSOR[:, pair] for pair in time_pairs])
    actual = _batching.flatten_time_and_batch(jnp.asarray(TENSOR), time_pairs)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.usefixtures("require_optimized_path")
@pytest.mark.parametrize(
    ("attribute", "value"), [("default_backend", lambda: "gpu"), ("__version_info__", (9, 0))]
)
def test_an_accelerator_or_an_untested_jax_uses_plain_vmap(attribute, value, monkeypatch):
    monkeypatch.setattr(jax, attribute, value)
    assert _batching.uses_plain_vmap()
