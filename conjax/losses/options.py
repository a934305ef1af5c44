"""The keyword options that the losses share, and the preprocessing of arguments that applies them."""

from typing import Literal, TypedDict

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from conjax import states
from conjax._batching import vmap
from conjax._batching.moments import BatchReduction
from conjax.states import StateFn, Tree

Freeze = Literal["a", "b", "both"] | None


class LossOptions(TypedDict, total=False):
    """The keyword arguments that every loss over states accepts.

    Attributes:
        mask: (batch,) booleans. A state whose entry is false is excluded from the loss and may hold NaN.
        normalize: if true, the default, the error is divided by the variance of its target. Gradients pass
            through the variance, so shrinking H does not lower the loss. If the target has no variance, the
            loss is 1 plus the unnormalized error.
        freeze: "a", "b" or "both". No gradient reaches that model's states, or the parameters that its
            callables close over. Gradients still pass through those callables to H.
        axis_name: the `shard_map`, `pmap` or `vmap` axis that the batch is split over. Means and variances
            are then computed over the whole batch.
    """

    mask: ArrayLike | None
    normalize: bool
    freeze: Freeze
    axis_name: str | None


def preprocess_states(
    z: Tree,
    mask: ArrayLike | None = None,
    normalize: bool = True,
    freeze: Freeze = None,
    axis_name: str | None = None,
) -> tuple[Tree, BatchReduction]:
    """Validates A's states and the options, and applies the options to the states.

    Args:
        z: (batch, ...) states of A.
        mask, normalize, freeze, axis_name: see `LossOptions`.

    Returns:
        The states as floats, with their padding replaced and their gradient stopped if A is frozen, and the
        reduction that turns per-state errors into a loss.

    Raises:
        ValueError: if `z` is not a batch, `mask` has the wrong shape, or `freeze` has an unknown value.
    """
    batch_size = states.get_batch_size("z", z)
    state_mask = None
    if mask is not None:
        state_mask = jnp.asarray(mask, bool)
        if state_mask.shape != (batch_size,):
            raise ValueError(f"mask must have the shape (batch,) = {(batch_size,)}, not {state_mask.shape}")
    z = states.convert_to_floats("z", z)
    z = states.replace_padding(z, state_mask)
    if is_frozen("a", freeze):
        z = jax.lax.stop_gradient(z)
    return z, BatchReduction(state_mask, normalize, axis_name)


def map_states(h: StateFn, z: Tree) -> Tree:
    """Returns h(z), as floats, for each state of the (batch, ...) states `z`.

    Raises:
        ValueError: if `h` is not a function.
    """
    states.check_state_function("h", h, example="h.forward")
    return states.convert_to_floats("h(z)", vmap(h)(z))


def is_frozen(side: Literal["a", "b"], freeze: Freeze) -> bool:
    """Returns whether the option `freeze` includes the model `side`.

    Raises:
        ValueError: if `freeze` has an unknown value.
    """
    if freeze not in (None, "a", "b", "both"):
        raise ValueError(f'freeze must be "a", "b", "both" or None, not {freeze!r}')
    return freeze in (side, "both")


def freeze_parameters(function: StateFn, side: Literal["a", "b"], freeze: Freeze) -> StateFn:
    """Stops the gradient to the arrays that `function` closes over, if its model is frozen.

    Args:
        function: a transition or an observable.
        side: the model that `function` belongs to.
        freeze: see `LossOptions`.

    Returns:
        A function with the same values, and the same gradients with respect to its arguments.
    """
    if not is_frozen(side, freeze):
        return function

    def call_frozen(*args: Tree) -> Tree:
        # JAX caches the conversion by function identity. A new lambda avoids reusing stale parameters.
        converted_function, parameters = jax.closure_convert(lambda *args: function(*args), *args)
        return converted_function(*args, *jax.lax.stop_gradient(parameters))

    return call_frozen
