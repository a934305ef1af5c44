"""`pairwise(store=)` reuses an entry only if the same systems and options produced it."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import conjax
from benchmarks import align_systems as systems
from conjax import Recording

# Too short for a verdict, which keeps each comparison quick.
STATES = systems.simulate_henon(np.random.default_rng(0), 60).reshape(2, 30, 2)
OTHER_STATES = systems.simulate_henon(np.random.default_rng(1), 60).reshape(2, 30, 2)
INPUTS = np.random.default_rng(2).normal(size=(2, 30, 1))


def run_pairwise(recordings, store, **options):
    options = {"map": "affine", **options}
    return conjax.pairwise(recordings, store=store, workers=1, progress=False, **options)


def is_entry_reused(first_recordings, second_recordings, **second_options):
    store = {}
    run_pairwise(first_recordings, store)
    first_entry = store[0, 1]
    table = run_pairwise(second_recordings, store, **second_options)
    assert table.alignments[0, 1] is store[0, 1]
    return store[0, 1] is first_entry


def create_henon_step(a=1.4):
    return lambda x: jnp.array([1 - a * x[0] ** 2 + x[1], 0.3 * x[0]])


def test_a_reused_store_does_not_make_lorenz_conjugate_to_van_der_pol():
    lorenz = [systems.simulate_lorenz(np.random.default_rng(seed), 3000) for seed in range(2)]
    van_der_pol = systems.simulate_van_der_pol(np.random.default_rng(2), 900)
    store = {}
    assert run_pairwise(lorenz, store).verdicts[0, 1] == "conjugate"

    table = run_pairwise([lorenz[0], van_der_pol], store)
    assert table.verdicts[0, 1] == store[0, 1].verdict == "different"
    assert table.scores[0, 1] == conjax.align(lorenz[0], van_der_pol, map="affine").score


def test_equal_data_in_another_container_reuses_the_entry():
    assert is_entry_reused([STATES, OTHER_STATES], [list(STATES), Recording(np.asfortranarray(OTHER_STATES))])


@pytest.mark.parametrize(
    "recordings",
    [
        pytest.param([OTHER_STATES, STATES], id="order"),
        pytest.param([STATES, OTHER_STATES + 1e-9], id="states"),
        pytest.param([STATES, OTHER_STATES.reshape(3, 20, 2)], id="trial boundaries"),
        pytest.param([STATES, Recording(OTHER_STATES, dt=0.5)], id="dt"),
        pytest.param([STATES, Recording(OTHER_STATES, conditions=["left", "right"])], id="conditions"),
        pytest.param([STATES, Recording(OTHER_STATES, step=create_henon_step())], id="step function"),
        pytest.param({"first": STATES, "second": OTHER_STATES}, id="names"),
    ],
)
def test_changed_recordings_replace_the_entry(recordings):
    assert not is_entry_reused([STATES, OTHER_STATES], recordings)


def test_changed_inputs_replace_the_entry():
    a = Recording(STATES, inputs=INPUTS)
    b = Recording(OTHER_STATES, inputs=INPUTS)
    assert not is_entry_reused([a, b], [a, replace(b, inputs=-INPUTS)])


@pytest.mark.parametrize(
    "options",
    [
        {"paired": True},
        {"map": "orthogonal"},
        {"fit_time_scale": True},
        {"rank": 1},
        {"tolerance": 0.1},
        {"seed": 1},
    ],
    ids=str,
)
def test_changed_options_replace_the_entry(options):
    assert not is_entry_reused([STATES, OTHER_STATES], [STATES, OTHER_STATES], **options)


def test_a_step_function_is_identified_by_what_it_computes():
    def create_recordings(step):
        return [STATES, Recording(OTHER_STATES, step=step)]

    def step_with_bound(x):
        """Equals the Henon map on the recorded states, and differs far from them."""
        return jnp.clip(create_henon_step()(x), -5, 5)

    original = create_recordings(create_henon_step())
    assert is_entry_reused(original, create_recordings(create_henon_step()))
    assert not is_entry_reused(original, create_recordings(create_henon_step(a=1.39)))
    assert not is_entry_reused(original, create_recordings(step_with_bound))


def test_a_changed_host_callback_replaces_the_entry():
    def create_recordings(gain):
        def step(x):
            result_type = jax.ShapeDtypeStruct(x.shape, x.dtype)
            return jax.pure_callback(
                lambda x: gain * np.asarray(x), result_type, x, vmap_method="expand_dims"
            )

        return [STATES, Recording(OTHER_STATES, step=step)]

    assert not is_entry_reused(create_recordings(0.5), create_recordings(0.6))


def test_the_digest_survives_a_file_and_an_entry_without_one_is_replaced(tmp_path):
    recordings = [STATES, OTHER_STATES]
    run_pairwise(recordings, {}).alignments[0, 1].save(tmp_path / "alignment.npz")
    loaded = conjax.load_alignment(tmp_path / "alignment.npz")
    assert run_pairwise(recordings, {(0, 1): loaded}).alignments[0, 1] is loaded

    store = {(0, 1): replace(loaded, input_digest=None, verdict="different")}
    assert run_pairwise(recordings, store).verdicts[0, 1] == "inconclusive"
    assert store[0, 1].input_digest == loaded.input_digest
