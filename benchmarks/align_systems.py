"""The classic dynamical systems of the alignment benchmark.

Each `simulate_*` function draws its initial states from `rng`. It returns one trajectory of shape
(steps, dimension), or transient trials of shape (trials, steps, dimension).
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

# Takes each coordinate of the state as an argument, and returns a tuple with one entry for each coordinate.
CoordinateFunction = Callable[..., tuple]
# Takes a random generator, and returns a trajectory or a set of trials.
Sampler = Callable[..., np.ndarray]

# The initial steps that are discarded, so that a trajectory starts on its attractor.
_FLOW_BURN_IN_STEPS = 1000
_MAP_BURN_IN_STEPS = 200
# The perturbation of the initial state: it makes runs independent, and stays in the basin of attraction.
_FLOW_INITIAL_STD = 0.05
_MAP_INITIAL_STD = 0.02


def integrate_field(
    field: CoordinateFunction, initial_state: np.ndarray, dt: float, steps: int, substeps: int = 1
) -> np.ndarray:
    """Integrates a vector field with the classical fourth-order Runge-Kutta method.

    Args:
        field: Maps the coordinates of the state to their time derivatives.
        initial_state: Shape (dimension,), or (dimension, trials) to integrate several trials at once.
        dt: The time between samples.
        steps: The number of samples, including the initial state.
        substeps: The number of Runge-Kutta steps between consecutive samples.

    Returns:
        The states, with shape (steps, dimension) or (trials, steps, dimension).
    """

    def compute_derivative(state: np.ndarray) -> np.ndarray:
        return np.array(field(*state))

    step_size = dt / substeps
    state = np.asarray(initial_state, float)
    states = []
    for _ in range(steps):
        states.append(state)
        for _ in range(substeps):
            k1 = compute_derivative(state)
            k2 = compute_derivative(state + step_size / 2 * k1)
            k3 = compute_derivative(state + step_size / 2 * k2)
            k4 = compute_derivative(state + step_size * k3)
            state = state + step_size / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    if state.ndim == 1:
        return np.array(states)
    return np.transpose(states, (2, 0, 1))


def iterate_update(
    update: Callable[[np.ndarray, np.ndarray], np.ndarray], initial_states: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """Iterates a driven discrete-time system, x[t + 1] = update(x[t], u[t]).

    Args:
        update: Maps the states and the inputs of all trials at one step to the next states.
        initial_states: Shape (trials, dimension).
        inputs: Shape (trials, steps, input channels). The input of the last step is unused.

    Returns:
        The states, with shape (trials, steps, dimension).
    """
    states = [initial_states]
    for step_inputs in inputs.swapaxes(0, 1)[:-1]:
        states.append(update(states[-1], step_inputs))
    return np.stack(states, axis=1)


def _sample_flow_attractor(
    field: CoordinateFunction, rng: Generator, steps: int, *, center: tuple, dt: float, substeps: int = 1
) -> np.ndarray:
    """Integrates from a random state near `center`, and discards the transient."""
    initial_state = np.array(center) + _FLOW_INITIAL_STD * rng.normal(size=len(center))
    states = integrate_field(field, initial_state, dt, _FLOW_BURN_IN_STEPS + steps, substeps)
    return states[_FLOW_BURN_IN_STEPS:]


def _sample_map_attractor(
    update: CoordinateFunction, rng: Generator, steps: int, *, center: tuple
) -> np.ndarray:
    """Iterates from a random state near `center`, and discards the transient."""
    initial_state = np.array(center) + _MAP_INITIAL_STD * rng.normal(size=len(center))
    states = [tuple(initial_state)]
    while len(states) < _MAP_BURN_IN_STEPS + steps:
        states.append(update(*states[-1]))
    return np.array(states[_MAP_BURN_IN_STEPS:])


def _sample_transients(
    field: CoordinateFunction, rng: Generator, trials: int, *, half_widths: tuple, dt: float, steps: int
) -> np.ndarray:
    """Integrates from states that are uniform in a box around the origin."""
    unit_box_states = rng.uniform(-1, 1, (len(half_widths), trials))
    initial_states = np.array(half_widths)[:, None] * unit_box_states
    return integrate_field(field, initial_states, dt, steps)


def simulate_lorenz(rng: Generator, steps: int = 10_000, rho: float = 28.0, dt: float = 0.02) -> np.ndarray:
    """The Lorenz-63 flow, with sigma = 10 and beta = 8/3."""

    def field(x: float, y: float, z: float) -> tuple:
        return 10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z

    return _sample_flow_attractor(field, rng, steps, center=(1, 2, 20), dt=dt)


def simulate_rossler(rng: Generator, steps: int = 10_000, c: float = 5.7, dt: float = 0.15) -> np.ndarray:
    """The Rössler flow, with a = b = 0.2."""

    def field(x: float, y: float, z: float) -> tuple:
        return -y - z, x + 0.2 * y, 0.2 + z * (x - c)

    return _sample_flow_attractor(field, rng, steps, center=(3, 3, 0.2), dt=dt)


def simulate_chua(rng: Generator, steps: int = 10_000, alpha: float = 15.6) -> np.ndarray:
    """Chua's circuit, with beta = 28 and a piecewise linear diode of slopes -8/7 and -5/7."""

    def field(x: float, y: float, z: float) -> tuple:
        diode_current = -5 / 7 * x - 3 / 14 * (abs(x + 1) - abs(x - 1))
        return alpha * (y - x - diode_current), x - y + z, -28 * y

    return _sample_flow_attractor(field, rng, steps, center=(0.7, 0, 0), dt=0.04)


