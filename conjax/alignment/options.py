"""The options of `align` and `pairwise`, validated."""

from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np

from conjax.alignment.thresholds import Thresholds

MAP_CHOICES = ("auto", "orthogonal", "affine", "flow")


@dataclass(frozen=True)
class AlignmentOptions:
    """The arguments of `align`, in which `map_family` is called `map`, and the thresholds to apply."""

    paired: bool
    map_family: str
    fit_time_scale: bool
    rank: int | None
    tolerance: float
    seed: int
    thresholds: Thresholds = field(default_factory=Thresholds)


def validate_options(
    *,
    paired: bool = False,
    map_family: str = "auto",
    fit_time_scale: bool = False,
    rank: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> AlignmentOptions:
    """Checks the arguments of `align`, and converts them to built-in types.

    Returns:
        The options, with the default thresholds.

    Raises:
        ValueError: If an argument is of the wrong type or out of range.
    """
    if map_family not in MAP_CHOICES:
        raise ValueError(f"map must be one of {MAP_CHOICES}, got {map_family!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be a non-negative integer, got {seed!r}")

    if rank is not None:
        if not isinstance(rank, Integral) or rank < 1:
            raise ValueError(f"rank must be a positive integer, got {rank!r}")
        rank = int(rank)

    thresholds = Thresholds()
    if tolerance is None:
        tolerance = thresholds.default_tolerance
    elif not isinstance(tolerance, Real) or not 0 < tolerance < np.inf:
        raise ValueError(f"tolerance must be a positive number, got {tolerance!r}")

    return AlignmentOptions(
        paired=bool(paired),
        map_family=map_family,
        fit_time_scale=bool(fit_time_scale),
        rank=rank,
        tolerance=float(tolerance),
        seed=int(seed),
        thresholds=thresholds,
    )
