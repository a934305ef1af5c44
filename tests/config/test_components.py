"""Custom maps, loss terms, task losses, optimizers and models, which a config names in a user's file."""

import runpy

import jax
import numpy as np
import pytest
from scipy import stats

import conjax
from conjax.storage.metrics_log import read_metrics_rows
from conjax.training.passes import ForwardPass, StepRandomness
from tests.conftest import NO_TWINS_OR_FIGURES, ROOT, build_smoke_config
from tests.training.helpers import create_context, create_joint_variant

EXAMPLE_PATH = ROOT / "examples" / "own_pieces.py"
USER_CODE = """
import dataclasses
from typing import NamedTuple

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import conjax

class MinimalMap(NamedTuple):
    scales: jax.Array

    @classmethod
    def init(cls, key, dim):
        return cls(jnp.linspace(1, 2, dim))

    def forward(self, z):
        return self.scales * z

    def inverse(self, w):
        return w

class TruncatingMap(MinimalMap):
    def forward(self, z):
        return z[:1]

@dataclasses.dataclass
class UnregisteredMap:
    scales: jax.Array
    init = classmethod(MinimalMap.init.__func__)
    forward = MinimalMap.forward
    inverse = MinimalMap.inverse

class Reservoir(conjax.Predictor):
    def setup(self):
        def sample_weights():
            shape = (self.latent, self.latent + self.observed)
            return 0.25 * jax.random.normal(self.make_rng("params"), shape)

        self.weights = self.variable("fixed", "weights", sample_weights)
        self.readout = nn.Dense(self.observed)
        self.drop = nn.Dropout(0.02)

    def update(self, z, x, u):
        return jnp.tanh(self.weights.value @ jnp.concatenate([self.drop(z), x / 4]))

    def decode(self, z):
        return self.readout(z)

class DelayLine(conjax.Predictor):
    def update(self, z, x, u):
        return jnp.concatenate([x, z[: -len(x)]])

    def decode(self, z):
        return 2 * z[:3] - z[3:6]

class TruncatingModel(DelayLine):
    def decode(self, z):
        return z[:1]

def create_sgd(learning_rate, weight_decay):
    return optax.scale(-learning_rate)

def compute_state_mean(forward):
    return forward.a.states.mean()

def compute_unit_means(forward):
    return forward.a.states.mean(axis=0)

def pairing(forward):
    return 0.0

# Two exact models of a rotation by 0.3 rad about (50, 50), and one whose decoder returns a scalar.
ROTATION = np.array([[np.cos(0.3), -np.sin(0.3)], [np.sin(0.3), np.cos(0.3)]])
LINEAR = eqx.nn.Linear(2, 2, use_bias=False, key=jax.random.key(0))
LINEAR = eqx.tree_at(lambda layer: layer.weight, LINEAR, jnp.asarray(ROTATION))
EQUINOX = conjax.Pretrained(lambda z, x: {"x": x - 50}, lambda z: LINEAR(z["x"]) + 50, {"x": np.ones(2)})
RNN = conjax.from_torch({"weight_ih_l0": np.eye(2), "weight_hh_l0": np.zeros((2, 2))}, nonlinearity="relu")
TORCH = conjax.Pretrained(
    lambda z, x: RNN.step(z, x / 4 - 11), lambda z: ROTATION @ (4 * RNN.output(z) - 6) + 50, np.zeros(2)
)
SCALAR_DECODER = conjax.Pretrained(RNN.step, lambda z: z[0], np.zeros(2))
"""


@pytest.fixture(scope="module")
def user_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("components") / "user_components.py"
    path.write_text(USER_CODE)
    return path


def create_initial_forward_pass(context, seed=0):
    """Returns the joint variant's forward pass before training. Call it under `jax.jit`."""
    step_config, _, source, state = context.variants["conjugacy"]
    sample_count = step_config.forward_config.length + 1
    batch = jax.tree.map(lambda sequences: sequences[:4, :sample_count], context.dataset.fitting_batch)
    randomness = StepRandomness(np.array([5]), jax.random.split(jax.random.key(seed), 4))
    return ForwardPass(step_config.forward_config, state.pair, batch, randomness, source.observation_spec)


def save_circular_trials(path):
    """Saves and returns 30 trials on circles about (50, 50), which rotate by 0.3 rad in each sample."""
    generator = np.random.default_rng(0)
    initial_phases = generator.uniform(0, 7, (30, 1, 1))
    radii = generator.uniform(1, 4, (30, 1, 1))
    phases = initial_phases + 0.3 * np.arange(40)[:, None] - np.array([0, np.pi / 2])
    trials = 50 + radii * np.cos(phases)
    np.save(path, trials)
    return trials