def simulate_halvorsen(rng: Generator, steps: int = 10_000, a: float = 1.4) -> np.ndarray:
    """The Halvorsen flow, which is symmetric under cyclic permutations of its coordinates."""

    def compute_derivative(x: float, y: float, z: float) -> float:
        return -a * x - 4 * y - 4 * z - y * y

    def field(x: float, y: float, z: float) -> tuple:
        return compute_derivative(x, y, z), compute_derivative(y, z, x), compute_derivative(z, x, y)

    return _sample_flow_attractor(field, rng, steps, center=(-5, 0, 0), dt=0.035)


def build_van_der_pol_field(mu: float) -> CoordinateFunction:
    """Returns the vector field of the Van der Pol oscillator, x'' = mu (1 - x^2) x' - x."""

    def field(position: float, velocity: float) -> tuple:
        return velocity, mu * (1 - position * position) * velocity - position

    return field


def simulate_van_der_pol(rng: Generator, steps: int = 4000, mu: float = 1.0) -> np.ndarray:
    """The limit cycle of the Van der Pol oscillator."""
    return _sample_flow_attractor(build_van_der_pol_field(mu), rng, steps, center=(2, 0), dt=0.1)


def simulate_brusselator(rng: Generator, steps: int = 4000, b: float = 3.0) -> np.ndarray:
    """The Brusselator with a = 1, which has a limit cycle for b > 2."""

    def field(x: float, y: float) -> tuple:
        return 1 + x * x * y - (b + 1) * x, b * x - x * x * y

    return _sample_flow_attractor(field, rng, steps, center=(1, 1), dt=0.08, substeps=2)


def simulate_fitzhugh_nagumo(rng: Generator, steps: int = 4000, recovery_rate: float = 0.08) -> np.ndarray:
    """The limit cycle of the FitzHugh-Nagumo neuron under a constant current of 0.5."""

    def field(voltage: float, recovery: float) -> tuple:
        voltage_derivative = voltage - voltage**3 / 3 - recovery + 0.5
        recovery_derivative = recovery_rate * (voltage + 0.7 - 0.8 * recovery)
        return voltage_derivative, recovery_derivative

    return _sample_flow_attractor(field, rng, steps, center=(1, 0), dt=0.3)


def simulate_henon(rng: Generator, steps: int = 6000, a: float = 1.4) -> np.ndarray:
    """The Hénon map, with b = 0.3."""

    def update(x: float, y: float) -> tuple:
        return 1 - a * x * x + y, 0.3 * x

    return _sample_map_attractor(update, rng, steps, center=(0.1, 0.1))


def simulate_logistic(rng: Generator, steps: int = 6000, r: float = 3.9) -> np.ndarray:
    """The logistic map."""

    def update(x: float) -> tuple:
        return (r * x * (1 - x),)

    return _sample_map_attractor(update, rng, steps, center=(0.3,))


def simulate_ikeda(rng: Generator, steps: int = 6000, u: float = 0.8) -> np.ndarray:
    """The Ikeda map, with the real and imaginary parts of its state as coordinates."""

    def update(x: float, y: float) -> tuple:
        angle = 0.4 - 6 / (1 + x * x + y * y)
        next_state = 1 + u * complex(x, y) * np.exp(1j * angle)
        return next_state.real, next_state.imag

    return _sample_map_attractor(update, rng, steps, center=(0.1, 0.1))


def simulate_lozi(rng: Generator, steps: int = 6000, a: float = 1.7) -> np.ndarray:
    """The Lozi map, with b = 0.5."""

    def update(x: float, y: float) -> tuple:
        return 1 - a * abs(x) + y, 0.5 * x

    return _sample_map_attractor(update, rng, steps, center=(0.1, 0.1))


def simulate_duffing(rng: Generator, trials: int = 100, stiffness: float = 1.0) -> np.ndarray:
    """Transients of the damped Duffing oscillator: two potential wells, or one if `stiffness` is negative."""

    def field(position: np.ndarray, velocity: np.ndarray) -> tuple:
        return velocity, stiffness * position - position**3 - 0.3 * velocity

    return _sample_transients(field, rng, trials, half_widths=(2, 1.5), dt=0.15, steps=120)


def simulate_toggle_switch(rng: Generator, trials: int = 150, gain: float = 2.5) -> np.ndarray:
    """Transients of two populations that inhibit each other, which are bistable if `gain` exceeds 1."""

    def field(x: np.ndarray, y: np.ndarray) -> tuple:
        return -x - np.tanh(gain * y), -y - np.tanh(gain * x)

    return _sample_transients(field, rng, trials, half_widths=(2, 2), dt=0.08, steps=80)


def simulate_two_cycles(rng: Generator, trials: int = 60, bistable: bool = True) -> np.ndarray:
    """Transients towards a fast limit cycle of radius 2 and, if `bistable`, a slow one of radius 0.8."""

    def field(x: np.ndarray, y: np.ndarray) -> tuple:
        radius = np.hypot(x, y)
        growth_rate = 0.3 * (2 - radius)
        if bistable:
            growth_rate = growth_rate * ((radius - 0.8) * (radius - 1.4))
        angular_velocity = 0.5 + radius
        return growth_rate * x - angular_velocity * y, growth_rate * y + angular_velocity * x

    return _sample_transients(field, rng, trials, half_widths=(1.7, 1.7), dt=0.1, steps=160)
