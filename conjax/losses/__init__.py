"""The conjugacy losses, as pure functions of plain callables.

Models A and B have the states z and w, and the transitions `f` and `g`. The map `h` takes A's states to B's.
The transitions, the map, its inverse `h_inv` and the observables are functions of one state, which is a real
or complex array or a pytree of them.

In the formulas, `mean` is the mean over states and coordinates, and `var` is the variance over states,
averaged over coordinates.
"""

from conjax.losses.combined import LossWeights, conjugacy_loss, sample_starts, trajectory_loss
from conjax.losses.conditioning import conditioning_loss
from conjax.losses.dynamics import commuting_loss, compute_commutation, rollout_loss
from conjax.losses.matching import inverse_loss, observable_loss, pairing_loss
from conjax.losses.options import Freeze, LossOptions

__all__ = [
    "Freeze",
    "LossOptions",
    "LossWeights",
    "commuting_loss",
    "compute_commutation",
    "conditioning_loss",
    "conjugacy_loss",
    "inverse_loss",
    "observable_loss",
    "pairing_loss",
    "rollout_loss",
    "sample_starts",
    "trajectory_loss",
]