def test_a_map_that_declares_nothing_gets_the_inverse_and_conditioning_terms(user_file):
    context = create_context(build_smoke_config(model__map=f"{user_file}:MinimalMap"))
    terms = dict(context.variants["conjugacy"].step_config.terms)
    assert "inverse" in terms

    conditioning = jax.jit(lambda: terms["conditioning"].function(create_initial_forward_pass(context)))()
    squared_scales = np.linspace(1, 2, 8) ** 2
    assert conditioning == pytest.approx(squared_scales.mean() * (1 / squared_scales).mean() - 1, rel=1e-4)


def test_an_orthogonal_map_gets_neither_the_inverse_nor_the_conditioning_term():
    terms = dict(create_joint_variant(build_smoke_config(model__map="orthogonal")).step_config.terms)
    assert not {"inverse", "conditioning"} & terms.keys()


def test_the_poisson_example_is_the_negative_log_likelihood_and_is_minimal_at_the_true_rate():
    poisson = runpy.run_path(str(EXAMPLE_PATH))["poisson"]
    counts = np.arange(6.0)
    expected = stats.poisson.logpmf(counts, 0.7) - stats.poisson.logpmf(counts, 2.0)
    np.testing.assert_allclose(poisson(2.0, counts) - poisson(0.7, counts), expected, rtol=1e-5)

    rates = np.linspace(-0.1, 0.1, 201)
    assert rates[np.argmin(poisson(rates, 0.02))] == pytest.approx(0.02, abs=2e-3)


@pytest.mark.experiment
def test_the_example_trains_on_spike_counts_and_edits_to_it_are_detected(tmp_path):
    positions = save_circular_trials(tmp_path / "b.npy")
    tuning = np.random.default_rng(1).normal(size=(2, 30))
    rates = np.exp(1 + 0.25 * (positions - 50) @ tuning / 2)
    counts = np.random.default_rng(2).poisson(rates)
    np.save(tmp_path / "a.npy", counts)

    edits = {
        "model.map": ("jnp.tanh(z)", "z"),
        "loss.own": ("weight=0.01", "weight=1"),
        "loss.task_a": ("return floored", "return 2 * floored"),
        "train.optimizer": ("optax.nadamw", "optax.adamw"),
    }
    source_code = EXAMPLE_PATH.read_text()
    path = tmp_path / "example_components.py"
    path.write_text(source_code)
    example_config = conjax.load_config(path)
    config = build_smoke_config(
        data__a=f"{tmp_path}/a.npy",
        data__b=f"{tmp_path}/b.npy",
        data__axes="trials,time,channels",
        train__steps=1000,
        loss__pairing=0.05,
        **{field: example_config[field] for field in edits},
        **NO_TWINS_OR_FIGURES,
    )
    run_directory = tmp_path / "run"
    results = conjax.train(config, run_directory, progress=False)
    assert results["status"] == "accepted", results["reason"]

    with pytest.raises(ValueError, match=r"modules=\[ResidualMap\]"):
        conjax.load_run(run_directory)
    run = conjax.load_run(run_directory, modules=[runpy.run_path(str(path))["ResidualMap"]])
    predicted_rates = np.asarray(run.a.decode(run.a.encode(counts)))[:, 10:-1]
    assert np.mean(np.square(predicted_rates - rates[:, 11:])) < 0.3 * np.mean(np.square(counts - rates))

    last_row = read_metrics_rows(run_directory)[-1]
    mean_squared_step = np.mean(np.square(np.diff(run.b.encode(positions)[:, 4:], axis=1)))
    assert last_row["task_a"] == pytest.approx(np.mean(rates - counts * np.log(rates)), abs=0.15)
    assert last_row["SMOOTHNESS"] == pytest.approx(mean_squared_step, rel=0.3)
    assert last_row["inverse"] < 0.05

    for field, edit in edits.items():
        path.write_text(source_code.replace(*edit))
        with pytest.raises(ValueError, match=f"{field} .* has been changed"):
            conjax.train(config, run_directory)


@pytest.mark.experiment
def test_a_custom_optimizer_takes_a_gradient_step_and_a_custom_term_is_weighted(user_file, tmp_path):
    zeroed_fields = ("commuting", "rollout", "pairing", "inverse", "prediction", "ramp")
    config = build_smoke_config(
        model__map=f"{user_file}:MinimalMap",
        train__optimizer=f"{user_file}:create_sgd",
        train__steps=1,
        train__steps_per_call=1,
        train__learning_rate=0.5,
        loss__own=f"{user_file}:compute_state_mean",
        loss__own_weight=7.0,
        loss__conditioning=0.1,
        **{f"loss__{name}": 0.0 for name in zeroed_fields},
        **NO_TWINS_OR_FIGURES,
    )
    conjax.train(config, tmp_path, progress=False)

    initial_scales = np.linspace(1, 2, 8)
    gradient = jax.grad(lambda scales: 0.1 * (scales**2).mean() * (scales**-2).mean())(initial_scales)
    stored_scales = np.load(tmp_path / "models.npz")["conjugacy-h-scales"]
    np.testing.assert_allclose(stored_scales, initial_scales - 0.5 * gradient, rtol=1e-5)

    (row,) = read_metrics_rows(tmp_path)
    expected_loss = row["task_a"] + row["task_b"] + 0.1 * row["conditioning"] + 7 * row["compute_state_mean"]
    assert row["loss"] == pytest.approx(expected_loss, rel=1e-5)


