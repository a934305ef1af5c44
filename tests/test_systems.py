import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve

import conjax
from conjax.observations import ObservationSpec, Standardizer, apply_view, build_view_matrix
from conjax.systems import SYSTEMS
from conjax.training.sources import Simulation

REFERENCE_FIELDS = {
    "lorenz": lambda x, y, z, u: [10 * (y - x), 28 * x - x * z - y, x * y - 8 * z / 3],
    "rossler": lambda x, y, z, u: [-y - z, x + y / 5, 0.2 + x * z - 5.7 * z],
    "halvorsen": lambda x, y, z, u: [
        -1.27 * a - 4 * b - 4 * c - b * b for a, b, c in ((x, y, z), (y, z, x), (z, x, y))
    ],
    "van_der_pol": lambda x, v, u: [v, v - x * x * v - x],
    "pendulum": lambda angle, v, u: [v, -np.sin(angle) - 0.15 * v],
    "pendulum_driven": lambda angle, v, u: [v, u / 2 - np.sin(angle) - 0.15 * v],
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_training_batches_match_scipy(name):
    system, dim = SYSTEMS[name], 3 if SYSTEMS[name].lyapunov_exponent else 2
    standardizer_a, standardizer_b = (
        Standardizer(np.full(dim, 1.0), np.full(dim, 2.0)),
        Standardizer(np.full(dim, -3.0), np.full(dim, 0.5)),
    )
    source = Simulation(ObservationSpec(standardizer_a, standardizer_b, None, "shear"), system, 0.0)

    @jax.jit
    def draw_two_batches(key):
        first, second = jax.random.split(key, (2, 4))
        simulator_state, batch = source.sample_batch(source.init_simulator_state(key, 4), first, 25)
        return batch, source.sample_batch(simulator_state, second, 25)[1]

    batch, next_batch = jax.device_get(draw_two_batches(jax.random.key(0)))
    assert np.abs(batch.a - next_batch.a).mean() > 0.1
    x = standardizer_a.restore(batch.a[0])
    np.testing.assert_allclose(
        standardizer_b.restore(batch.b[0]), x @ build_view_matrix("shear", dim).T, atol=1e-4
    )
    state = x[0].astype(float)
    for time in range(24):
        u = 0.0 if batch.u is None else float(batch.u[0, time, 0])
        field = lambda _, state, u=u: REFERENCE_FIELDS[name](*state, u)
        state = solve_ivp(field, (0, system.dt), state, rtol=1e-10, atol=1e-10).y[:, -1]
        np.testing.assert_allclose(x[time + 1], state, atol=1e-3)


def test_lorenz_starts_on_its_attractor():
    states = np.asarray(SYSTEMS["lorenz"].draw_states(jax.random.key(0), 2000))
    assert states[2].mean() == pytest.approx(23.55, abs=0.6)
    np.testing.assert_allclose(states.std(axis=1), [7.92, 9.01, 8.62], rtol=0.06)


def test_the_free_pendulum_stays_within_its_start_and_keeps_moving():
    system = SYSTEMS["pendulum"]
    x = np.asarray(
        system.trajectories(system.draw_initial_states(jax.random.split(jax.random.key(0), 500)), None, 75)
    )
    assert 2.4 < np.abs(x[:, 0]).max() <= 2.5
    assert x[-1].std() > 0.4 * x[0].std()


@pytest.mark.parametrize("dim", [2, 3, 10])
def test_the_shear_is_far_from_orthogonal(dim):
    assert np.linalg.cond(build_view_matrix("shear", dim)) >= 5


def test_the_warp_is_nonlinear_and_invertible():
    warp = lambda x: np.asarray(apply_view("warp", x, Standardizer(np.zeros(3), np.ones(3))), float)
    x = np.array([1.5, -2.0, 0.7])
    assert np.abs(warp(2 * x) - 2 * warp(x)).max() > 1
    np.testing.assert_allclose(
        fsolve(lambda y: warp(y) - warp(x), np.zeros(3), epsfcn=1e-6, xtol=1e-5), x, atol=1e-3
    )


def compute_stiff_van_der_pol(x):
    return jnp.stack([x[1], 1000 * ((1 - x[0] ** 2) * x[1] - x[0])])


def create_stiff_system(**options):
    return conjax.System(compute_stiff_van_der_pol, lambda key: jnp.array([2.0, 0.0]), 0.1, **options)


@pytest.mark.parametrize("controller", [None, diffrax.PIDController(1e-6, np.array([1e-8, 1e-6]))])
def test_a_stiff_system_matches_radau_with_no_host_callback(controller):
    system = create_stiff_system(solver=diffrax.Kvaerno5(), stepsize_controller=controller)
    initial_states = np.array([[2.0, -1.5], [0.0, 1.0]], np.float32)
    integrate = jax.jit(lambda system, states: system.trajectories(states, None, 13), static_argnums=0)
    lowered = integrate.lower(system, initial_states)
    assert "callback" not in lowered.as_text()
    samples = lowered.compile()(initial_states)
    for index, initial_state in enumerate(initial_states.T):
        expected = solve_ivp(
            lambda _, x: [x[1], 1000 * ((1 - x[0] ** 2) * x[1] - x[0])],
            (0, 1.2),
            initial_state,
            method="Radau",
            t_eval=np.linspace(0, 1.2, 13),
            rtol=1e-9,
            atol=1e-9,
        ).y.T
        assert np.ptp(expected[:, 0]) > 3  # The interval includes a relaxation jump.
        np.testing.assert_allclose(samples[..., index], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"stepsize_controller": diffrax.PIDController(1e-6, 1e-8)}])
def test_a_failed_solve_names_the_system(options):
    def diverge_in_finite_time(x):
        return x**2

    system = conjax.System(diverge_in_finite_time, None, 1.0, substeps=4, **options)
    with pytest.raises(ValueError, match=r"diverge_in_finite_time.* cannot be integrated"):
        system.advance(jnp.array([10.0]))


@pytest.mark.parametrize(("dt", "substeps"), [(0.3, 3), (0.07, 7), (0.9, 49)])
def test_fixed_substeps_are_exactly_that_many_steps_and_differentiable(dt, substeps):
    system = conjax.System(lambda x: -x, None, dt, substeps=substeps, solver=diffrax.Euler())
    expected = (1 - dt / substeps) ** substeps
    for differentiate in (jax.jacfwd, jax.jacrev):
        assert float(differentiate(system.advance)(1.0)) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    "options", [{"solver": diffrax.Kvaerno5}, {"stepsize_controller": "pid"}, {"substeps": 0}]
)
def test_a_bad_integration_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        create_stiff_system(**options)
