import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import conjax
from conjax.systems import SYSTEMS, System, lorenz
from tests.losses.example_models import (
    F_MATRIX,
    G_MATRIX,
    H_MATRIX,
    U,
    W,
    Z,
    compute_total_loss,
    compute_variance,
    f,
    g,
    h,
    identity,
    map_with_numpy,
)

pytestmark = pytest.mark.usefixtures("forbid_rank_promotion")

SHEAR = np.array([[2.0, 2, 0], [0, 1, 1], [0, 0, 0.5]])
INVERSE_SHEAR = np.linalg.inv(SHEAR)


class KnownConjugacy(NamedTuple):
    """`h` conjugates `f` to `g` on the states `z`, and does not conjugate `f` to `perturbed_g`."""

    f: Callable
    g: Callable
    perturbed_g: Callable
    h: Callable
    z: np.ndarray


def create_similar_matrices():
    rotation, _ = np.linalg.qr(F_MATRIX)
    similar_matrix = SHEAR @ rotation @ INVERSE_SHEAR
    return KnownConjugacy(
        f=lambda z: rotation @ z,
        g=lambda w: similar_matrix @ w,
        perturbed_g=lambda w: 0.97 * similar_matrix @ w,
        h=lambda z: SHEAR @ z,
        z=Z,
    )


def create_tent_and_logistic_maps():
    return KnownConjugacy(
        f=lambda z: 1 - jnp.abs(1 - 2 * z),
        g=lambda w: 4 * w * (1 - w),
        perturbed_g=lambda w: 3.9 * w * (1 - w),
        h=lambda z: jnp.sin(jnp.pi * z / 2) ** 2,
        z=np.linspace(0.03, 0.96, 20),
    )


def create_lorenz_and_its_shear():
    def create_sheared_step(gain):
        return System(lambda w: gain * SHEAR @ lorenz(INVERSE_SHEAR @ w), None, 0.02).advance

    return KnownConjugacy(
        f=SYSTEMS["lorenz"].advance,
        g=create_sheared_step(1),
        perturbed_g=create_sheared_step(1.05),
        h=lambda z: SHEAR @ z,
        z=8 * Z + np.array([0, 0, 25]),
    )


@pytest.mark.parametrize(
    "create_case", [create_similar_matrices, create_tent_and_logistic_maps, create_lorenz_and_its_shear]
)
def test_the_terms_vanish_for_a_conjugacy_and_not_for_its_perturbation(create_case):
    case = create_case()

    @functools.partial(jax.jit, static_argnums=0)
    def compute_terms(is_perturbed, z):
        g = case.perturbed_g if is_perturbed else case.g
        _, terms = conjax.conjugacy_loss(case.f, g, case.h, z, horizon=4)
        return terms

    assert max(compute_terms(False, case.z).values()) < 1e-9
    assert min(compute_terms(True, case.z).values()) > 3e-5


@pytest.mark.parametrize("normalize", [True, False])
def test_driven_terms_match_a_numpy_loop(normalize):
    z = Z
    w = map_with_numpy(Z)
    mapped_variance = compute_variance(w) if normalize else 1
    target_variance = compute_variance(W) if normalize else 1
    step_errors = []
    for step in range(4):
        z = np.tanh(z @ F_MATRIX.T + U[:, step])
        w = np.sin(w @ G_MATRIX.T) + U[:, step]
        step_errors.append(np.mean((map_with_numpy(z) - w) ** 2) / mapped_variance)
    commuting = step_errors[0]
    rollout = np.mean(step_errors[1:])
    pairing = np.mean((map_with_numpy(Z) - W) ** 2) / target_variance

    weights = conjax.LossWeights(commuting=2.0, rollout=3.0, pairing=5.0)
    total, terms = conjax.conjugacy_loss(
        f, g, h, Z, W, weights=weights, horizon=4, inputs=U, normalize=normalize
    )
    assert terms == pytest.approx({"commuting": commuting, "rollout": rollout, "pairing": pairing}, 1e-5)
    assert total == pytest.approx(2 * commuting + 3 * rollout + 5 * pairing, 1e-5)


@pytest.mark.parametrize("remat", [False, True])
def test_gradients_match_finite_differences(remat):
    def compute_loss(f_matrix, g_matrix, h_matrix, z, w):
        total, _ = conjax.conjugacy_loss(
            lambda z, u: jnp.tanh(f_matrix @ z + u),
            lambda w, u: jnp.sin(g_matrix @ w) + u,
            lambda z: h_matrix @ z,
            z,
            w,
            horizon=4,
            inputs=U,
            remat=remat,
            mask=np.arange(12) > 1,
            h_inv=lambda w: h_matrix.T @ w,
            observe_a=jnp.cos,
            observe_b=jnp.tanh,
        )
        return total + conjax.conditioning_loss(h_matrix + 2 * jnp.eye(3))

    with jax.enable_x64():
        check_grads(jax.jit(compute_loss), (F_MATRIX, G_MATRIX, H_MATRIX, Z, W), order=1, eps=1e-6)


def test_pytree_states_give_the_same_loss_as_vectors():
    def split_state(z):
        return {"first": z[..., 0], "rest": (z[..., 1:],)}

    def apply_to_tree(function, tree):
        vector = jnp.append(tree["first"], tree["rest"][0])
        return split_state(function(vector))

    tree_functions = [functools.partial(apply_to_tree, function) for function in (f, g, h)]
    total, _ = conjax.conjugacy_loss(*tree_functions, split_state(Z), split_state(W), horizon=4)
    assert total == pytest.approx(float(compute_total_loss()), 1e-5)


