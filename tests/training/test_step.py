import re
import shutil

import jax
import numpy as np
import pytest

import conjax
from conjax.training.step import train_steps
from tests.conftest import NO_TWINS_OR_FIGURES, build_smoke_config
from tests.training.helpers import create_joint_variant, simulate_lorenz, train_joint_variants

# Parameters, an optimizer and a system with properties that the built-in ones lack.
USER_CODE = """
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import conjax

class ComplexRecurrence(conjax.Predictor):
    def setup(self):
        size = self.latent // 2
        self.eigenvalues = self.param("eigenvalues", lambda _: 0.5 * jnp.exp(1j * jnp.linspace(0, 1, size)))
        self.drive = nn.Dense(size, param_dtype=jnp.complex64)
        self.readout = nn.Dense(self.observed)

    def update(self, z, x, u):
        real, imaginary = jnp.split(z, 2)
        state = self.eigenvalues * (real + 1j * imaginary) + self.drive(x)
        return jnp.tanh(jnp.concatenate([state.real, state.imag]) / 2)

    def decode(self, z):
        return self.readout(z)

def create_noisy_adam(learning_rate, weight_decay):
    return optax.chain(optax.add_noise(1e-6, 0.55, jax.random.key(0)), optax.adam(learning_rate))

# About one initial state in 1,500 lies outside the basin, so a small held-out set holds none.
RARELY_DIVERGENT = conjax.System(
    lambda x: jnp.where(x[0] > 3.2, 1e3 * x**2, -x), lambda key: jax.random.normal(key, (2,)), 0.1
)
"""


@pytest.fixture(scope="module")
def user_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("user_code") / "user_code.py"
    path.write_text(USER_CODE)
    return path


@pytest.mark.parametrize(
    ("config_name", "map_name"),
    [
        ("lorenz", "affine"),
        ("lorenz_literal", "affine"),
        ("lorenz_realnvp", "realnvp"),
        ("lorenz_mixed", "orthogonal"),
        ("lorenz_scarce", "affine"),
        ("pendulum_rssm", "mlp"),
    ],
)
def test_the_step_lowers_for_accelerators_in_full_precision_with_no_host_callback(
    config_name, map_name, monkeypatch
):
    config = conjax.load_config(config_name)
    config.model.map = map_name
    config.report.trajectories = 32
    config.report.forecast_steps = 60
    step_config, *arguments = create_joint_variant(config)
    monkeypatch.setenv("CONJAX_PLAIN_VMAP", "1")  # This selects the batching that an accelerator uses.
    traced = jax.jit(lambda *arguments: train_steps(step_config, *arguments, 2)).trace(*arguments)

    for platform in ("tpu", "cuda"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert "callback" not in text
        assert len(products) > 20
        assert not [product for product in products if "[HIGHEST, HIGHEST]" not in product]
        assert ("diffeqsolve" in text) == (not config.data.samples)


@pytest.mark.experiment
def test_vmapped_runs_match_single_runs_even_if_one_diverges():
    configs = [
        build_smoke_config(),
        build_smoke_config(train__learning_rate=1e30),
        build_smoke_config(seed=1, loss__pairing=0.5),
    ]
    vmapped_losses = [result.terms["loss"] for result in train_joint_variants(5, *configs)]
    single_losses = [train_joint_variants(5, config)[0].terms["loss"] for config in configs[::2]]
    assert not np.isfinite(vmapped_losses[1])
    assert abs(vmapped_losses[0] - vmapped_losses[2]) > 1e-3
    np.testing.assert_allclose(vmapped_losses[::2], single_losses, rtol=1e-4)


@pytest.mark.experiment
def test_remat_and_a_call_that_passes_the_last_step_do_not_change_the_result():
    (longer_call,) = train_joint_variants(5, build_smoke_config(train__steps=3))
    (exact_call,) = train_joint_variants(3, build_smoke_config(train__steps=3, train__remat=True))

    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected, atol=1e-3)

    assert longer_call.state.step == 3
    assert float(longer_call.terms["loss"]) == pytest.approx(float(exact_call.terms["loss"]), rel=1e-4)
    jax.tree.map(assert_close, longer_call.state.pair, exact_call.state.pair)


@pytest.mark.experiment
def test_a_run_trains_in_double_precision_and_loads_in_single_precision(tmp_path):
    with jax.enable_x64():
        results = conjax.train(build_smoke_config(**NO_TWINS_OR_FIGURES), tmp_path, progress=False)
    assert results["status"] == "accepted"

    run = conjax.load_run(tmp_path)
    (x,) = simulate_lorenz(1, 60)
    model_error = np.square(run.a.decode(run.a.encode(x))[24:-1] - x[25:]).mean()
    persistence_error = np.square(np.diff(x, axis=0)).mean()
    assert model_error < persistence_error


@pytest.mark.experiment
def test_complex_parameters_and_an_optimizer_with_a_key_train_and_resume(user_file, tmp_path):
    config = build_smoke_config(
        model__b=f"{user_file}:ComplexRecurrence",
        train__optimizer=f"{user_file}:create_noisy_adam",
        train__checkpoint_seconds=0.0,
        **NO_TWINS_OR_FIGURES,
    )
    results = conjax.train(config, tmp_path, progress=False)
    assert results["status"] == "accepted"
    assert results["alignments"]["conjugacy"]["pairing"] < 0.05

    (tmp_path / "results.json").unlink()
    last_checkpoint = max((tmp_path / "checkpoints").iterdir(), key=lambda path: int(path.name))
    shutil.rmtree(last_checkpoint)
    assert conjax.train(config, tmp_path, progress=False)["alignments"] == results["alignments"]


@pytest.mark.experiment
def test_a_solve_that_fails_only_during_training_names_the_system(user_file, tmp_path):
    config = build_smoke_config(data__system=f"{user_file}:RARELY_DIVERGENT", **NO_TWINS_OR_FIGURES)
    expected_message = r"RARELY_DIVERGENT, in a batch after step \d+, cannot be integrated"
    with pytest.raises(ValueError, match=expected_message):
        conjax.train(config, tmp_path, progress=False)