@pytest.mark.experiment
def test_a_reservoir_with_dropout_trains_against_a_model_with_no_parameters(user_file, tmp_path):
    config = build_smoke_config(
        model__a=f"{user_file}:DelayLine",
        model__b=f"{user_file}:Reservoir",
        model__latent=6,
        model__latent_b=12,
        loss__start_noise=0.0,
        **NO_TWINS_OR_FIGURES,
    )
    context = create_context(config)

    @jax.jit
    def compute_dropout_difference():
        first_pass = create_initial_forward_pass(context, seed=0)
        second_pass = create_initial_forward_pass(context, seed=1)
        return first_pass.b.states - second_pass.b.states

    assert np.abs(compute_dropout_difference()).max() > 0.01

    results = conjax.train(config, tmp_path, progress=False)
    rows = read_metrics_rows(tmp_path)
    assert [model["parameters"] for model in results["models"].values()] == [0, 13 * 3]
    assert rows[-1]["task_b"] < 0.3 * rows[0]["task_b"]

    # The stored model has the initial reservoir, and applies no dropout.
    user_objects = runpy.run_path(str(user_file))
    run = conjax.load_run(tmp_path, modules=[user_objects["DelayLine"], user_objects["Reservoir"]])
    initial_weights = context.variants["conjugacy"].initial_state.pair.b.fixed["fixed"]["weights"]
    y = np.ones((2, 3))
    expected_state = np.zeros(12)
    for sample in run.b.units.standardize(y):
        expected_state = np.tanh(initial_weights @ np.append(expected_state, sample / 4))
    np.testing.assert_allclose(run.b.encode(y)[-1], expected_state, atol=1e-5)


@pytest.mark.experiment
@pytest.mark.parametrize("name", ["EQUINOX", "TORCH"])
def test_a_pretrained_model_is_a_frozen_a_in_the_units_of_the_data(name, user_file, tmp_path):
    x = save_circular_trials(tmp_path / "a.npy")
    config = build_smoke_config(
        data__a=f"{tmp_path}/a.npy", model__frozen=f"{user_file}:{name}", **NO_TWINS_OR_FIGURES
    )
    results = conjax.train(config, tmp_path / "run", progress=False)
    assert results["status"] == "accepted"

    run = conjax.load_run(tmp_path / "run", modules=[runpy.run_path(str(user_file))[name]])
    y = x @ np.array(results["observation_matrix"]).T
    assert run.h.matrix.shape == (8, 2)
    np.testing.assert_allclose(run.a.forecast(x[:, :10], 20), x[:, 10:30], atol=2e-3)
    assert np.abs(run.b_to_a(y)[:, 10:-1] - x[:, 11:]).mean() < 0.1


@pytest.mark.parametrize(
    ("field", "name", "expected_message"),
    [
        ("model.a", "TruncatingModel", r"TruncatingModel.decode must return the shape \(3,\), not \(1,\)"),
        ("model.map", "TruncatingMap", r"TruncatingMap.forward must return \(8,\)"),
        ("model.map", "UnregisteredMap", "must be a pytree"),
        ("model.map", "create_sgd", "a map needs init"),
        ("loss.own", "pairing", "the name pairing is taken"),
        ("loss.own", "compute_unit_means", "compute_unit_means must return a scalar"),
        ("model.frozen", "DelayLine", "conjax.Pretrained"),
    ],
)
def test_an_invalid_component_is_named_before_anything_is_written(
    field, name, expected_message, user_file, tmp_path
):
    with pytest.raises(ValueError, match=expected_message):
        conjax.train(build_smoke_config(**{field: f"{user_file}:{name}"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_pretrained_model_is_checked_against_the_channel_count(user_file, tmp_path):
    save_circular_trials(tmp_path / "a.npy")
    config = build_smoke_config(data__a=f"{tmp_path}/a.npy", model__frozen=f"{user_file}:SCALAR_DECODER")
    with pytest.raises(ValueError, match="frozen model decodes the shape"):
        conjax.train(config, tmp_path / "run")


def test_a_map_is_checked_against_the_latent_sizes(tmp_path):
    with pytest.raises(ValueError, match="RealNVP needs latents of one size"):
        conjax.train(build_smoke_config(model__map="realnvp", model__latent_b=4), tmp_path / "run")
