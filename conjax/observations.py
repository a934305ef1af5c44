"""What each model observes, and the standardized units that it works in.

A *view* is the function of the system's state that model B observes; model A observes the state itself.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from conjax.channel_scales import ErrorScales, compute_error_scales

VIEWS = ("identity", "shear", "warp")
# The shear scales its rows geometrically between these, which makes its condition number exceed 5.
_SHEAR_FIRST_GAIN = 2.0
_SHEAR_LAST_GAIN = 0.5
# The warp is linear within about this many standard deviations, and adds this much of the next coordinate.
_WARP_LINEAR_RANGE = 1.5
_WARP_COUPLING = 0.8


class Standardizer(NamedTuple):
    """Converts between the units of the data and standardized units. Channels are on the last axis.

    Attributes:
        mean: the (channels,) means.
        scale: the (channels,) standard deviations, or 1 for a constant channel.
    """

    mean: Any
    scale: Any

    @classmethod
    def fit(cls, samples: np.ndarray) -> "Standardizer":
        """Returns the standardizer of (..., channels) samples, in float64."""
        rows = np.asarray(samples, np.float64).reshape(-1, samples.shape[-1])
        varies = np.ptp(rows, axis=0) > 0
        return cls(rows.mean(axis=0), np.where(varies, rows.std(axis=0), 1.0))

    def standardize(self, x: Any) -> Any:
        """Converts (..., channels) values from the units of the data to standardized units."""
        return (x - self.mean) / self.scale

    def restore(self, x: Any) -> Any:
        """Converts (..., channels) values from standardized units to the units of the data."""
        return x * self.scale + self.mean

    def compute_error_scales(self, standardized: Any) -> ErrorScales:
        """Returns the scales of errors, in standardized units, for (trials, time, channels) true values."""
        # Only the units of the data show which channels are nearly constant.
        scale, is_active = compute_error_scales(self.restore(np.asarray(standardized, np.float64)))
        return ErrorScales(scale / self.scale, is_active)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ObservationSpec:
    """What the two models of a run observe.

    Attributes:
        a: the standardizer of A's observations.
        b: the standardizer of B's observations.
        inputs: the standardizer of the inputs, or None if the system has none.
        view: one of `VIEWS`, or None if B observes a recording of its own.
    """

    a: Standardizer
    b: Standardizer
    inputs: Standardizer | None
    view: str | None = dataclasses.field(metadata={"static": True})

    def a_to_b(self, x: jax.Array) -> jax.Array:
        """Returns what B observes when A observes `x`. Both are standardized, with the shape (..., dim)."""
        if self.view is None:
            raise ValueError("B is a recording of its own, so its observations do not follow from A's")
        matrix = build_view_matrix(self.view, x.shape[-1])
        if matrix is None:
            return self.b.standardize(apply_view(self.view, self.a.restore(x), self.a))
        # The mean is mapped apart from the deviation, so that a large mean costs no precision.
        deviation = (x * self.a.scale) @ matrix.T / self.b.scale
        return deviation + self.b.standardize(self.a.mean @ matrix.T)


def build_view_matrix(view: str | None, dim: int) -> np.ndarray | None:
    """Returns the (dim, dim) matrix M of a linear view, in which B observes M @ x; None for any other."""
    if view == "identity":
        return np.eye(dim)
    if view == "shear":
        row_gains = np.geomspace(_SHEAR_FIRST_GAIN, _SHEAR_LAST_GAIN, dim)
        return row_gains[:, None] * (np.eye(dim) + np.eye(dim, k=1))
    return None


def apply_view(view: str, x: Any, standardizer: Standardizer) -> Any:
    """Computes B's observations of the system's states.

    Args:
        view: one of `VIEWS`.
        x: (..., dim) states in the units of the data.
        standardizer: that of the states. The warp acts on standardized states.

    Returns:
        (..., dim) observations.
    """
    matrix = build_view_matrix(view, x.shape[-1])
    if matrix is not None:
        return x @ matrix.T
    # The warp is monotone in each coordinate and triangular across them, and therefore invertible.
    standardized = standardizer.standardize(x)
    next_coordinates = jnp.concatenate(
        [standardized[..., 1:], jnp.zeros_like(standardized[..., :1])], axis=-1
    )
    stretched = _WARP_LINEAR_RANGE * jnp.sinh(standardized / _WARP_LINEAR_RANGE)
    return stretched + _WARP_COUPLING * jnp.sin(next_coordinates)


def average_inputs_over_stride(u: np.ndarray, stride: int) -> np.ndarray:
    """Computes, at each sample, the mean input over the model step that begins there.

    Args:
        u: (..., time, inputs) inputs. The last one is held past the end.
        stride: the number of samples in a model step.

    Returns:
        (..., time, inputs) means.
    """
    padding = [(0, 0)] * u.ndim
    padding[-2] = (0, stride - 1)
    padded = np.pad(u, padding, mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, stride, axis=-2).mean(axis=-1)
