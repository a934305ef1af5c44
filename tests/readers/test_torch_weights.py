import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import conjax
from conjax.readers.torch_weights import from_torch
from tests.conftest import ROOT

INPUTS = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
MODULES = [("RNN", {"nonlinearity": "tanh"}), ("RNN", {"nonlinearity": "relu"}), ("GRU", {}), ("LSTM", {})]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


def build_state_dict(gate_count=3, layer_count=1, prefix=""):
    rng = np.random.default_rng(1)
    row_count = 4 * gate_count
    state_dict = {}
    for layer in range(layer_count):
        shapes = {
            "weight_ih": (row_count, 4 if layer else 3),
            "weight_hh": (row_count, 4),
            "bias_ih": row_count,
            "bias_hh": row_count,
        }
        for name, shape in shapes.items():
            state_dict[f"{prefix}{name}_l{layer}"] = rng.uniform(-0.5, 0.5, shape).astype(np.float32)
    return state_dict


def flatten_state(torch, torch_state):
    parts = torch_state if isinstance(torch_state, tuple) else [torch_state]
    return torch.cat([part.ravel() for part in parts]).numpy()


@pytest.mark.parametrize(("layer_count", "bias"), [(1, True), (2, True), (3, False)])
@pytest.mark.parametrize(("name", "options"), MODULES)
def test_states_match_pytorch_over_200_steps(torch, name, options, layer_count, bias):
    module = getattr(torch.nn, name)(3, 16, layer_count, bias=bias, **options)
    torch_state = None
    expected = []
    for u in torch.from_numpy(INPUTS):
        _, torch_state = module(u[None], torch_state)
        expected.append(flatten_state(torch, torch_state))
    model = from_torch(module.state_dict(), **options)
    states = model.run(INPUTS)
    np.testing.assert_allclose(states, expected, rtol=0, atol=1e-5)
    np.testing.assert_allclose(model.output(states), module(torch.from_numpy(INPUTS))[0], rtol=0, atol=1e-5)


@pytest.mark.parametrize(("name", "options"), MODULES)
def test_cells_inside_a_module_match_pytorch(torch, name, options):
    cell = getattr(torch.nn, f"{name}Cell")(3, 16, **options)
    model = from_torch(torch.nn.ModuleDict({"rec": cell, "readout": torch.nn.Linear(16, 2)}))
    before = cell(torch.from_numpy(INPUTS[0]))
    after = cell(torch.from_numpy(INPUTS[1]), before)
    np.testing.assert_allclose(
        jax.jit(model.step)(flatten_state(torch, before), INPUTS[1]), flatten_state(torch, after), atol=1e-6
    )


def test_bfloat16_weights_from_a_file(torch, tmp_path):
    module = torch.nn.GRU(3, 16).bfloat16()
    pytest.importorskip("safetensors.torch").save_file(module.state_dict(), tmp_path / "gru.safetensors")
    states = from_torch(tmp_path / "gru.safetensors").run(INPUTS)
    np.testing.assert_allclose(states, module.float()(torch.from_numpy(INPUTS))[0], atol=1e-5)


