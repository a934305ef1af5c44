"""Ground-truth systems: ordinary differential equations that diffrax integrates."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from conjax.double_precision import run_in_float64

if TYPE_CHECKING:
    import diffrax

# An adaptive solve fails after this many steps for each of a sample's `substeps`.
_MAX_ADAPTIVE_STEPS = 4096
# The tolerances of an implicit solver that is given no controller.
_DEFAULT_RTOL = 1e-6
_DEFAULT_ATOL = 1e-8
# diffrax takes ceil(dt / dt0) fixed steps, and rounding must not add one to `substeps`.
_STEP_SIZE_MARGIN = 1 + 1e-6

_PENDULUM_DAMPING = 0.15
_PENDULUM_MAX_ANGLE = 2.5
# Random torques of this size rarely drive the pendulum over the top.
_PENDULUM_TORQUE_GAIN = 0.5


@dataclasses.dataclass(frozen=True)
class System:
    """An ordinary differential equation, and how to sample it.

    Attributes:
        field: dx/dt for one state: `field(x)`, or `field(x, u)` if `inputs` > 0.
        start: draws one initial state from a PRNG key.
        dt: the time between samples.
        burn_in: the number of samples that are dropped to reach the attractor. With 0, every sequence
            begins at a new draw of `start`.
        substeps: the number of fixed steps between two samples. With an adaptive controller, the first
            step of a sample has the size `dt / substeps`, and at most `4096 * substeps` steps are taken.
        inputs: the size of u, which is drawn uniformly from [-1, 1] at each sample and held until the next.
        lyapunov_exponent: the largest Lyapunov exponent, if the system is chaotic.
        solver: a diffrax solver; by default `diffrax.Tsit5()`. A stiff system needs an implicit one, such
            as `diffrax.Kvaerno5()`, which integrates in float64 and so needs a CPU or a GPU.
        stepsize_controller: a diffrax controller, such as `diffrax.PIDController(rtol, atol)`. By default
            an explicit solver takes fixed steps, and an implicit one adapts them to `rtol=1e-6, atol=1e-8`.
    """

    field: Callable[..., jax.Array]
    start: Callable[[jax.Array], jax.Array]
    dt: float
    burn_in: int = 0
    substeps: int = 1
    inputs: int = 0
    lyapunov_exponent: float | None = None
    # A system is a static argument of `jit`, and a controller with an array of tolerances has no hash.
    solver: "diffrax.AbstractSolver | None" = dataclasses.field(default=None, hash=False)
    stepsize_controller: "diffrax.AbstractStepSizeController | None" = dataclasses.field(
        default=None, hash=False
    )

    def __post_init__(self) -> None:
        if not (0 < self.dt < np.inf and self.substeps >= 1):
            raise ValueError(
                f"dt must be positive and substeps at least 1, not {self.dt} and {self.substeps}"
            )
        if self.solver is None and self.stepsize_controller is None:
            return
        import diffrax

        if not isinstance(self.solver, diffrax.AbstractSolver | None):
            raise ValueError(f"solver must be an instance such as diffrax.Kvaerno5(), not {self.solver!r}")
        if not isinstance(self.stepsize_controller, diffrax.AbstractStepSizeController | None):
            raise ValueError(
                "stepsize_controller must be an instance such as diffrax.PIDController(1e-5, 1e-7), "
                f"not {self.stepsize_controller!r}"
            )

    def evaluate_field(self, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Returns dx/dt, (dim,), at the state `x`, (dim,), under the input `u`, (inputs,) or None."""
        if self.inputs:
            return jnp.asarray(self.field(x, u))
        return jnp.asarray(self.field(x))

    def advance(self, x: jax.Array, u: jax.Array | None = None) -> jax.Array:
        """Integrates one state over one sample.

        It is differentiable in forward and in reverse mode; with an implicit solver, only in float64.

        Args:
            x: the state, (dim,).
            u: the input that is held during the sample, (inputs,), if the system has inputs.

        Returns:
            The state `dt` later, (dim,). Under a JAX transformation, a failed solve gives NaN.

        Raises:
            ValueError: if the solve fails outside a JAX transformation.
        """
        u = None if u is None else jnp.asarray(u) * 1.0
        next_state: Any = self._advance_state(jnp.asarray(x) * 1.0, u)
        if not isinstance(next_state, jax.core.Tracer) and not np.isfinite(next_state).all():
            field_name = getattr(self.field, "__name__", repr(self.field))
            raise ValueError(self.describe_failure(f"the system {field_name}, from the state {x},"))
        return next_state

    def trajectories(self, first: jax.Array, u: jax.Array | None, length: int) -> jax.Array:
        """Integrates a batch of states.

        Args:
            first: the initial states, (dim, batch).
            u: the inputs, (length, inputs, batch), or None. `u[t]` acts between samples t and t + 1.
            length: the number of samples, the initial state included.

        Returns:
            The samples, (length, dim, batch). A trajectory is NaN from a failed solve onward.
        """
        import diffrax

        solve_batch: Callable[..., jax.Array]
        _, controller = self._choose_method()
        if self._is_implicit():
            solve_batch = jax.vmap(self._solve_stiff_sample, in_axes=-1, out_axes=-1)
        elif isinstance(controller, diffrax.ConstantStepSize):
            # Such steps do not couple the trajectories, and one solve of the whole batch is 7 times faster.
            batch_field = jax.vmap(self.evaluate_field, in_axes=-1, out_axes=-1)
            solve_batch = functools.partial(self._solve_sample, batch_field, diffrax.ForwardMode())
        else:
            # Each trajectory has its own step sizes, so that it does not depend on the batch.
            solve_state = functools.partial(self._solve_sample, self.evaluate_field, diffrax.ForwardMode())
            solve_batch = jax.vmap(solve_state, in_axes=-1, out_axes=-1)

        def advance_batch(states: jax.Array, inputs: jax.Array | None) -> tuple[jax.Array, jax.Array]:
            return solve_batch(states, inputs), states

        _, samples = jax.lax.scan(advance_batch, jnp.asarray(first) * 1.0, u, length)
        return samples

    def draw_initial_states(self, keys: jax.Array) -> jax.Array:
        """Returns one draw of `start` for each of the (batch,) `keys`, as a (dim, batch) array."""
        return jax.vmap(self.start, out_axes=-1)(keys) * 1.0

    def draw_inputs(self, keys: jax.Array, length: int) -> jax.Array | None:
        """Returns (length, inputs, batch) random inputs for (batch,) `keys`, or None if there are none."""
        if not self.inputs:
            return None

        def draw_sequence(key: jax.Array) -> jax.Array:
            return jax.random.uniform(key, (length, self.inputs), minval=-1)

        return jax.vmap(draw_sequence, out_axes=-1)(keys)

    def draw_states(self, key: jax.Array, batch: int) -> jax.Array:
        """Returns `batch` independent states after the burn-in, as a (dim, batch) array."""
        start_keys, input_keys = jax.random.split(key, (2, batch))
        initial_states = self.draw_initial_states(start_keys)
        if not self.burn_in:
            return initial_states
        inputs = self.draw_inputs(input_keys, self.burn_in + 1)
        return self.trajectories(initial_states, inputs, self.burn_in + 1)[-1]

    def describe_failure(self, name: str) -> str:
        """Returns the error message for a failed solve of this system, which it calls `name`."""
        return (
            f"{name} cannot be integrated at dt={self.dt:g} with substeps={self.substeps}: the solution "
            "blows up, or the solver failed or reached its step limit. Lower dt or raise substeps; if the "
            "system is stiff, give it solver=diffrax.Kvaerno5()"
        )

    def _choose_method(self) -> tuple[Any, Any]:
        """Returns the solver and the step size controller, with the defaults filled in."""
        import diffrax  # It takes a second to import, and runs on recordings do not need it.

        solver = self.solver or diffrax.Tsit5()
        if self.stepsize_controller is not None:
            return solver, self.stepsize_controller
        if self._is_implicit():
            return solver, diffrax.PIDController(rtol=_DEFAULT_RTOL, atol=_DEFAULT_ATOL)
        return solver, diffrax.ConstantStepSize()

    def _is_implicit(self) -> bool:
        import diffrax

        return isinstance(self.solver, diffrax.AbstractImplicitSolver)

    @functools.cached_property
    def _advance_state(self) -> Callable[..., jax.Array]:
        """The solve of one state, compiled once, so that a Python loop over `advance` is fast."""
        import diffrax

        def advance_state(x: jax.Array, u: jax.Array | None) -> jax.Array:
            if self._is_implicit() and x.dtype != jnp.float64:
                return self._solve_stiff_sample(x, u)
            return self._solve_sample(self.evaluate_field, diffrax.DirectAdjoint(), x, u)

        return jax.jit(advance_state)

    def _solve_stiff_sample(self, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Stiffness amplifies float32 rounding above usual tolerances, and the root finder then stalls."""
        import diffrax

        solve_state = functools.partial(self._solve_sample, self.evaluate_field, diffrax.ForwardMode())
        return run_in_float64(solve_state)(x, u)

    def _solve_sample(
        self, field: Callable[..., jax.Array], adjoint: Any, x: jax.Array, u: jax.Array | None
    ) -> jax.Array:
        """Solves dx/dt = field(x, u) over one sample, which is as long as the input stays constant."""
        import diffrax

        solver, controller = self._choose_method()
        max_steps = self.substeps
        if not isinstance(controller, diffrax.ConstantStepSize):
            max_steps *= _MAX_ADAPTIVE_STEPS
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda time, state, held_input: field(state, held_input)),
            solver,
            t0=0.0,
            t1=self.dt,
            dt0=_STEP_SIZE_MARGIN * self.dt / self.substeps,
            y0=x,
            args=u,
            stepsize_controller=controller,
            max_steps=max_steps,
            adjoint=adjoint,
            throw=False,  # Raising would put a host callback into the training step.
        )
        succeeded = solution.result == diffrax.RESULTS.successful
        return jnp.where(succeeded, solution.ys[0], jnp.nan)


def lorenz(x: jax.Array) -> jax.Array:
    """The Lorenz-63 field, with sigma = 10, rho = 28 and beta = 8/3."""
    return jnp.stack([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def rossler(x: jax.Array) -> jax.Array:
    """The Rössler field, with a = b = 0.2 and c = 5.7."""
    return jnp.stack([-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - 5.7)])


def halvorsen(x: jax.Array) -> jax.Array:
    """Halvorsen's cyclically symmetric field, with a = 1.27."""
    y = jnp.roll(x, -1)
    z = jnp.roll(x, -2)
    return -1.27 * x - 4 * y - 4 * z - y**2


def van_der_pol(x: jax.Array) -> jax.Array:
    """The Van der Pol field, with mu = 1."""
    return jnp.stack([x[1], (1 - x[0] ** 2) * x[1] - x[0]])


def pendulum(x: jax.Array, torque: jax.Array | None = None) -> jax.Array:
    """The damped pendulum. The state is the angle from the lowest point and the angular velocity."""
    forcing = 0.0 if torque is None else _PENDULUM_TORQUE_GAIN * torque[0]
    acceleration = -jnp.sin(x[0]) - _PENDULUM_DAMPING * x[1] + forcing
    return jnp.stack([x[1], acceleration])


def _draw_pendulum_state(key: jax.Array) -> jax.Array:
    """Draws a state whose energy is too low to swing past `_PENDULUM_MAX_ANGLE`."""
    unit_sample = jax.random.uniform(key, (2,), minval=-1)
    angle, relative_velocity = unit_sample * jnp.array([_PENDULUM_MAX_ANGLE, 1.0])
    max_velocity = jnp.sqrt(2 * jnp.abs(jnp.cos(angle) - jnp.cos(_PENDULUM_MAX_ANGLE)))
    return jnp.stack([angle, relative_velocity * max_velocity])


def _create_box_sampler(
    lower: tuple[float, ...], upper: tuple[float, ...]
) -> Callable[[jax.Array], jax.Array]:
    def draw_state(key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (len(lower),), minval=jnp.array(lower), maxval=jnp.array(upper))

    return draw_state


SYSTEMS = {
    "lorenz": System(
        lorenz,
        _create_box_sampler((-15, -15, 5), (15, 15, 40)),
        dt=0.02,
        burn_in=500,
        lyapunov_exponent=0.9056,
    ),
    "rossler": System(
        rossler, _create_box_sampler((-6, -6, 0), (6, 6, 0.5)), dt=0.1, burn_in=1000, lyapunov_exponent=0.0714
    ),
    "halvorsen": System(
        halvorsen,
        _create_box_sampler((-6, -1, -1), (-4, 1, 1)),
        dt=0.04,
        burn_in=1000,
        lyapunov_exponent=0.7899,
    ),
    "van_der_pol": System(van_der_pol, _create_box_sampler((-2.5, -3), (2.5, 3)), dt=0.1),
    "pendulum": System(pendulum, _draw_pendulum_state, dt=0.1),
    "pendulum_driven": System(pendulum, _draw_pendulum_state, dt=0.1, inputs=1),
}
