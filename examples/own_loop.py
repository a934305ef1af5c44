"""The conjugacy loss in a plain Optax loop: two small RNNs learn one oscillation in two coordinate systems.

Run it with `python examples/own_loop.py`.
"""

import functools

import jax
import jax.numpy as jnp
import optax

import conjax

OBSERVED_SIZE = 2
LATENT_SIZE = 8
BURN_IN_STEPS = 8  # The first states depend on the initial state, and are excluded from the conjugacy loss.
TRAINING_STEPS = 1500
CONJUGACY_WEIGHT = 0.1
CONDITIONING_WEIGHT = 1e-5

Weights = dict[str, jax.Array]
Parameters = tuple[Weights, Weights, conjax.AffineMap]
Terms = dict[str, jax.Array]


def init_rnn(key: jax.Array) -> Weights:
    """Returns the random weights of one RNN."""
    recurrent_key, input_key, output_key = jax.random.split(key, 3)
    return {
        "recurrent": 0.2 * jax.random.normal(recurrent_key, (LATENT_SIZE, LATENT_SIZE)),
        "input": 0.2 * jax.random.normal(input_key, (LATENT_SIZE, OBSERVED_SIZE)),
        "output": 0.2 * jax.random.normal(output_key, (OBSERVED_SIZE, LATENT_SIZE)),
    }


def update_state(rnn: Weights, z: jax.Array, x: jax.Array) -> jax.Array:
    """Returns the state that follows `z` after the observation `x`."""
    return jnp.tanh(rnn["recurrent"] @ z + rnn["input"] @ x)


def advance_state(rnn: Weights, z: jax.Array) -> jax.Array:
    """The transition F or G: the RNN reads its own prediction in place of an observation."""
    return update_state(rnn, z, rnn["output"] @ z)


def compute_task_loss(rnn: Weights, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the one-step prediction error on a (time, observed) sequence, and the states after burn-in."""

    def scan_step(z: jax.Array, observation: jax.Array) -> tuple[jax.Array, jax.Array]:
        next_z = update_state(rnn, z, observation)
        return next_z, next_z

    _, states = jax.lax.scan(scan_step, jnp.zeros(LATENT_SIZE), x)
    predictions = states[:-1] @ rnn["output"].T
    return jnp.mean((predictions - x[1:]) ** 2), states[BURN_IN_STEPS:]


def compute_loss(params: Parameters, x: jax.Array, y: jax.Array) -> tuple[jax.Array, Terms]:
    """Returns the total loss on A's sequence `x` and B's sequence `y`, and the conjugacy terms."""
    rnn_a, rnn_b, h = params
    task_loss_a, z = compute_task_loss(rnn_a, x)
    task_loss_b, w = compute_task_loss(rnn_b, y)
    f = functools.partial(advance_state, rnn_a)
    g = functools.partial(advance_state, rnn_b)
    conjugacy, terms = conjax.conjugacy_loss(f, g, h.forward, z, w, horizon=5)
    conditioning = conjax.conditioning_loss(h.matrix)
    total = task_loss_a + task_loss_b + CONJUGACY_WEIGHT * conjugacy + CONDITIONING_WEIGHT * conditioning
    return total, terms


def main() -> Terms:
    """Trains both RNNs and the map, and returns the final conjugacy terms."""
    key_a, key_b, map_key = jax.random.split(jax.random.key(0), 3)
    params = (init_rnn(key_a), init_rnn(key_b), conjax.AffineMap.init(map_key, LATENT_SIZE))
    optimizer = optax.adamw(optax.cosine_decay_schedule(0.02, TRAINING_STEPS))

    # A observes a two-dimensional oscillation, and B observes a shear of it.
    x = jnp.sin(0.3 * jnp.arange(64)[:, None] + jnp.array([0.0, 1.5]))
    y = x @ jnp.array([[1.0, 0.0], [0.8, 0.5]])

    @jax.jit
    def run_training_step(
        params: Parameters, optimizer_state: optax.OptState
    ) -> tuple[Parameters, optax.OptState, Terms]:
        gradients, terms = jax.grad(compute_loss, has_aux=True)(params, x, y)
        # For a complex parameter, descent needs the conjugate of JAX's gradient. Real ones are unchanged.
        gradients = jax.tree.map(jnp.conj, gradients)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
        return optax.apply_updates(params, updates), optimizer_state, terms

    optimizer_state = optimizer.init(params)
    for _ in range(TRAINING_STEPS):
        params, optimizer_state, terms = run_training_step(params, optimizer_state)
    print({name: f"{term:.1e}" for name, term in terms.items()})
    return terms


if __name__ == "__main__":
    main()