def test_bfloat16_transitions_work_with_a_float32_map():
    def halve_state(z):
        return (0.5 * z).astype(jnp.bfloat16)

    z = jnp.asarray(Z, jnp.bfloat16)
    translation = conjax.AffineMap(jnp.eye(3), jnp.ones(3))
    _, terms = conjax.conjugacy_loss(halve_state, halve_state, translation.forward, z, horizon=3)
    unnormalized_terms = {name: float(term) * compute_variance(Z) for name, term in terms.items()}
    expected = {"commuting": 0.25, "rollout": (0.75**2 + 0.875**2) / 2}
    assert unnormalized_terms == pytest.approx(expected, 0.02)


def test_a_zero_weight_omits_its_term_and_starts_select_the_rollouts():
    starts = np.asarray(conjax.sample_starts(jax.random.key(0), 12, 5))
    assert len(set(starts)) == 5
    assert starts.max() < 12
    _, terms = conjax.conjugacy_loss(f, g, h, Z, starts=starts, weights=conjax.LossWeights(commuting=0))
    unnormalized_rollout = float(conjax.rollout_loss(f, g, h, Z[starts], normalize=False))
    expected = unnormalized_rollout / compute_variance(map_with_numpy(Z))
    assert terms == pytest.approx({"rollout": expected}, 1e-5)


def test_sampled_rollouts_are_normalized_by_the_variance_of_the_whole_batch():
    z = np.random.default_rng(1).normal(size=(256, 3))
    mask = np.arange(256) % 2 == 0
    keys = jax.random.split(jax.random.key(0), 32)
    start_samples = np.asarray(jax.vmap(lambda key: conjax.sample_starts(key, 256, 4))(keys))
    # A sample with one valid start has no variance of its own.
    assert 1 in mask[start_samples].sum(axis=1)

    def compute_rollout_term(starts):
        _, terms = conjax.conjugacy_loss(
            lambda z: z / 2, identity, identity, z, horizon=2, starts=starts, mask=mask
        )
        return terms["rollout"]

    expected = []
    for starts in start_samples:
        valid_starts = starts[mask[starts]]
        error_sum = np.square(0.75 * z[valid_starts]).mean(axis=1).sum()
        expected.append(error_sum / max(len(valid_starts), 1) / compute_variance(z[mask]))
    actual = jax.jit(jax.vmap(compute_rollout_term))(start_samples)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def compute_trajectory_terms_with_numpy(z, w, u, mask, horizon):
    lengths = mask.sum(axis=1)
    mapped_variance = compute_variance(map_with_numpy(z[mask]))
    first_step_errors = []
    later_step_errors = []
    for sequence, time in np.argwhere(mask):
        state_a = z[sequence, time]
        state_b = map_with_numpy(state_a)
        end_time = min(time + horizon, lengths[sequence])
        errors = []
        for step_input in u[sequence, time:end_time]:
            state_a = np.tanh(F_MATRIX @ state_a + step_input)
            state_b = np.sin(G_MATRIX @ state_b) + step_input
            errors.append(np.mean(np.square(map_with_numpy(state_a) - state_b)) / mapped_variance)
        first_step_errors.append(errors[0])
        later_step_errors.extend(errors[1:])
    return {
        "commuting": np.mean(first_step_errors),
        "rollout": np.mean(later_step_errors),
        "pairing": np.mean(np.square(map_with_numpy(z) - w)[mask]) / compute_variance(w[mask]),
    }


def test_padded_driven_trajectories_match_a_numpy_loop():
    sequences = np.random.default_rng(2).normal(size=(3, 2, 6, 3))
    mask = np.arange(6) < np.array([[6], [4]])
    z, w, u = np.where(mask[..., None], sequences, np.nan)
    expected = compute_trajectory_terms_with_numpy(z, w, u, mask, horizon=3)

    @functools.partial(jax.jit, static_argnums=1)
    def compute_terms(key, starts):
        _, terms = conjax.trajectory_loss(
            f, g, h, z, w, key=key, starts=starts, horizon=3, inputs=u, mask=mask
        )
        return terms

    assert compute_terms(None, 4) == pytest.approx(expected, 1e-4)
    assert compute_terms(jax.random.key(0), 6) == pytest.approx(expected, 1e-4)
    sampled_rollouts = [float(compute_terms(jax.random.key(seed), 2)["rollout"]) for seed in range(200)]
    assert np.mean(sampled_rollouts) == pytest.approx(expected["rollout"], 0.1)
    assert np.std(sampled_rollouts) > 0


@pytest.mark.parametrize("freeze", [None, "a"])
def test_stochastic_transitions_receive_the_same_keys_through_inputs(freeze):
    keys = jax.random.split(jax.random.key(0), (12, 4))
    mask = U[..., 0] > -1

    def advance_noisy_state(noise_std, z, key):
        return z / 2 + noise_std * jax.random.normal(key, z.shape)

    @jax.jit
    @jax.value_and_grad
    def compute_loss_and_gradient(noise_std_b):
        f = functools.partial(advance_noisy_state, 1.0)
        g = functools.partial(advance_noisy_state, noise_std_b)
        total, _ = conjax.trajectory_loss(
            f, g, lambda z: 2 * z, U, horizon=3, inputs=keys, mask=mask, freeze=freeze
        )
        return total

    # The map doubles the state, so B is conjugate to A if its noise is doubled too.
    conjugate_loss, _ = compute_loss_and_gradient(2.0)
    assert conjugate_loss < 1e-10
    loss, gradient = compute_loss_and_gradient(1.0)
    assert loss > 0.1
    assert gradient < 0


@pytest.mark.parametrize(
    ("options", "message"),
    [({"observe_a": f}, "must be given together"), ({"weights": {"pairing": 1}}, "conjax.LossWeights")],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        compute_total_loss(**options)
