"""`NNXMap` under the NNX transformations, and the losses on the methods of NNX modules."""

import runpy
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import conjax
from tests.conftest import ROOT

KEY = jax.random.key(0)
DIM = 3
Z = np.random.default_rng(0).normal(size=(16, DIM)).astype(np.float32)
TRUE_MATRIX = np.array([[1.0, 0.5, 0.0], [0.0, 1.5, 0.3], [-0.4, 0.0, 0.8]], np.float32)


class PermutedScaling(NamedTuple):
    """A user's map, with an integer leaf that cannot be differentiated."""

    log_scale: jax.Array
    permutation: jax.Array

    def forward(self, z):
        return jnp.exp(self.log_scale) * jnp.take(z, self.permutation)

    def inverse(self, w):
        return (jnp.exp(-self.log_scale) * w)[jnp.argsort(self.permutation)]


class NotAPytree:
    def forward(self, z):
        return z

    def inverse(self, w):
        return w


class Transition(nnx.Module):
    def __init__(self, rngs):
        self.linear = nnx.Linear(DIM, DIM, rngs=rngs)
        self.dropout = nnx.Dropout(0.5)

    def advance_state(self, z, key):
        return jnp.tanh(self.linear(self.dropout(z, rngs=key)))


class TransitionPair(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.a = Transition(rngs)
        self.b = Transition(rngs)
        self.h = conjax.NNXMap(conjax.AffineMap.init(KEY, DIM))


MAP_FACTORIES = {
    "affine": lambda: conjax.AffineMap.init(KEY, DIM),
    "orthogonal": lambda: conjax.OrthogonalMap.init(KEY, DIM),
    "realnvp": lambda: conjax.RealNVP.init(KEY, DIM, layers=2, hidden=4),
    "mlp": lambda: conjax.MLPMap.init(KEY, DIM, hidden=4),
    "tree": lambda: conjax.TreeMap.init(KEY, Z[0], Z[0]),
    "named_tuple": lambda: PermutedScaling(jnp.zeros(DIM), jnp.array([2, 0, 1])),
}


def assert_trees_close(actual, expected):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-6), actual, expected)


def compute_two_way_loss(h):
    return jnp.sum(jnp.sin(h.forward(Z[0]))) + jnp.sum(jnp.cos(h.inverse(Z[1])))


