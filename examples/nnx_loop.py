"""The conjugacy loss in a Flax NNX loop, with dropout inside the transitions F and G.

Two small RNNs learn one oscillation in two coordinate systems, and `conjax.NNXMap` holds the map between
their states. Run it with `python examples/nnx_loop.py`.

The losses trace F and G under `vmap` and `scan`, where an `nnx.Rngs` cannot be mutated. The dropout layers
therefore own no random stream: each transition takes a key, which the loss supplies from `inputs`.
"""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import conjax

OBSERVED_SIZE = 2
LATENT_SIZE = 8
HIDDEN_SIZE = 32
DROPOUT_RATE = 0.05
BURN_IN_STEPS = 8  # The first states depend on the initial state, and are excluded from the conjugacy loss.
HORIZON = 5
TRAINING_STEPS = 400
CONJUGACY_WEIGHT = 0.1
CONDITIONING_WEIGHT = 1e-5

Terms = dict[str, jax.Array]


class DropoutRNN(nnx.Module):
    """An RNN with dropout on its hidden layer. `update_state` and `advance_state` take one state."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(LATENT_SIZE + OBSERVED_SIZE, HIDDEN_SIZE, rngs=rngs)
        self.dropout = nnx.Dropout(DROPOUT_RATE)
        self.projection = nnx.Linear(HIDDEN_SIZE, LATENT_SIZE, rngs=rngs)
        self.readout = nnx.Linear(LATENT_SIZE, OBSERVED_SIZE, rngs=rngs)

    def update_state(self, z: jax.Array, x: jax.Array, key: jax.Array) -> jax.Array:
        """Returns the state that follows `z` after the observation `x`. `key` draws the dropout mask."""
        features = jnp.tanh(self.hidden(jnp.concatenate([z, x])))
        features = self.dropout(features, rngs=key)
        return jnp.tanh(self.projection(features))

    def advance_state(self, z: jax.Array, key: jax.Array) -> jax.Array:
        """The transition F or G: the RNN reads its own prediction in place of an observation."""
        return self.update_state(z, self.readout(z), key)


class ConjugateRNNs(nnx.Module):
    """The models A and B, and the map H from A's states to B's."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.a = DropoutRNN(rngs)
        self.b = DropoutRNN(rngs)
        self.h = conjax.NNXMap(conjax.AffineMap.init(rngs.params(), LATENT_SIZE))


def compute_task_loss(rnn: DropoutRNN, x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the one-step prediction error on a (time, observed) sequence, and the states after burn-in."""

    def scan_step(z: jax.Array, step_inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        observation, dropout_key = step_inputs
        next_z = rnn.update_state(z, observation, dropout_key)
        return next_z, next_z

    dropout_keys = jax.random.split(key, len(x))
    _, states = jax.lax.scan(scan_step, jnp.zeros(LATENT_SIZE), (x, dropout_keys))
    predictions = rnn.readout(states[:-1])
    return jnp.mean((predictions - x[1:]) ** 2), states[BURN_IN_STEPS:]


def compute_loss(model: ConjugateRNNs, x: jax.Array, y: jax.Array, key: jax.Array) -> tuple[jax.Array, Terms]:
    """Returns the total loss on A's sequence `x` and B's sequence `y`, and the conjugacy terms."""
    key_a, key_b, rollout_key = jax.random.split(key, 3)
    task_loss_a, z = compute_task_loss(model.a, x, key_a)
    task_loss_b, w = compute_task_loss(model.b, y, key_b)

    # One key for each state and rollout step. F and G receive the same key, and so draw the same mask.
    dropout_keys = jax.random.split(rollout_key, (len(z), HORIZON))
    f = model.a.advance_state
    g = model.b.advance_state
    conjugacy, terms = conjax.conjugacy_loss(
        f, g, model.h.forward, z, w, horizon=HORIZON, inputs=dropout_keys
    )
    conditioning = conjax.conditioning_loss(model.h.get_map().matrix)
    total = task_loss_a + task_loss_b + CONJUGACY_WEIGHT * conjugacy + CONDITIONING_WEIGHT * conditioning
    return total, terms


@nnx.jit
def run_training_step(
    model: ConjugateRNNs, optimizer: nnx.Optimizer, x: jax.Array, y: jax.Array, rngs: nnx.Rngs
) -> None:
    """Updates both RNNs and the map in place."""
    gradients, _ = nnx.grad(compute_loss, has_aux=True)(model, x, y, rngs.dropout())
    # For a complex parameter, descent needs the conjugate of JAX's gradient. Real ones are unchanged.
    optimizer.update(model, jax.tree.map(jnp.conj, gradients))


def main() -> tuple[ConjugateRNNs, Terms]:
    """Trains the model, and returns it with its conjugacy terms, which are evaluated without dropout."""
    rngs = nnx.Rngs(params=0, dropout=1)
    model = ConjugateRNNs(rngs)
    schedule = optax.cosine_decay_schedule(0.02, TRAINING_STEPS)
    optimizer = nnx.Optimizer(model, optax.adamw(schedule), wrt=nnx.Param)

    # A observes a two-dimensional oscillation, and B observes a shear of it.
    x = jnp.sin(0.3 * jnp.arange(64)[:, None] + jnp.array([0.0, 1.5]))
    y = x @ jnp.array([[1.0, 0.0], [0.8, 0.5]])

    for _ in range(TRAINING_STEPS):
        run_training_step(model, optimizer, x, y, rngs)

    model.eval()
    _, terms = nnx.jit(compute_loss)(model, x, y, rngs.dropout())
    print({name: f"{term:.1e}" for name, term in terms.items()})
    return model, terms


if __name__ == "__main__":
    main()
