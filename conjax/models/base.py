"""`Predictor`, the interface of every model family, and `Network`, a predictor bound to its parameters."""

import dataclasses
import functools
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from conjax._batching import scan, vmap

# The length of the sequence on which a custom `encode` is checked. Any length above 1 would serve.
_CHECK_SEQUENCE_LENGTH = 5


class Predictor(nn.Module):
    """A recurrent model whose whole state is one vector of size `latent`.

    A subclass implements `update` and `decode` for one state, in standardized units. The input `u` is None
    unless the system is driven. Variables outside the "params" collection keep their initial values. An
    `nn.Dropout(rate)` is active in the task loss, and is skipped everywhere else.

    A subclass may also define:

        encode(z, x, u): returns the (time, latent) states of one (time, observed) sequence `x`, starting from
            the state `z`. It replaces a scan over `update`.
        noise_size and infer(z, x, u, noise): a stochastic version of `update` for training. It receives
            (noise_size,) standard normal samples, and returns the next state and a scalar loss.

    Attributes:
        observed: the size of an observation x.
        latent: the size of a state z.
        inputs: the size of an input u, or 0 if the system is not driven.
    """

    observed: int
    latent: int
    inputs: int = 0

    def update(self, z: jax.Array, x: jax.Array, u: jax.Array | None) -> jax.Array:
        """Advances the state by one observation.

        Args:
            z: the (latent,) state before the observation.
            x: the (observed,) observation.
            u: the (inputs,) input that acts from this observation to the next, or None.

        Returns:
            The (latent,) state after the observation.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update(z, x, u)")

    def decode(self, z: jax.Array) -> jax.Array:
        """Returns the (observed,) prediction of the next observation, from the (latent,) state `z`."""
        raise NotImplementedError(f"{type(self).__name__} must define decode(z)")

    def step(self, z: jax.Array, u: jax.Array | None) -> jax.Array:
        """The transition F(z, u) = update(z, decode(z), u), in which the model reads its own prediction.

        Args:
            z: a (latent,) state.
            u: an (inputs,) input, or None.

        Returns:
            The (latent,) next state.
        """
        return self.update(z, self.decode(z), u)

    def first_state(self) -> jax.Array:
        """Returns the (latent,) state before any observation."""
        return jnp.zeros(self.latent)

    def compute_part_size(self, part_count: int) -> int:
        """Returns the size of each part when the state is split into `part_count` equal parts.

        Raises:
            ValueError: if `latent` is not a multiple of `part_count`.
        """
        if self.latent % part_count:
            raise ValueError(
                f"the latent size of {type(self).__name__} must be a multiple of {part_count}, "
                f"not {self.latent}"
            )
        return self.latent // part_count


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    """A `Predictor` bound to its variables, as a pytree. All values are in standardized units.

    Attributes:
        module: the architecture, which is static.
        params: the trainable parameters.
        fixed: the other variable collections by name, which are not trained.
    """

    module: Predictor = dataclasses.field(metadata={"static": True})
    params: Any
    fixed: Any = dataclasses.field(default_factory=dict)

    @classmethod
    def init(cls, module: Predictor, key: jax.Array) -> Self:
        """Initializes the variables of `module` from the PRNG key `key`, and returns the bound network.

        Raises:
            ValueError: if a method of `module` returns the wrong shape.
        """
        with nn.intercept_methods(_intercept_dropout):
            variables = dict(module.init(key, method=_call_every_method))
        params = variables.pop("params", {})
        return cls(module, params, variables)

    @property
    def size(self) -> int:
        """The number of trainable scalars."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.params))

    def create_initial_states(self, batch: int) -> jax.Array:
        """Returns (batch, latent) copies of the state before any observation."""
        return jnp.tile(_apply_method(self, "first_state", None), (batch, 1))

    def step(self, z: jax.Array, u: jax.Array | None = None) -> jax.Array:
        """Returns the (latent,) state F(z, u), for one (latent,) state and an optional (inputs,) input."""
        return _apply_method(self, "step", None, z, u)

    def decode(self, z: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """Returns the (observed,) prediction from one (latent,) state. A PRNG `key` activates dropout."""
        return _apply_method(self, "decode", key, z)

    def encode(
        self, x: Any, u: Any, start: Any = None, noise: Any = None, keys: Any = None, remat: bool = False
    ) -> tuple[jax.Array, jax.Array | None]:
        """Runs the model over a batch of observed sequences.

        Args:
            x: (batch, time, observed) observations.
            u: (batch, time, inputs) inputs, or None.
            start: (batch, latent) initial states; by default, the module's `first_state`.
            noise: (batch, time, noise_size) standard normal samples. If given, the module's `infer` replaces
                its `update`.
            keys: (batch, time) PRNG keys, which activate dropout.
            remat: whether the backward pass recomputes each step, and so stores only the states.

        Returns:
            The (batch, time, latent) states, and the (batch, time) losses of `infer`. Without `noise`, the
            losses are None.
        """
        if start is None:
            start = self.create_initial_states(len(x))
        start = start.astype(self._infer_state_dtype(start, x, u))

        if noise is None and hasattr(self.module, "encode"):
            encode_batch = vmap(functools.partial(_apply_method, self, "encode"))
            if remat:
                encode_batch = jax.checkpoint(encode_batch)
            sequence_keys = None if keys is None else keys[:, 0]
            return encode_batch(sequence_keys, start, x, u), None

        def advance_state(z: jax.Array, step_inputs: Any) -> tuple[jax.Array, Any]:
            observation, step_input, step_noise, key = step_inputs
            if step_noise is None:
                next_z = _apply_method(self, "update", key, z, observation, step_input)
                loss = None
            else:
                next_z, loss = _apply_method(self, "infer", key, z, observation, step_input, step_noise)
            next_z = next_z.astype(z.dtype)
            return next_z, (next_z, loss)

        return scan(advance_state, start, (x, u, noise, keys), x.shape[1], remat)

    def _infer_state_dtype(self, start: jax.Array, x: jax.Array, u: jax.Array | None) -> Any:
        """The widest precision of the arguments and parameters; complex only if `update` returns that."""
        dtype = jnp.result_type(start, x, *jax.tree.leaves(self.params))
        if not jnp.issubdtype(dtype, jnp.complexfloating):
            return dtype
        first_input = None if u is None else u[0, 0]
        apply_update = functools.partial(_apply_method, self, "update", None)
        next_state = jax.eval_shape(apply_update, start[0], x[0, 0], first_input)
        return jnp.promote_types(next_state.dtype, jnp.finfo(dtype).dtype)

    def roll_out(self, z: jax.Array, u: jax.Array | None, steps: int, remat: bool = False) -> jax.Array:
        """Iterates the transition F, with no observations.

        Args:
            z: (batch, latent) initial states.
            u: (batch, steps, inputs) inputs, or None.
            steps: the number of steps.
            remat: whether the backward pass recomputes each step, and so stores only the states.

        Returns:
            The (batch, steps, latent) states F^k(z) for k = 1..steps.
        """

        def advance_state(z: jax.Array, step_input: jax.Array | None) -> tuple[jax.Array, jax.Array]:
            next_z = self.step(z, step_input).astype(z.dtype)
            return next_z, next_z

        return scan(advance_state, z, u, steps, remat)

    def forecast_states(self, x: jax.Array, u: jax.Array | None, steps: int) -> jax.Array:
        """Encodes observed sequences, and continues from their last states with no observations.

        Args:
            x: (batch, time, observed) observations.
            u: (batch, time + steps - 1, inputs) inputs, or None.
            steps: the number of states to return.

        Returns:
            (batch, steps, latent) states: the state after the last observation, then `steps - 1` more.
        """
        past_inputs = None
        future_inputs = None
        if u is not None:
            past_inputs, future_inputs = jnp.split(u, [x.shape[1]], axis=1)
        encoded, _ = self.encode(x, past_inputs)
        last_state = encoded[:, -1]
        return jnp.concatenate(
            [last_state[:, None], self.roll_out(last_state, future_inputs, steps - 1)], axis=1
        )


def _call_every_method(model: Any) -> None:
    """Calls each method of a `Predictor` once, which creates all its variables, and checks the results."""
    state_shape = (model.latent,)
    z = _call_and_check_shape(model, "first_state", state_shape)
    x = jnp.zeros(model.observed)
    u = jnp.zeros(model.inputs) if model.inputs else None
    _call_and_check_shape(model, "update", state_shape, z, x, u)
    _call_and_check_shape(model, "decode", x.shape, z)
    _call_and_check_shape(model, "step", state_shape, z, u)
    if hasattr(model, "encode"):
        sequences = jax.tree.map(lambda row: jnp.tile(row, (_CHECK_SEQUENCE_LENGTH, 1)), (x, u))
        _call_and_check_shape(model, "encode", (_CHECK_SEQUENCE_LENGTH, *state_shape), z, *sequences)
    if getattr(model, "noise_size", 0):
        _call_and_check_shape(model, "infer", (state_shape, ()), z, x, u, jnp.zeros(model.noise_size))


def _call_and_check_shape(model: Predictor, method_name: str, expected_shape: Any, *arguments: Any) -> Any:
    """Calls a method, and rejects a result of the wrong shape, which a loss would silently broadcast."""
    result = getattr(model, method_name)(*arguments)
    shape = jax.tree.map(jnp.shape, result)
    if shape != expected_shape:
        raise ValueError(
            f"{type(model).__name__}.{method_name} must return the shape {expected_shape}, not {shape}"
        )
    return result


# The jit caches the trace of each method. It is inlined while tracing, because the batching rules of
# `conjax._batching` do not apply inside a nested jit. In JAX 0.12.2, `inline=True` inlines too late.
@functools.partial(jax.jit, static_argnums=1, inline=jax.Inline.JAX_EARLY)
def _apply_method(network: Network, method_name: str, dropout_key: jax.Array | None, *arguments: Any) -> Any:
    variables = {"params": network.params, **network.fixed}
    rngs = None if dropout_key is None else {"dropout": dropout_key}
    with nn.intercept_methods(_intercept_dropout):
        return network.module.apply(variables, *arguments, method=method_name, rngs=rngs)


def _intercept_dropout(call_method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    """A Flax interceptor that activates `nn.Dropout` if there is a dropout key, and skips it otherwise."""
    is_dropout = isinstance(context.module, nn.Dropout) and context.method_name == "__call__"
    if not is_dropout:
        return call_method(*args, **kwargs)
    if not context.module.has_rng("dropout"):
        return args[0]
    # Flax requires `deterministic` exactly once. Supply it unless the model has.
    if context.module.deterministic is None and len(args) == 1:
        kwargs = {"deterministic": False, **kwargs}
    return call_method(*args, **kwargs)