@pytest.mark.parametrize("name", MAP_FACTORIES)
def test_an_optimizer_step_equals_gradient_descent_on_the_plain_map(name):
    plain_map = MAP_FACTORIES[name]()
    h = conjax.NNXMap(plain_map)
    optimizer = nnx.Optimizer(h, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def run_training_step(h, optimizer):
        optimizer.update(h, nnx.grad(compute_two_way_loss)(h))

    def descend(leaf, gradient):
        if gradient.dtype == jax.dtypes.float0:
            return leaf
        return leaf - 0.1 * gradient

    run_training_step(h, optimizer)
    gradients = jax.jit(jax.grad(compute_two_way_loss, allow_int=True))(plain_map)
    trained_map = nnx.merge(*nnx.split(h)).get_map()
    assert type(trained_map) is type(plain_map)
    assert_trees_close(trained_map, jax.tree.map(descend, plain_map, gradients))


@pytest.mark.parametrize("phase", [1.0, np.exp(0.7j)], ids=["real", "complex"])
def test_a_map_that_is_an_attribute_trains_to_the_true_matrix_under_scan(phase):
    expected = jnp.asarray(phase * TRUE_MATRIX)
    initial_map = conjax.AffineMap(jnp.eye(DIM, dtype=expected.dtype), jnp.zeros(DIM, expected.dtype))
    model = nnx.Dict(h=conjax.NNXMap(initial_map))
    optimizer = nnx.Optimizer(model, optax.adam(0.05), wrt=nnx.Param)

    @nnx.scan(in_axes=nnx.Carry, out_axes=nnx.Carry, length=300)
    def train_model(carry):
        model, optimizer = carry
        gradients = nnx.grad(lambda model: conjax.pairing_loss(model.h.forward, Z, Z @ expected.T))(model)
        optimizer.update(model, jax.tree.map(jnp.conj, gradients))
        return carry

    log_det = model.h.log_det
    train_model((model, optimizer))
    np.testing.assert_allclose(model.h.get_map().matrix, expected, atol=1e-3)
    np.testing.assert_allclose(log_det(Z), np.linalg.slogdet(TRUE_MATRIX)[1], atol=1e-3)


def test_log_det_is_absent_if_the_plain_map_has_none():
    assert not hasattr(conjax.NNXMap(MAP_FACTORIES["named_tuple"]()), "log_det")


def test_a_tree_map_keeps_its_state_structures():
    z = (Z[:, :1], Z[:, 1:])
    h = conjax.NNXMap(conjax.TreeMap.init(KEY, (Z[0, :1], Z[0, 1:]), {"memory": Z[0]}))
    affine_map = h.get_map().flat
    w = nnx.jit(conjax.NNXMap.forward)(h, z)
    assert_trees_close(w, {"memory": Z @ np.asarray(affine_map.matrix).T})
    assert_trees_close(h.inverse(w), z)


@pytest.mark.parametrize(
    ("freeze", "frozen_names"), [(None, ""), ("a", "a"), ("b", "b")], ids=["none", "a", "b"]
)
def test_loss_gradients_on_module_methods_match_a_python_loop(freeze, frozen_names):
    dropout_keys = jax.random.split(KEY, (len(Z), 2))

    def compute_library_loss(model):
        f = model.a.advance_state
        g = model.b.advance_state
        return conjax.conjugacy_loss(f, g, model.h.forward, Z, horizon=2, inputs=dropout_keys, freeze=freeze)[
            0
        ]

    def compute_reference_loss(model):
        z = Z
        w = model.h.forward(Z)
        variance = w.var(axis=0).mean()
        total = 0.0
        for step in range(2):
            z = jax.vmap(model.a.advance_state)(z, dropout_keys[:, step])
            w = jax.vmap(model.b.advance_state)(w, dropout_keys[:, step])
            total += jnp.mean((model.h.forward(z) - w) ** 2) / variance
        return total

    model = TransitionPair()
    actual = nnx.jit(nnx.grad(compute_library_loss))(model)
    expected = nnx.jit(nnx.grad(compute_reference_loss))(model)
    for name in "abh":
        assert all(leaf.any() for leaf in jax.tree.leaves(expected[name]))
        if name in frozen_names:
            assert not any(leaf.any() for leaf in jax.tree.leaves(actual[name]))
        else:
            assert_trees_close(actual[name], expected[name])


def test_freeze_applies_to_a_module_outside_jit():
    def compute_loss(model):
        return conjax.commuting_loss(model.a.linear, model.b.linear, model.h.forward, Z, freeze="a")

    gradients = nnx.grad(compute_loss)(TransitionPair())
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradients["a"]))
    assert all(leaf.any() for leaf in jax.tree.leaves(gradients["b"]))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (conjax.AffineMap, r"AffineMap\.init\(key, dim\), not a class"),
        (np.eye(DIM), "methods forward and inverse"),
        (NotAPytree(), "NotAPytree must be a pytree"),
    ],
)
def test_an_argument_that_is_not_a_map_raises(argument, message):
    with pytest.raises(ValueError, match=message):
        conjax.NNXMap(argument)


def test_the_nnx_example_trains_the_map():
    example = runpy.run_path(str(ROOT / "examples" / "nnx_loop.py"))
    model, terms = example["main"]()
    assert terms["commuting"] < 1e-2
    assert terms["pairing"] < 1e-2
    # The map starts within 0.02 of the identity.
    assert np.abs(model.h.get_map().matrix - np.eye(example["LATENT_SIZE"])).max() > 0.1