def test_unsupported_pytorch_layers_are_rejected(torch):
    parametrized = torch.nn.utils.parametrizations.weight_norm(torch.nn.GRU(3, 4), "weight_hh_l0")
    for module, message in [
        (torch.nn.GRU(3, 4, bidirectional=True), "bidirectional"),
        (torch.nn.LSTM(3, 4, proj_size=2), "projection"),
        (parametrized, "parametrization"),
        (torch.nn.Linear(3, 4), "no RNN"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_torch(module.state_dict())


LOG3 = np.log(3)  # Its sigmoid is 3/4, and its negative's is 1/4.


@pytest.mark.parametrize(
    ("gate_inputs", "options", "state", "expected"),
    [
        ([0.5], {"nonlinearity": "tanh"}, [2.0], [np.tanh(0.5 + 3)]),
        ([-4.0], {"nonlinearity": "relu"}, [2.0], [0.0]),
        ([LOG3 - 3, -LOG3 - 3, -2], {}, [2.0], [0.75 * np.tanh(-2 + 0.75 * 3) + 0.25 * 2]),
        (
            [LOG3 - 3, -LOG3 - 3, -2, -3],
            {},
            [2.0, 4.0],
            [0.5 * np.tanh(1 + 0.75 * np.tanh(1)), 1 + 0.75 * np.tanh(1)],
        ),
    ],
)
def test_one_unit_matches_the_closed_form(gate_inputs, options, state, expected):
    gate_count = len(gate_inputs)
    state_dict = {
        "weight_ih": [[value - 0.25] for value in gate_inputs],
        "bias_ih": [0.25] * gate_count,
        "weight_hh": [[1.0]] * gate_count,
        "bias_hh": [1.0] * gate_count,
    }
    np.testing.assert_allclose(from_torch(state_dict, **options).step(state, [1.0]), expected, atol=1e-6)


def test_files_and_prefixes(tmp_path):
    combined_weights = (
        build_state_dict(4, 2, "rec.")
        | build_state_dict(3, 1, "other.")
        | {"readout.weight": np.ones((2, 4), np.float32)}
    )
    np.savez(tmp_path / "model.npz", **combined_weights)
    safetensors.numpy.save_file(combined_weights, tmp_path / "model.safetensors")
    expected = from_torch(build_state_dict(4, 2)).run(INPUTS)
    for source in (combined_weights, tmp_path / "model.npz", str(tmp_path / "model.safetensors")):
        for prefix in ("rec.", "rec"):
            np.testing.assert_array_equal(from_torch(source, prefix=prefix).run(INPUTS), expected)
        with pytest.raises(ValueError, match=r"several.*'other\.', 'rec\.'"):
            from_torch(source)
    for name in ("model.npz", "model.safetensors", "model.pt"):
        (tmp_path / name).write_bytes((tmp_path / "model.safetensors").read_bytes()[:100])
        with pytest.raises(ValueError, match=f"{name}: .*(truncated|pickles)"):
            from_torch(tmp_path / name)


def test_port_supports_batches_and_gradients():
    model = from_torch(build_state_dict(4, 2))
    with jax.numpy_rank_promotion("raise"):
        states = model.run(INPUTS.reshape(4, 50, 3))
    np.testing.assert_allclose(states[2], model.run(INPUTS[100:150]), atol=1e-6)
    np.testing.assert_allclose(model.run(INPUTS[20:50], states[0, 19]), states[0, 20:], atol=1e-6)

    def compute_loss(other):
        f = partial(model.step, u=jnp.zeros(3))
        g = partial(other.step, u=jnp.zeros(3))
        return conjax.commuting_loss(f, g, lambda z: z, states[0])

    scaled_model = jax.tree.map(lambda leaf: 1.1 * leaf, model)
    before, gradient = jax.jit(jax.value_and_grad(compute_loss))(scaled_model)
    assert (
        jax.jit(compute_loss)(
            jax.tree.map(lambda leaf, leaf_gradient: leaf - 1e-3 * leaf_gradient, scaled_model, gradient)
        )
        < before
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_torch(build_state_dict(1), nonlinearity="gelu"), "must be 'tanh' or 'relu'"),
        (lambda: from_torch(build_state_dict(3), nonlinearity="relu"), "plain RNN"),
        (lambda: from_torch(build_state_dict(2)), r"weight_hh_l0 has shape \(8, 4\)"),
        (lambda: from_torch(build_state_dict(), prefix="rnn."), "start with 'rnn.'"),
        (lambda: from_torch({"state_dict": build_state_dict()}), "checkpoint"),
        (lambda: from_torch(dict(list(build_state_dict(3, 2).items())[:-1])), "lacks bias_hh_l1"),
        (lambda: from_torch(build_state_dict() | {"bias_ih_l0": np.zeros(1)}), "bias_ih_l0 has shape"),
        (lambda: from_torch(build_state_dict() | {"bias_ih_l0": np.full(12, np.nan)}), "NaN"),
        (lambda: from_torch({"weight_ih": [[1]], "weight_hh": [[1]], "norm.weight": [1]}), "Custom cells"),
        (lambda: from_torch([1.0]), "expected a state dict"),
        (lambda: from_torch(build_state_dict()).step(np.zeros(8), np.zeros(3)), r"state \(\.\.\., 4\)"),
        (lambda: from_torch(build_state_dict()).run(INPUTS.T), r"time, 3\)"),
    ],
)
def test_invalid_weights_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_neither_torch_nor_flax_is_imported():
    code = "import sys, conjax; conjax.from_torch; sys.exit(bool({'torch', 'flax'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


def test_rnn_state_dict_needs_its_nonlinearity(tmp_path):
    state_dict = {"weight_ih_l0": [[-2.0]], "weight_hh_l0": [[0.5]]}
    np.savez(tmp_path / "rnn.npz", **state_dict)
    for source in (state_dict, tmp_path / "rnn.npz"):
        with pytest.raises(ValueError, match="nonlinearity must be 'tanh' or 'relu'"):
            from_torch(source)
        assert from_torch(source, nonlinearity="relu").run(np.ones((1, 1))) == 0
