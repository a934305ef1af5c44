import numpy as np
import pytest

from conjax.readers.torch_weights import from_torch

torch = pytest.importorskip("torch")
nn = torch.nn

INPUT_SIZE = 3
HIDDEN_SIZE = 8
INPUTS = np.random.default_rng(0).normal(size=(6, 4, INPUT_SIZE)).astype(np.float32)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_subclass(base_class, forward, **options):
    """Builds a layer whose forward is `forward(stock_forward, ...)`."""

    class Custom(base_class):
        def forward(self, *args, **kwargs):
            return forward(super().forward, *args, **kwargs)

    return Custom(INPUT_SIZE, HIDDEN_SIZE, **options)


class Parent(nn.Module):
    """A recurrent layer with an encoder and a readout, whose forward is `function(self, ...)`."""

    def __init__(self, layer_class, function, encoder=None):
        super().__init__()
        self.encoder = encoder or nn.Linear(5, INPUT_SIZE)
        self.layer = layer_class(INPUT_SIZE, HIDDEN_SIZE)
        self.readout = nn.Linear(HIDDEN_SIZE, 2)
        self.function = function
        self.state = None

    def forward(self, inputs, *args):
        return self.function(self, self.encoder(inputs), *args)


def build_loop(update_state):
    def run_loop(parent, inputs):
        state = torch.zeros(inputs.shape[1], HIDDEN_SIZE)
        for u in inputs:
            state = update_state(state, parent.layer(u, state))
        return parent.readout(state)

    return run_loop


def apply_leak(state, next_state):
    return 0.8 * state + 0.2 * next_state


def run_stateful_leaky_step(parent, u):
    if parent.state is None:
        parent.state = torch.zeros(len(u), HIDDEN_SIZE)
    parent.state = apply_leak(parent.state, parent.layer(u, parent.state))
    return parent.readout(parent.state)


def run_leaky_sequence_layer(parent, inputs):
    state = torch.zeros(1, inputs.shape[1], HIDDEN_SIZE)
    for u in inputs:
        state = apply_leak(state, parent.layer(u[None], state)[1])
    return state


def run_lstm_step(parent, u, state):
    h, c = parent.layer(u, state)
    return parent.readout(h), (h, c)


def run_packed_sequence(parent, inputs, lengths):
    return parent.layer(nn.utils.rnn.pack_padded_sequence(inputs, lengths))


class LeakyCell(nn.RNNCell):
    def forward(self, u, state):
        return apply_leak(state, super().forward(u, state))


class OutputOnlyLSTM(nn.LSTM):
    def forward(self, inputs):
        return super().forward(inputs)[0]


def test_leaky_cell_is_rejected_alone_and_in_a_container():
    cell = LeakyCell(INPUT_SIZE, HIDDEN_SIZE)
    for module in (cell, nn.ModuleDict({"cell": cell})):
        with pytest.raises(ValueError, match="LeakyCell does not compute the standard rnn_tanh step"):
            from_torch(module)


@pytest.mark.parametrize(
    ("base_class", "forward", "options"),
    [
        (nn.GRUCell, lambda stock, u, h: 0.001 * h + 0.999 * stock(u, h), {}),
        (nn.GRUCell, lambda stock, u, h: stock(u, h) + 0.01 * torch.randn_like(h), {}),
        (nn.GRUCell, lambda stock, u, h: stock(u, h) * torch.nan, {}),
        (nn.RNNCell, lambda stock, u, h: stock(u, h).clamp(max=6), {"nonlinearity": "relu"}),
        (nn.LSTMCell, lambda stock, u, state: stock(u, (state[0], 0.9 * state[1])), {}),
        (nn.GRU, lambda stock, inputs, h: stock(inputs.flip(0), h), {}),
        (nn.GRU, lambda stock, inputs, h: stock(inputs), {}),
    ],
    ids=["small leak", "noise", "NaN", "clamp", "decay of c", "reversed time", "ignored state"],
)
def test_subclass_with_another_step_is_rejected(base_class, forward, options):
    with pytest.raises(ValueError, match="Custom does not compute the standard"):
        from_torch(build_subclass(base_class, forward, **options))


def test_hooks_that_change_the_step_are_rejected():
    cell = nn.GRUCell(INPUT_SIZE, HIDDEN_SIZE)
    with cell.register_forward_hook(lambda _, args, h: h.relu()), pytest.raises(ValueError, match="hook"):
        from_torch(cell)
    cell.register_forward_pre_hook(lambda _, args: (2 * args[0], args[1]))
    with pytest.raises(ValueError, match="hook"):
        from_torch(cell)


def test_layer_with_a_required_extra_argument_is_rejected():
    cell = build_subclass(nn.GRUCell, lambda stock, u, h, dt: h + dt * stock(u, h))
    with pytest.raises(ValueError, match=r"cannot check the port.*'dt'.*state_dict\(\)"):
        from_torch(cell)


