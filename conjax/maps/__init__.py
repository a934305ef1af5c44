"""Maps between the latent spaces of two models.

A map is a pytree of its own parameters, so Optax updates it directly. `init(key, dim)` creates a map near the
identity, and `forward` and `inverse` take (..., dim) states. `Map` describes what a custom map must provide.
"""

from typing import Any

from conjax.maps.affine import AffineMap, OrthogonalMap
from conjax.maps.base import Map, check_map_is_pytree, create_map
from conjax.maps.nonlinear import Layers, MLPMap, RealNVP
from conjax.maps.wrappers import RegressedInverseMap, TreeMap

# The built-in families, by their names in the config field `model.map`.
MAPS: dict[str, Any] = {
    "affine": AffineMap,
    "orthogonal": OrthogonalMap,
    "realnvp": RealNVP,
    "mlp": MLPMap,
}

__all__ = [
    "MAPS",
    "AffineMap",
    "Layers",
    "MLPMap",
    "Map",
    "OrthogonalMap",
    "RealNVP",
    "RegressedInverseMap",
    "TreeMap",
    "check_map_is_pytree",
    "create_map",
]