@pytest.mark.parametrize(
    ("layer_class", "function", "message"),
    [
        (nn.GRUCell, build_loop(apply_leak), "changes the state between"),
        (nn.GRUCell, run_stateful_leaky_step, "changes the state between"),
        (nn.GRU, run_leaky_sequence_layer, "changes the state between"),
        (nn.GRUCell, lambda parent, u, h: parent.layer(u, 0.9 * h), "changes the state between"),
        (nn.GRUCell, lambda parent, u, h: apply_leak(h, parent.layer(u, h)), "returns another state"),
        (nn.GRU, lambda parent, u, h: apply_leak(h, parent.layer(u[None], h[None])[1][0]), "another state"),
        (nn.GRUCell, lambda parent, u: u @ parent.layer.weight_ih.T, "never calls the layer"),
        (nn.GRUCell, lambda parent, u, h, dt: h + dt * parent.layer(u, h), "cannot check whether Parent"),
    ],
)
def test_parent_that_changes_the_step_is_rejected(layer_class, function, message):
    parent = Parent(layer_class, function)
    with pytest.raises(ValueError, match=message):
        from_torch(nn.ModuleDict({"model": parent}))
    assert from_torch(parent.layer).hidden_size == HIDDEN_SIZE


@pytest.mark.parametrize(
    "build_module",
    [
        lambda: nn.GRU(INPUT_SIZE, HIDDEN_SIZE, num_layers=2, dropout=0.5),
        lambda: nn.GRU(INPUT_SIZE, HIDDEN_SIZE, bias=False),
        lambda: nn.GRU(INPUT_SIZE, HIDDEN_SIZE).double(),
        lambda: nn.GRU(INPUT_SIZE, HIDDEN_SIZE).half(),
        lambda: nn.GRU(INPUT_SIZE, HIDDEN_SIZE).bfloat16(),
        lambda: OutputOnlyLSTM(INPUT_SIZE, HIDDEN_SIZE, batch_first=True),
        lambda: build_subclass(nn.GRU, lambda stock, inputs, h: stock(inputs, h)[0][-1]),
        lambda: build_subclass(nn.GRUCell, lambda stock, u, h: (stock(u, h), {"norm": h.norm()})),
        lambda: build_subclass(nn.LSTMCell, lambda stock, u, h, c: stock(u, (h, c))),
        lambda: nn.Sequential(nn.Linear(5, INPUT_SIZE), nn.GRU(INPUT_SIZE, HIDDEN_SIZE)),
        lambda: Parent(nn.GRU, lambda parent, inputs: parent.readout(parent.layer(inputs)[0].relu_())),
        lambda: Parent(nn.GRU, lambda parent, inputs, h: parent.layer(inputs, h.tanh())),
        lambda: Parent(nn.GRU, run_packed_sequence),
        lambda: Parent(nn.GRUCell, build_loop(lambda _, state: state.detach())),
        lambda: Parent(nn.GRUCell, build_loop(lambda _, state: state), nn.Embedding(10, INPUT_SIZE)),
        lambda: Parent(nn.GRUCell, lambda parent, u, h: parent.layer(hx=h, input=u)),
        lambda: Parent(nn.LSTMCell, run_lstm_step),
    ],
)
def test_module_with_the_standard_step_is_accepted(build_module):
    module = build_module()
    expected = from_torch(module.state_dict())
    np.testing.assert_array_equal(from_torch(module).layers[0].weight_hh, expected.layers[0].weight_hh)


def test_rounding_errors_of_a_chaotic_network_are_accepted():
    module = nn.RNN(INPUT_SIZE, 256)
    nn.init.normal_(module.weight_hh_l0, std=1.0)
    assert from_torch(module).hidden_size == 256


def test_module_and_random_state_are_unchanged():
    def run_noisy_readout(parent, inputs):
        outputs, parent.state = parent.layer(inputs)
        return parent.readout(outputs) + torch.randn(2)

    parent = Parent(nn.GRU, run_noisy_readout)
    parent(torch.ones(2, 1, 5))  # Caches a state that is part of an autograd graph.
    parent.half()
    parent.readout.eval()
    cached_state = parent.state
    random_state = torch.get_rng_state()

    from_torch(parent)

    assert torch.equal(torch.get_rng_state(), random_state)
    assert parent.state is cached_state
    assert [parent.training, parent.layer.training, parent.readout.training] == [True, True, False]
    assert parent.layer.weight_hh_l0.dtype == torch.float16
    assert "forward" not in vars(parent.layer)


def test_parent_with_a_cached_autograd_tensor_is_checked():
    parent = Parent(nn.GRU, run_leaky_sequence_layer)
    parent.state = parent(torch.ones(2, 1, 5))
    with pytest.raises(ValueError, match="changes the state between"):
        from_torch(parent)


@pytest.mark.parametrize("batch_first", [False, True])
def test_run_has_the_axis_order_of_the_module(batch_first):
    module = nn.LSTM(INPUT_SIZE, HIDDEN_SIZE, num_layers=2, batch_first=batch_first)
    port = from_torch(module)
    for inputs in (INPUTS, INPUTS[0]):
        expected = module(torch.from_numpy(inputs))[0].detach()
        np.testing.assert_allclose(port.output(port.run(inputs)), expected, atol=1e-5)


def test_run_of_a_state_dict_has_the_batch_axis_first():
    module = nn.GRU(INPUT_SIZE, HIDDEN_SIZE)
    expected = module(torch.from_numpy(INPUTS))[0].detach().transpose(0, 1)
    states = from_torch(module.state_dict()).run(INPUTS.swapaxes(0, 1))
    np.testing.assert_allclose(states, expected, atol=1e-5)
